"""A model and its data, matched and checked: everything that comes before the first long job."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import pandas as pd

from spark_featimp import limits
from spark_featimp.api.guards import Guards
from spark_featimp.api.parsing import parse_data, parse_dtypes
from spark_featimp.errors import DataError, LimitError, OptionError, Problems, listing, near_matches
from spark_featimp.methods.job import block_rows
from spark_featimp.methods.options import CommonOptions, Options, as_list
from spark_featimp.models.columns import (
    Column,
    NameFinder,
    input_names,
    match_columns,
    spec_of_dtype,
)
from spark_featimp.models.model import NUMBER, ColumnSpec, Model
from spark_featimp.models.predictor import Predictor, build_predictor
from spark_featimp.spark.dataset import Dataset
from spark_featimp.spark.fanout import Engine
from spark_featimp.spark.inputs.sent_files import shared_with_executors
from spark_featimp.spark.inputs.sources import Request, Source, open_source
from spark_featimp.spark.preflight import check_workers
from spark_featimp.spark.shipping import Shipper
from spark_featimp.storage import Location, PathLike


def other_columns(common: CommonOptions, methods: Mapping[str, Options]) -> dict[str, str]:
    """The columns that a run needs besides the model's and the id, with the option naming each."""
    wanted = dict.fromkeys(common.labels, "label_col") | dict.fromkeys(as_list(common.by), "by")
    wanted |= dict.fromkeys(as_list(common.query_col), "query_col")
    for options in methods.values():
        for option in ("weight_col", "within"):
            wanted |= dict.fromkeys(as_list(getattr(options, option, None)), option)
    return wanted


def _spec_for(option: str, model: Model) -> ColumnSpec:
    """For the column that `option` names."""
    if option == "weight_col" or (option == "label_col" and model.classes is None):
        return NUMBER
    classes = ColumnSpec.of_levels(model.classes or []) if option == "label_col" else ColumnSpec()
    # Any spelling of 1 or true finds its class, so only text classes constrain the column.
    return classes if classes.kind == "text" else ColumnSpec()


