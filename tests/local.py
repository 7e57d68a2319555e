"""The layers below Spark, run in this process, so that wide matrices of tests stay fast."""

from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np
import pandas as pd

from spark_featimp import tables
from spark_featimp.api.opening import open_model
from spark_featimp.api.parsing import parse, parse_methods
from spark_featimp.api.planning import plan_methods
from spark_featimp.methods.context import PlanContext
from spark_featimp.methods.job import Block, Method
from spark_featimp.methods.options import CommonOptions, as_list
from spark_featimp.methods.partials import merge_into
from spark_featimp.methods.profile import MOST_LEVELS, SurveyJob
from spark_featimp.methods.pruning import CheckRows
from spark_featimp.methods.ranking import rank_features
from spark_featimp.models.columns import input_names, match_columns
from spark_featimp.models.predictor import build_predictor


def predictor_of(original, frame, *, targets=(), **options):
    """`options` are shared ones, such as feature_cols, classes and positive_class."""
    common = parse(CommonOptions, options, "test")
    model = open_model(original, common)
    names = input_names(model, as_list(common.feature_cols) or None)
    columns = match_columns(model, names, list(frame), targets)
    return build_predictor(model, columns, frame, targets=targets)


def finished(job, blocks):
    merged = {}
    for block in blocks:
        merge_into(merged, job.run(block))
    return {key: job.finish(key, partial) for key, partial in merged.items()}


@dataclass
class Local:
    method: Method
    block: Block
    tables: dict
    context: PlanContext
    options: dict

    @property
    def table(self):
        return next(iter(self.tables.values()))

    def by_feature(self, column="mean"):
        """In the model's column order."""
        return self.table.set_index("feature")[column][self.block.predictor.features].to_numpy()

    def per_row(self, column):
        """A column of the per-row table, by its labels, with the rows first."""
        return {c.labels: c.columns[column].T for c in self.method.chunks(self.block)}

    def stacked(self, column):
        """The same with the outputs last."""
        return np.stack(list(self.per_row(column).values()), axis=-1)


def run(model, frame, method, options=None, *, n_blocks=1, n_parts=1, predictor=None, **common):
    """One method on `frame`, dealt at random into `n_blocks`, each worked on in `n_parts`."""
    common, methods = parse(CommonOptions, common, "test"), parse_methods({method: options})
    predictor = predictor or predictor_of(
        model,
        frame,
        feature_cols=common.feature_cols,
        classes=common.classes,
        positive_class=common.positive_class,
        targets=common.labels,
    )
    frame, seed = frame.reset_index(drop=True), common.random_state
    whole = Block(frame, pd.Series(frame.index), predictor, seed, is_only=True)
    others = [as_list((options or {}).get(name)) for name in ("weight_col", "within")]
    survey = SurveyJob(
        n_rows=len(frame),
        features=dict.fromkeys(predictor.features, MOST_LEVELS),
        others=[*common.labels, *others[0], *others[1], *as_list(common.query_col)],
        by=common.by,
        sample_rows=100_000,
    )
    found = SurveyJob.survey(finished(survey, [whole]))
    context = PlanContext(predictor, common, found, len(frame), -(-len(frame) // n_blocks))
    (planned,) = plan_methods(SimpleNamespace(), methods, context)

    owner = np.random.default_rng(seed).integers(n_blocks, size=len(frame))
    if common.query_col is not None:
        owner = pd.factorize(frame[common.query_col])[0] % n_blocks
    blocks = (
        Block(
            frame[owner == number], whole.ids[owner == number], predictor, seed,
            number, n_blocks == 1, dealing, part, n_parts,
        )
        for dealing in range(len(planned.shuffle_scopes) or 1)
        for number in range(n_blocks)
        for part in range(n_parts)
    )  # fmt: skip
    made = planned.tables(finished(planned, blocks))
    made = {name: tables.to_pandas(table) for name, table in made.items()}
    return Local(planned, whole, made, context, methods)


def rank(*runs):
    """`explain`'s ranking by feature, and its advice, from the results of `run`."""
    importance = pd.concat([one.tables["importance"] for one in runs])
    methods = {name: options for one in runs for name, options in one.options.items()}
    context, record = runs[0].context, SimpleNamespace(sampling={})

    def rows_for_check(most_rows):
        block = context.sample_block(most_rows)
        return CheckRows(len(block), lambda job: finished(job, [block]))

    ranking = rank_features(importance, methods, context, record, rows_for_check)
    return ranking.to_pandas().set_index("feature"), record.advice
