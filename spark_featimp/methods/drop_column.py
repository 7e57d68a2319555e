"""Drop-column importance: how much the score drops when the model is refitted without a column."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Annotated, Any

from spark_featimp.data.roles import Roles
from spark_featimp.errors import ModelError, OptionError
from spark_featimp.methods.base import Passes
from spark_featimp.methods.blocks import Aggregation, Block, Partials, Results
from spark_featimp.methods.context import PlanContext, feature_groups
from spark_featimp.methods.engine import Engine
from spark_featimp.methods.importance import ScoreDrops
from spark_featimp.methods.metrics.drops import Values
from spark_featimp.methods.refits.refit import Refit
from spark_featimp.methods.refits.refitters import SparkRefitter, WorkerRefitter, first_fit
from spark_featimp.methods.scored import ScoredMethod, ScoredOptions
from spark_featimp.methods.scoring import Scoring
from spark_featimp.models.predictor import Predictor
from spark_featimp.options import Repeats, RunOptions, means
from spark_featimp.tables import MethodRecord, Tables

_REFERENCE = "reference"
_NOT_REFITTED = {
    "clusterer": "each fit of a clusterer finds and numbers its own clusters",
    "survival": "a survival model is fitted on censored times, which a label column does not hold",
}


class DropColumnOptions(ScoredOptions, kw_only=True, frozen=True):
    """The options of drop-column importance. `max_samples` samples the training rows."""

    train_data: Annotated[Any, means("The rows to refit on, given like `data`.")] = None
    n_repeats: Repeats = 1
    fit_params: Annotated[
        dict[str, Any] | None, means("Further arguments for the estimator's `fit`.")
    ] = None


class DropColumn(ScoredMethod):
    """Drop-column importance. It refits in waves, and scores each wave in a pass of its own."""

    name, label = "drop_column", "drop-column"
    aliases = ("drop_column_importance",)
    reading = (
        "How much worse the score gets when the model is refitted without the feature. Near zero, "
        "other features can stand in for it."
    )
    cause = "when refitted without it"
    options, shared = DropColumnOptions, frozenset({"by", "offset_col", "query_col"})

    @classmethod
    def check_options(cls, options: Any, roles: Roles) -> None:
        super().check_options(options, roles)
        if options.train_data is None:
            raise OptionError("Method drop_column refits the model. Give it train_data.")

    @classmethod
    def fitted_model(cls, given: Any, options: Any, run: RunOptions, engine: Engine) -> Any:
        return first_fit(given, options, cls.roles(options, run), run, engine)

    def __init__(self, options: DropColumnOptions, context: PlanContext) -> None:
        predictor = context.predictor
        if predictor.kind in _NOT_REFITTED:
            raise ModelError(
                f"Drop-column importance refits the model, and {_NOT_REFITTED[predictor.kind]}. "
                "Use SHAP values or partial dependence, which explain it as it is."
            )
        self._groups, self._outputs = feature_groups(options.features, predictor), predictor.outputs
        if context.roles.offset and any(
            len(g) == len(predictor.columns) for g in self._groups.values()
        ):
            raise OptionError(
                "With offset_col, a refit needs at least one column left. Name smaller groups in "
                "features."
            )
        self._by, self._segments = context.roles.segment, context.segments
        self._refits = [
            Refit(group, dropped, repeat)
            for repeat in range(options.n_repeats)
            for group, dropped in [(None, ()), *self._groups.items()]
        ]
        self._scoring = Scoring(options.scoring, context, context.n_rows)
        refitter = SparkRefitter if predictor.runs_in_spark else WorkerRefitter
        self._refitter = refitter(options, context)
        sampling = self._refitter.sampling
        self.record = MethodRecord(path="refit", n_rows=context.n_rows, sampling=sampling)
        self.calls_model = True
        self.cost = f"{len(self._refits)} times the model's training time"

    def identity(self) -> Any:
        return self._refitter.digest()

    def compute(self, passes: Passes) -> Tables:
        results: Results = {}
        for wave in self._refitter.waves(self._refits, passes):
            # Workers cannot call a Spark ML model, so the pass itself has to run it.
            in_spark = next((one for one in wave.values() if one.runs_in_spark), None)
            task = ScoreRefitsTask(
                self._scoring,
                dict.fromkeys(wave) if in_spark else {**wave},
                self._by,
                len(self._segments),
            )
            results |= passes.run(task, "drop_column: scoring", predictor=in_spark)

        table = ScoreDrops(self.name, list(self._groups), self._outputs)
        for segment in self._segments:
            for i, yardstick in enumerate(self._scoring.yardsticks(results[segment, _REFERENCE])):
                repeats: dict[str | None, list[Values]] = {}
                for refit in self._refits:
                    repeats.setdefault(refit.group, []).append(results[segment, refit][i])
                baseline, *others = map(Values.joined, repeats.values())
                drops = [yardstick.drop_between_models(baseline, other) for other in others]
                table.add(yardstick, segment, drops)
        return table.tables()


@dataclass(eq=False)
class ScoreRefitsTask(Aggregation):
    """Scores refitted models on the test rows. None stands for the block's own predictor."""

    scoring: Scoring
    refitted: dict[Refit, Predictor | None]
    by: str | None
    n_segments: int

    def __post_init__(self) -> None:
        models = [model for model in self.refitted.values() if model is not None]
        self.seconds_per_row = sum(model.seconds_per_row for model in models) or 5e-6
        self.state_bytes = len(self.refitted) * self.scoring.state_bytes * self.n_segments
        # Whole blocks, which keep ranking metrics exact on small data.
        self.shuffle_scopes = [self.scoring.whole_queries]
        self.most_parts = len(self.refitted)
        self.calls_model = self.scoring.calls_model

    def run(self, block: Block) -> Partials:
        scoring, mine = self.scoring, list(self.refitted.items())[block.part :: block.n_parts]
        for segment, rows in block.segments(self.by):
            part = block if segment is None else replace(block.take(rows), is_only=block.is_only)
            truth = scoring.truth(part)
            if block.part == 0:
                yield (segment, _REFERENCE), scoring.reference_state(truth)
            for refit, model in mine:
                trials = scoring.plain_trials(truth, part, model or block.predictor)
                yield (segment, refit), scoring.state(truth, trials)

    def finish(self, key: Any, partial: Any) -> Any:
        scoring = self.scoring
        return scoring.references(partial) if key[1] == _REFERENCE else scoring.values(partial)
