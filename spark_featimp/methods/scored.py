"""What the methods that measure a drop in score have in common."""

from __future__ import annotations

from dataclasses import replace
from typing import Annotated, ClassVar

from spark_featimp import limits
from spark_featimp.data.roles import Roles
from spark_featimp.errors import OptionError
from spark_featimp.methods.base import Method, Needs
from spark_featimp.methods.context import PlanContext, feature_groups
from spark_featimp.methods.importance import IMPORTANCE, REPEATS
from spark_featimp.methods.metrics.defaults import LabelsFound, default_scoring
from spark_featimp.methods.metrics.names import metric_name
from spark_featimp.methods.metrics.scorers import build_metric, calls_the_model, named_scorers
from spark_featimp.methods.profile import SAMPLE_ROWS
from spark_featimp.options import (
    Repeats,
    RowOptions,
    Scorers,
    means,
)


class ScoredOptions(RowOptions, kw_only=True, frozen=True):
    """The options of every method that scores the model."""

    features: Annotated[
        str | list[str] | dict[str, str | list[str]] | None,
        means("Columns to explain, or named groups of columns. Default: each column."),
    ] = None
    scoring: Scorers = None
    n_repeats: Repeats = 5


class ScoredMethod(Method):
    """A method that does something to each feature, and measures the drop in score."""

    summaries, ranks_by = (IMPORTANCE, REPEATS), "score"
    cause: ClassVar[str]
    """What it does to a feature, for the title of an axis."""

    @classmethod
    def n_scored_rows(cls, options: ScoredOptions, context: PlanContext) -> int:
        """Return how many rows it scores."""
        return context.n_rows

    @classmethod
    def check_options(cls, options: ScoredOptions, roles: Roles) -> None:
        limits.REPEATS.check(options.n_repeats)
        if not roles.labels:
            raise OptionError(
                f"Method {cls.name} scores predictions against a label. Name it in label_col "
                "(--label-col on the command line)."
            )
        if options.scoring is not None:
            named_scorers(options.scoring)

    @classmethod
    def check_model(cls, options: ScoredOptions, context: PlanContext) -> None:
        predictor = context.predictor
        feature_groups(options.features, predictor)
        for name, scorer in cls._scorers(options, context).items():
            build_metric(name, scorer, predictor, predictor.classes or [], context.run)
        if predictor.classes is not None and len(context.roles.labels) > 1:
            raise OptionError("A classifier has one label. Name one column in label_col.")

    @classmethod
    def needs(cls, options: ScoredOptions, context: PlanContext) -> Needs:
        columns = list(replace(context.roles, segment=None).columns())
        # A scorer that calls the model is tried on the sample, to see what it returns.
        is_tried = any(map(calls_the_model, cls._scorers(options, context).values()))
        has_sample = is_tried or context.roles.strata
        return Needs(columns=columns, sample_rows=SAMPLE_ROWS if has_sample else 0)

    @classmethod
    def _scorers(cls, options: ScoredOptions, context: PlanContext) -> dict[str, object]:
        """Return the scorers, as far as they are known before the labels have been seen."""
        if options.scoring is not None:
            return named_scorers(options.scoring)
        is_one_block = cls.n_scored_rows(options, context) <= context.dataset.block_rows
        return named_scorers(
            default_scoring(
                context.predictor, context.run, LabelsFound(), is_one_block=is_one_block
            )
        )

    @classmethod
    def unit(cls, metric: str, output_unit: str) -> str:
        change = "rise" if metric.startswith("neg_") else "drop"
        return f"{change} in {metric_name(metric)} {cls.cause}"
