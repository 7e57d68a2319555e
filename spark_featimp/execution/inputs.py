"""Matching a model with its data: which columns a run reads, and in which types."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import pandas as pd

from spark_featimp import limits
from spark_featimp.data.dataset import Dataset, block_rows
from spark_featimp.data.frames import as_frame, has_only_features
from spark_featimp.data.sources import Request, Source
from spark_featimp.errors import DataError, LimitError, OptionError, Problems, listing, near_matches
from spark_featimp.methods.engine import Engine
from spark_featimp.methods.registry import METHODS
from spark_featimp.models.building import build_predictor
from spark_featimp.models.columns import NameFinder, input_names, match_columns
from spark_featimp.models.model import NUMBER, ColumnSpec, Model
from spark_featimp.models.predictor import Predictor
from spark_featimp.options import RunOptions, as_list
from spark_featimp.parsing import parse_data, parse_dtypes


class DataReader:
    """Reads tables that hold a model's columns: the run's data, a background or training rows.

    Its methods take `others`: the columns besides the model's, with the option that names each.
    """

    def __init__(self, run: RunOptions, engine: Engine) -> None:
        self._run, self._engine, self._dtypes = run, engine, parse_dtypes(run.dtypes)

    def read_data(
        self, model: Model, data: Any, others: Mapping[str, str]
    ) -> tuple[Callable[[Dataset], Predictor], Dataset]:
        """Return a function that builds the predictor on the first rows, and the run's rows."""
        run, labels, problems = self._run, as_list(self._run.label_col), Problems()
        source = self._open(model, data, "data", others, as_list(run.feature_cols))
        finder, found = NameFinder(source.names), {}
        for name, option in (dict(others) | dict.fromkeys(as_list(run.id_col), "id_col")).items():
            with problems.noted():
                found[name] = finder.require(name, option)
        with problems.noted():
            model = model.bind_schema(source.vectors, self._engine.staging_dir)
            given = [source.vectors.get(name, [name]) for name in as_list(run.feature_cols)]
            if not given and model.names is None and has_only_features(data):
                given = [
                    [n] for n in source.names if n not in {*found.values(), *source.index_names}
                ]
            names = input_names(model, [name for elements in given for name in elements] or None)
            reserved = [found[name] for name in [*labels, run.id_col] if name in found]
            columns = match_columns(model, names, source.names, reserved)
            wanted = {column.name: column.data_name for column in columns}
            self._check_dtypes([*wanted, *others, *as_list(run.id_col)])
        problems.raise_any()

        self._engine.check_workers(model)
        weights = {name for name, option in others.items() if option == "weight_col"}
        weights -= {*wanted, *labels}
        wanted |= {name: found[name] for name in others}
        n_rows = block_rows(len(wanted) or 1, max(len(model.classes or []), len(labels)))
        request = self._request(wanted, found.get(run.id_col or ""), n_rows)
        dataset = source.dataset(replace(request, weights=weights, id_name=run.id_col))

        def predictor_for(rows: Dataset) -> Predictor:
            types = {
                column.model_name: rows.layout.by_name[column.name].stored for column in columns
            }
            predictor = build_predictor(
                model.bind_types(types), columns, rows.head(), targets=labels
            )
            return predictor.with_offset(run.offset_col)

        return predictor_for, dataset

    def read_table(
        self, predictor: Predictor, data: Any, where: str, others: Mapping[str, str]
    ) -> Dataset:
        """Read a second table, which the option `where` gave."""
        try:
            source = self._open(predictor.model, data, where, others, predictor.features)
            finder, id_col = NameFinder(source.names), self._run.id_col
            named = dict.fromkeys(predictor.features, "the model") | dict(others)
            wanted = {name: finder.require(name, option) for name, option in named.items()}
            id_col = finder.find(id_col) if others and id_col else None
            request = self._request(wanted, id_col, block_rows(len(wanted)))
            return self._engine.counted(source.dataset(request))
        except (DataError, LimitError) as error:
            raise type(error)(f"In {where}: {error}") from error

    def _request(self, columns: dict[str, str], id_col: str | None, n_rows: int) -> Request:
        tables = [method.row_table for method in METHODS if method.row_table]
        reserved = {name for table in tables for name in table.column_names()}
        reserved |= {"rank", "category", "weight", "offset"}  # which some results add
        return Request(columns, id_col, n_rows, self._run.random_state, self._dtypes, (), reserved)

    def _check_dtypes(self, used: list[str]) -> None:
        if unknown := set(self._dtypes) - set(used):
            raise OptionError(
                f"dtypes names {listing(sorted(unknown))}, which the run does not use"
                f"{near_matches(min(unknown), used)}. Correct or remove them."
            )

    def _open(
        self, model: Model, data: Any, where: str, others: Mapping[str, str], features: list[str]
    ) -> Source:
        names = model.names or features
        data = as_frame(data, names, as_list(self._run.label_col))
        limits.FEATURES.check(max(len(names), model.n_inputs or 0))
        is_whole = len(names) == model.n_inputs  # not so if a name stands for a vector
        specs = model.column_specs(None) if is_whole else {}
        expected = dict.fromkeys(as_list(self._run.id_col), ColumnSpec())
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
                expected[name] = ColumnSpec.of_dtype(dtype)
        wants_vectors = model.runs_in_spark or (model.names is None and not is_whole)
        return self._engine.open(parse_data(data, where), expected, wants_vectors)


def _spec_for(option: str, model: Model) -> ColumnSpec:
    """Say what the model expects in the column that `option` names."""
    if option in ("weight_col", "offset_col") or (option == "label_col" and model.classes is None):
        return NUMBER
    classes = ColumnSpec.of_levels(model.classes or []) if option == "label_col" else ColumnSpec()
    # Any spelling of 1 or true finds its class, so only text classes constrain the column.
    return classes if classes.kind == "text" else ColumnSpec()
