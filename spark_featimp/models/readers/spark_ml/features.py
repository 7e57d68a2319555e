"""Read fitted feature stages into their NumPy steps."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from spark_featimp.models.readers.spark_ml import steps
from spark_featimp.models.readers.spark_ml.stages import (
    Graph,
    Stage,
    indexer_labels,
    inputs_of,
    kind_of,
    param,
    routes_of,
)
from spark_featimp.models.structure import NoFastPath

Types = Mapping[str, pa.DataType]
"""The Spark type of each source column."""


def read_steps(graph: Graph, places: Mapping[str, int | range], types: Types) -> steps.Steps:
    """Restate a pipeline's feature stages in NumPy, or raise `NoFastPath` for an unknown one."""
    unknown = [s for s in graph.before if kind_of(s) not in _READERS] + graph.opaque + graph.after
    if unknown:
        raise NoFastPath(f"the reader does not know its stage {kind_of(unknown[0])}")
    made = []
    for stage in graph.before:
        of_stage = _READERS[kind_of(stage)](stage, types)
        for step, (inputs, output) in zip(of_stage, routes_of(stage), strict=True):
            if output in graph.needed:
                made.append((step, inputs, output))
    return steps.Steps(places, [*made, (steps.Assemble(True), inputs_of(graph.last), "")])


def label_numbers(labels: Sequence[str], kind: pa.DataType | None) -> list[Any] | None:
    """Return the numbers that an indexer spelled as these labels, or None if not all are."""
    for parse in (int, _single if kind == pa.float32() else float):
        try:
            return [parse(label) for label in labels]
        except ValueError:
            continue
    return None


def _single(value: Any) -> float:
    return float(np.float32(value))


def _keeps_invalid(stage: Stage) -> bool:
    return bool(param(stage, "handleInvalid") == "keep")


def _string_indexer(stage: Stage, types: Types) -> list[steps.Step]:
    made: list[steps.Step] = []
    for name, labels in indexer_labels(stage).items():
        spellings = (labels, label_numbers(labels, types.get(name)) or [])
        positions = {label: i for spelling in spellings for i, label in enumerate(spelling)}
        if "NaN" in labels and types.get(name) != pa.string():
            positions[None] = positions["NaN"]
        step = steps.Index({0: positions}, {0: len(labels)}, _keeps_invalid(stage), "StringIndexer")
        made.append(step)
    return made


def _vector_indexer(stage: Stage, types: Types) -> list[steps.Step]:
    maps = {element: dict(positions) for element, positions in stage.categoryMaps.items()}
    sizes = {element: len(positions) for element, positions in maps.items()}
    return [steps.Index(maps, sizes, _keeps_invalid(stage), "VectorIndexer")]


def _one_hot(stage: Stage, types: Types) -> list[steps.Step]:
    keeps_invalid, drops_last = _keeps_invalid(stage), param(stage, "dropLast")
    return [steps.OneHot(size, keeps_invalid, drops_last) for size in stage.categorySizes]


def _imputer(stage: Stage, types: Types) -> list[steps.Step]:
    """Read an imputer, casting each surrogate to its column's type as Spark does.

    An integer column therefore truncates it.
    """
    made: list[steps.Step] = []
    for name, surrogate in zip(inputs_of(stage), stage.surrogateDF.collect()[0], strict=True):
        cast = pa.scalar(surrogate).cast(types.get(name, pa.float64()), safe=False)
        made.append(steps.Impute(param(stage, "missingValue"), float(cast.as_py())))
    return made


def _bucketizer(stage: Stage, types: Types) -> list[steps.Step]:
    all_splits = param(stage, "splitsArray") or [param(stage, "splits")]
    return [steps.Bucketize(np.array(splits), _keeps_invalid(stage)) for splits in all_splits]


def _over(top: float, spread: np.ndarray, at_zero: float = 0.0) -> np.ndarray:
    """Return `top / spread`, with `at_zero` where the spread is zero."""
    return np.divide(top, spread, out=np.full(len(spread), at_zero), where=spread != 0)


def _centring(centre: Any, spread: Any, centres: bool, scales: bool) -> list[steps.Step]:
    shift = centre.toArray() if centres else np.zeros(len(centre))
    return [steps.Scale(shift, _over(1.0, spread.toArray()) if scales else np.ones(len(shift)))]


def _standard_scaler(stage: Stage, types: Types) -> list[steps.Step]:
    return _centring(stage.mean, stage.std, stage.getWithMean(), stage.getWithStd())


def _robust_scaler(stage: Stage, types: Types) -> list[steps.Step]:
    return _centring(stage.median, stage.range, stage.getWithCentering(), stage.getWithScaling())


def _min_max_scaler(stage: Stage, types: Types) -> list[steps.Step]:
    low, high, least = stage.getMin(), stage.getMax(), stage.originalMin.toArray()
    factor = _over(high - low, stage.originalMax.toArray() - least)
    return [steps.Scale(least, factor, low, constant=(low + high) / 2)]


def _max_abs_scaler(stage: Stage, types: Types) -> list[steps.Step]:
    factor = _over(1.0, stage.maxAbs.toArray(), at_zero=1.0)
    return [steps.Scale(np.zeros(len(factor)), factor)]


def _slicer(stage: Stage, types: Types) -> list[steps.Step]:
    if param(stage, "names"):
        raise NoFastPath("its VectorSlicer picks elements by name")
    return [steps.Select(list(stage.getIndices()))]


def _selector(stage: Stage, types: Types) -> list[steps.Step]:
    return [steps.Select(sorted(stage.selectedFeatures))]


_READERS: dict[str, Callable[[Stage, Types], list[steps.Step]]] = {
    "StringIndexerModel": _string_indexer,
    "VectorIndexerModel": _vector_indexer,
    "OneHotEncoderModel": _one_hot,
    "ImputerModel": _imputer,
    "Bucketizer": _bucketizer,
    "StandardScalerModel": _standard_scaler,
    "RobustScalerModel": _robust_scaler,
    "MinMaxScalerModel": _min_max_scaler,
    "MaxAbsScalerModel": _max_abs_scaler,
    "VectorSlicer": _slicer,
    "ChiSqSelectorModel": _selector,
    "UnivariateFeatureSelectorModel": _selector,
    "VarianceThresholdSelectorModel": _selector,
    "VectorSizeHint": lambda stage, types: [steps.Select(slice(None))],
    "VectorAssembler": lambda stage, types: [steps.Assemble(_keeps_invalid(stage))],
}
