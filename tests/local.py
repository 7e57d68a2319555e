"""Runs on the product's in-process engine, so that wide matrices of tests stay fast."""

from dataclasses import dataclass
from unittest import mock

import numpy as np

from spark_featimp import tables
from spark_featimp.data import dataset
from spark_featimp.execution.inputs import DataReader
from spark_featimp.execution.model import open_model
from spark_featimp.execution.plan import Plan
from spark_featimp.execution.prepare import prepare
from spark_featimp.execution.runner import execute
from spark_featimp.methods.blocks import Block
from spark_featimp.methods.engine import Engine
from spark_featimp.options import RunOptions
from spark_featimp.parsing import parse
from spark_featimp.runs import FinishedRun


def predictor_of(original, frame, *, targets=(), **options):
    """`options` are shared ones, such as feature_cols, classes and positive_class."""
    run = parse(RunOptions, {"label_col": list(targets), **options}, "the test")
    predictor_for, rows = DataReader(run, Engine()).read_data(open_model(original, run), frame, {})
    return predictor_for(rows)


@dataclass
class Local:
    plan: Plan
    run: FinishedRun

    @property
    def method(self):
        return self.plan.methods[0]

    @property
    def block(self):
        return Block.of(self.plan.dataset, self.plan.guards.predictor)

    @property
    def tables(self):
        return {name: tables.to_pandas(table) for name, table in self.run.tables.items()}

    @property
    def table(self):
        return tables.to_pandas(next(iter(self.run.tables.values())))

    def by_feature(self, column="mean"):
        """In the model's column order."""
        return self.table.set_index("feature")[column][self.run.record.features].to_numpy()

    def per_row(self, column):
        """A column of the per-row table, by its labels, with the rows first."""
        return {c.labels: c.columns[column].T for c in self.method.chunks(self.block)}

    def stacked(self, column):
        """The same with the outputs last."""
        return np.stack(list(self.per_row(column).values()), axis=-1)


def explain(model, frame, *, n_blocks=1, n_parts=1, has_ranking=False, **options):
    """A run on `frame`, split into `n_blocks` that are each worked on in `n_parts`."""
    most_rows = -(-len(frame) // n_blocks) if n_blocks > 1 else dataset.MOST_BLOCK_ROWS
    with mock.patch.object(dataset, "MOST_BLOCK_ROWS", most_rows):
        run = parse(RunOptions, options, "the test")
        plan = prepare(model, frame, run, Engine(n_parts), has_ranking=has_ranking)
    return Local(plan, execute(plan))


def run(model, frame, method, options=None, *, predictor=None, **common):
    """One method, on a model or on the model of a predictor."""
    if predictor is not None:
        model, common = predictor.model, {"feature_cols": names_for(predictor), **common}
    return explain(model, frame.reset_index(drop=True), methods={method: options}, **common)


def names_for(predictor):
    return None if predictor.model.names else predictor.features


def rank(model, frame, methods, **common):
    """`explain`'s ranking by feature, and its advice."""
    frame = frame.reset_index(drop=True)
    result = explain(model, frame, methods=methods, label_col="y", has_ranking=True, **common)
    return result.run.tables["ranking"].to_pandas().set_index("feature"), result.run.record.advice
