"""Work out a Spark ML model's inputs: its source columns, with vectors spread into elements."""

from __future__ import annotations

import copy
from collections.abc import Mapping
from functools import cached_property
from typing import Any

import pyarrow as pa

from spark_featimp.errors import DataError
from spark_featimp.models.model import NUMBER, ColumnSpec, Vectors
from spark_featimp.models.readers.spark_ml.features import label_numbers
from spark_featimp.models.readers.spark_ml.frames import Feed
from spark_featimp.models.readers.spark_ml.stages import Graph, indexer_labels, kind_of, param

_TAKE_ANY_NUMBER = ("VectorAssembler", "Bucketizer")
_TAKE_NUMBERS = (*_TAKE_ANY_NUMBER, "ImputerModel", "OneHotEncoderModel")
_SCALERS = ("StandardScalerModel", "RobustScalerModel", "MinMaxScalerModel", "MaxAbsScalerModel")
_KEEP_WIDTH = (*_SCALERS, "VectorIndexerModel", "Normalizer")


class Sources:
    """Lays a pipeline's source columns out as the model's inputs, and works out their types."""

    def __init__(self, graph: Graph, width: int | None, vectors: Vectors | None = None) -> None:
        """Take the `width` of the estimator's matrix, and the data's `vectors` if there is data."""
        self._readers, self._vectors = graph.readers(), vectors or {}
        self._stored: list[pa.DataType] = []
        self._labels: dict[str, list[str]] = {}
        for stage in graph.before:
            if kind_of(stage) == "StringIndexerModel" and not graph.opaque:
                self._labels |= indexer_labels(stage)
        self.places: dict[str, int | range] = {}
        """Each source column's position among the inputs, or a vector's elements' positions."""
        self.names: list[str] | None = None
        self.n_inputs: int | None = None
        if _takes_one_vector(graph) and graph.sources[0] not in self._vectors and width:
            self.places, self.n_inputs = {graph.sources[0]: range(width)}, width  # see feature_cols
        elif graph.sources:
            self.names = self._place(graph.sources)
            self.n_inputs = len(self.names)

    def _place(self, sources: list[str]) -> list[str]:
        """Record each source column's place, and return the names of the inputs."""
        names: list[str] = []
        for source in sources:
            first, elements = len(names), self._vectors.get(source)
            names += [source] if elements is None else elements
            self.places[source] = first if elements is None else range(first, len(names))
        if len(set(names)) < len(names):
            raise DataError(
                "Two of the model's vector columns have elements of one name. Drop the metadata "
                "of one, with df.withMetadata(column, {})."
            )
        return names

    def typed(self, types: Mapping[str, pa.DataType]) -> Sources:
        """Return a copy that knows the data's types, keyed by input name.

        Where a stage hid the source columns, these keys name them too.
        """
        typed = copy.copy(self)
        vars(typed).pop("feed", None)
        typed._stored = list(types.values())
        if not self.places:
            vector_of = {one: name for name, all_ in self._vectors.items() for one in all_}
            typed.places = {}
            typed._place(list(dict.fromkeys(vector_of.get(name, name) for name in types)))
        return typed

    def _is_read_by(self, name: str, kinds: tuple[str, ...]) -> list[bool]:
        """Tell for each stage that reads a column whether it is of these kinds, or takes a list."""
        readers = self._readers.get(name, [])
        return [kind_of(s) in kinds or bool(param(s, "features_cols")) for s in readers]

    def _numeric_levels(self, name: str, stored: pa.DataType | None) -> list[Any] | None:
        """Return an indexed column's levels as numbers, if the data holds them as numbers."""
        if stored is None or not (pa.types.is_integer(stored) or pa.types.is_floating(stored)):
            return None
        return label_numbers(self._labels[name], stored)

    def _spark_type(self, name: str, stored: pa.DataType | None) -> pa.DataType:
        """Return the type in which a column must reach Spark, given its type in the data."""
        if name in self._labels:
            # An indexer matches text: 1 is not "1.0". The labels tell which it was fitted on.
            if not (levels := self._numeric_levels(name, stored)):
                return pa.string()
            if isinstance(levels[0], int):
                return pa.int64()
            return pa.float32() if stored == pa.float32() else pa.float64()
        reads = self._is_read_by(name, _TAKE_ANY_NUMBER)
        return pa.float64() if stored is None or (reads and all(reads)) else stored

    def _stored_type(self, position: int) -> pa.DataType | None:
        return self._stored[position] if self._stored else None

    @property
    def spark_types(self) -> dict[str, pa.DataType]:
        """The Spark type of each source column that is not a vector."""
        scalars = {name: place for name, place in self.places.items() if isinstance(place, int)}
        return {name: self._spark_type(name, self._stored_type(i)) for name, i in scalars.items()}

    @cached_property
    def feed(self) -> Feed:
        """How a frame of the inputs reaches Spark."""
        types: list[pa.DataType] = []
        known = self.spark_types
        for name, place in self.places.items():
            types += [known[name]] if isinstance(place, int) else [pa.float64()] * len(place)
        floats = [name for name, kind in known.items() if pa.types.is_floating(kind)]
        return Feed(self.places, types, set(filter(self._has_place_for_nan, floats)))

    def _has_place_for_nan(self, name: str) -> bool:
        return "NaN" in self._labels.get(name, ()) or any(self._is_read_by(name, ("Bucketizer",)))

    def column_specs(self) -> dict[int, ColumnSpec]:
        """Describe each input by the stages that read it, keyed by position."""
        specs = {}
        for name, place in self.places.items():
            if isinstance(place, int):
                specs[place] = self._spec(name, self._stored_type(place))
            else:
                specs |= dict.fromkeys(place, NUMBER)
        return specs

    def _spec(self, name: str, stored: pa.DataType | None) -> ColumnSpec:
        if name not in self._labels:
            return NUMBER if any(self._is_read_by(name, _TAKE_NUMBERS)) else ColumnSpec()
        labels = self._labels[name]
        if stored is None and list(map(str, label_numbers(labels, None) or [])) == labels:
            return ColumnSpec()  # the data may hold these as numbers or as text
        return ColumnSpec.of_levels(self._numeric_levels(name, stored) or labels)


def _takes_one_vector(graph: Graph) -> bool:
    """Tell whether the model's only input is a vector as long as the estimator's."""
    is_plain = all(kind_of(stage) in _KEEP_WIDTH for stage in graph.before)
    return len(graph.sources) == 1 and is_plain and not param(graph.last, "features_cols")