class Study:
    def __init__(
        self,
        model: Model,
        data: Any,
        common: CommonOptions,
        methods: Mapping[str, Options],
        problems: Problems,
        staging: PathLike | None,
    ) -> None:
        """Raises `problems`, with its own, if the model cannot be tried on the data."""
        self.model, self.common = model, common
        self._others = other_columns(common, methods)
        self._dtypes = parse_dtypes(common.dtypes)
        self._staging = None if staging is None else Location.of(staging)
        self.columns: list[Column] = []
        with problems.fatal():
            source = self._open(data, "data", self._others)
            n_known = len(problems.found)
            request = self._match(source, problems)
            if len(problems.found) == n_known:
                self._try_model(source, request)

    def _try_model(self, source: Source, request: Request) -> None:
        check_workers(source.spark, self.model)
        self.dataset: Dataset = self._with_given_id_name(source.dataset(request))
        fields = self.dataset.layout.by_name
        self.model.bind_types({c.model_name: fields[c.name].stored for c in self.columns})
        rows = self.dataset.head()
        self.predictor: Predictor = build_predictor(
            self.model, self.columns, rows, targets=self.common.labels
        )
        self.guards = guards = Guards(self.predictor, self.dataset.n_rows)
        if self.dataset.held is not None and guards.wanted_rows:
            rows = guards.verify_early(self.dataset.sample(guards.wanted_rows).head())
        guards.try_batches(rows)
        self.engine = self._engine(rows, Shipper(self.dataset.spark, self._staging))

    def _engine(self, rows: pd.DataFrame, shipper: Shipper) -> Engine:
        return Engine(self.predictor, shipper, self.guards.trial_rows(rows), self.guards.is_random)

    def try_on_sample(self, sample: pd.DataFrame) -> bool:
        """Try the model on the survey's sample, which may hold what the first rows do not.

        Returns whether that cost the model its fast path.
        """
        if self.dataset.held is not None or sample.empty:
            return False
        shipper, was_fast = self.engine.shipper, self.predictor.fast is not None
        rows = self.guards.verify_early(sample)
        self.guards.try_batches(rows)
        if has_fallen_back := was_fast and self.predictor.fast is None:
            shipper.clean_up()  # it holds the predictor as the survey got it
            shipper = Shipper(self.dataset.spark, self._staging)
        self.engine = self._engine(rows, shipper)
        return has_fallen_back

    def _open(self, data: Any, where: str, others: Mapping[str, str]) -> Source:
        model = self.model
        names = model.names or as_list(self.common.feature_cols)
        limits.FEATURES.check(max(len(names), model.n_inputs or 0))
        is_whole = len(names) == model.n_inputs  # not so if a name stands for a vector
        specs = model.column_specs(None) if is_whole else {}
        expected = dict.fromkeys(as_list(self.common.id_col), ColumnSpec())
        expected |= {name: _spec_for(option, model) for name, option in others.items()}
        expected |= {name: specs.get(i, ColumnSpec()) for i, name in enumerate(names)}
        for name, dtype in self._dtypes.items():
            if name in expected and expected[name].levels is None:
                is_bare = isinstance(dtype, pd.CategoricalDtype) and dtype.categories is None
                if is_bare and expected[name].as_category:
                    raise OptionError(
                        f"The model does not keep the levels of {name!r}, so 'category' cannot "
                        "give them their training codes. List them all in their training order: "
                        f"dtypes={{{name!r}: [...]}}."
                    )
                expected[name] = spec_of_dtype(dtype)
        wants_vectors = model.runs_in_spark or (model.names is None and not is_whole)
        data = shared_with_executors(parse_data(data, where), self._staging)
        return open_source(data, expected, wants_vectors=wants_vectors)

    def _match(self, source: Source, problems: Problems) -> Request:
        finder, model, found = NameFinder(source.names), self.model, {}
        ids = dict.fromkeys(as_list(self.common.id_col), "id_col")
        for name, option in (self._others | ids).items():
            with problems.noted():
                found[name] = finder.require(name, option)
        with problems.noted():
            model.bind_schema(source.vectors, self._staging)
            given = [
                element
                for name in as_list(self.common.feature_cols)
                for element in source.vectors.get(name, [name])
            ]
            names = input_names(model, given or None)
            reserved = [found.get(name) for name in [*self.common.labels, self.common.id_col]]
            self.columns = match_columns(model, names, source.names, list(filter(None, reserved)))
        wanted = {column.name: column.data_name for column in self.columns}
        wanted |= {name: found[name] for name in self._others if name in found}
        if self.columns and (unknown := set(self._dtypes) - {*wanted, *ids}):
            raise OptionError(
                f"dtypes names {listing(sorted(unknown))}, which the run does not use"
                f"{near_matches(min(unknown), wanted)}. Correct or remove them."
            )
        n_outputs = max(len(model.classes or []), len(self.common.labels))
        rows = block_rows(len(wanted) or 1, n_outputs)
        id_col = found.get(self.common.id_col or "")
        weights = {name for name, option in self._others.items() if option == "weight_col"}
        weights -= {*(column.name for column in self.columns), *self.common.labels}
        return Request(wanted, id_col, rows, self.common.random_state, self._dtypes, weights)

    def _with_given_id_name(self, dataset: Dataset) -> Dataset:
        """Name the id as the user did, whatever its spelling in a file's header."""
        if self.common.id_col is None:
            return dataset
        layout = dataset.layout
        return replace(
            dataset, layout=replace(layout, id=replace(layout.id, name=self.common.id_col))
        )

    def companion(self, data: Any, where: str, others: Mapping[str, str]) -> Dataset:
        """A second table with the model's columns: a background, or training rows.

        `others` are its further columns, with the option that names each.
        """
        try:
            source = self._open(data, where, others)
            finder = NameFinder(source.names)
            wanted = {c.name: finder.require(c.name, "the model") for c in self.columns}
            wanted |= {name: finder.require(name, option) for name, option in others.items()}
            id_col = finder.find(self.common.id_col) if others and self.common.id_col else None
            rows = block_rows(len(wanted))
            return source.dataset(
                Request(wanted, id_col, rows, self.common.random_state, self._dtypes)
            )
        except (DataError, LimitError) as error:
            raise type(error)(f"In {where}: {error}") from error
