"""Compare a fast path with the user's own object before any use, so that it changes no answer."""

from __future__ import annotations

import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from spark_featimp.errors import FeatimpError, ModelError
from spark_featimp.models.columns import Column, conform, with_columns
from spark_featimp.models.cores import TreeCore
from spark_featimp.models.fast_path import FastPath
from spark_featimp.models.model import ColumnSpec, Response
from spark_featimp.models.serialized import model_input
from spark_featimp.models.structure import Matrix, NoFastPath
from spark_featimp.trees.ensemble import Ensemble

_PROBE_ROWS = 96
_PROBED_SPLITS = 48


def verify(path: FastPath, columns: Sequence[Column], real: pd.DataFrame) -> None:
    """Compare the path with the model on real rows and on probes, and raise if they disagree.

    The probes hold missing, zero, infinite and unseen values, and values at the trees' thresholds.
    A disagreement raises `NoFastPath`, while an error on the real rows is the model's own. The
    kinds of value that the model rejects are noted in `path.unproven`.
    """
    _compare_responses(path, real, verify_rows(path, real, "real rows"))

    # Only among text and numbers can we make up a level that the model never saw.
    has_other_levels = any(
        column.spec.levels is not None and column.spec.kind not in ("text", "number")
        for column in columns
    )
    rejected = {"unseen"} if has_other_levels else set()
    for kind, changed in _odd_value_probes(real, columns):
        try:
            with warnings.catch_warnings(action="ignore"):  # about our probes, not the user's rows
                probe = conform(changed, columns)
                expected = path.serialized.predict(probe, "raw")
        except FeatimpError:
            rejected.add(kind)
        else:
            with np.errstate(invalid="ignore"):  # a sum of opposite infinities
                _compare(path, expected, path.estimator_input(probe), f"{kind} values")
    if isinstance(path.core, TreeCore):
        _compare_at_thresholds(path, path.core.ensemble, real)
    if path.transform is not None:
        _check_sources(path, real)
    path.unproven = rejected - {"zero"}
    if path.inputs.checks_columns_alike:
        _settle_odd_values(path, real)


def verify_rows(path: FastPath, rows: pd.DataFrame, what: str) -> np.ndarray:
    """Return the raw outputs for these conformed rows, or raise `NoFastPath` if they are wrong."""
    expected = path.serialized.predict(rows, "raw")
    size = np.abs(expected[np.isfinite(expected)]).max(initial=0.0)
    size = max(size, np.abs(path.core.base).max(), 1e-30)
    path.tolerance = max(path.tolerance, _precision_of(expected) * size)
    return _compare(path, expected, path.estimator_input(rows), what)


def _compare(path: FastPath, expected: np.ndarray, matrix: Matrix, what: str) -> np.ndarray:
    try:
        raw = path.core.raw(path.encode_matrix(matrix))
    except FeatimpError as error:
        raise NoFastPath(f"the fast path cannot take {what}: {error}") from error
    _require_close(raw, expected, path.tolerance, what)
    return raw


def _precision_of(answer: np.ndarray) -> float:
    """Return the relative error to allow. Float32 sums drift by about 6e-8 * sqrt(their length)."""
    return 2e-5 if answer.dtype == np.float32 else 1e-9


def _require_close(ours: np.ndarray, expected: np.ndarray, tolerance: float, what: str) -> None:
    if ours.shape != expected.shape or not np.allclose(
        ours, expected, rtol=_precision_of(expected), atol=tolerance, equal_nan=True
    ):
        raise NoFastPath(f"the fast path disagreed with the model on {what}", is_mismatch=True)


def _compare_responses(path: FastPath, real: pd.DataFrame, raw: np.ndarray) -> None:
    """Require that the predictions, decision values and labels made from `raw` are the model's."""
    model = path.serialized.model
    responses: list[Response] = ["prediction", "decision"] if model.has_decision else ["prediction"]
    for response, ours in path.answers(raw, responses).items():
        tolerance = path.tolerance * max(1.0, np.abs(ours).max() / max(np.abs(raw).max(), 1e-30))
        _require_close(ours, path.serialized.predict(real, response), tolerance, f"the {response}s")
    # Where the top two scores are within rounding of each other, either label is right.
    if path.is_multilabel:
        is_clear = (np.abs(raw - path.cutoff) > 2 * path.tolerance).all(axis=1)
    elif model.classes is not None:
        scores = raw if raw.shape[1] > 1 else np.column_stack([raw, np.full(len(raw), path.cutoff)])
        is_clear = np.diff(np.sort(scores)[:, -2:])[:, 0] > 2 * path.tolerance
    else:
        return
    labels = path.answers(raw, ["label"])["label"], path.serialized.predict(real, "label")
    _require_close(labels[0][is_clear], labels[1][is_clear], 0.0, "the predicted labels")


def _odd_value_probes(
    real: pd.DataFrame, columns: Sequence[Column]
) -> Iterator[tuple[str, pd.DataFrame]]:
    """Yield each kind of odd value, and real rows with it in a third of the cells that allow it."""
    rows = real.iloc[np.arange(_PROBE_ROWS) % len(real)].reset_index(drop=True)
    chosen = np.random.default_rng(0).random((len(columns), _PROBE_ROWS)) < 1 / 3
    changes: dict[str, dict[str, Any]] = {"missing": {}, "zero": {}, "infinite": {}, "unseen": {}}
    for column, cells in zip(columns, chosen, strict=True):
        for kind, values in _with_odd_values(rows[column.name], cells, column.spec):
            if kind not in column.spec.refuses:
                changes[kind][column.name] = values
    for kind, changed in changes.items():
        if changed:
            yield kind, with_columns(rows, changed)


def _with_odd_values(
    values: pd.Series, cells: np.ndarray, spec: ColumnSpec
) -> Iterator[tuple[str, Any]]:
    """Yield each kind of odd value that this column can hold, and the column with it in `cells`."""
    if isinstance(values.dtype, pd.SparseDtype):
        values = values.sparse.to_dense()
    if values.dtype.kind in "iuf" and spec.levels is None:
        numbers = values.to_numpy(float, na_value=np.nan)
        numbers = numbers.astype(np.float32) if values.dtype == np.float32 else numbers
        infinities = np.where(np.arange(len(values)) % 2, np.inf, -np.inf)
        yield "missing", np.where(cells, np.nan, numbers).astype(numbers.dtype)
        yield "infinite", np.where(cells, infinities, numbers).astype(numbers.dtype)
        yield (
            "zero",
            np.where(cells, 0, numbers) if values.dtype == float else values.mask(cells, 0),
        )
    elif values.dtype.kind in "iufOU":
        yield "missing", values.mask(cells)
        plain = values.astype(object)
        if spec.kind == "number" and spec.levels is not None:
            is_category = isinstance(values.dtype, pd.CategoricalDtype)
            plain = plain if is_category else values.astype(float)
            yield "unseen", plain.mask(cells, int(spec.levels.max()) + 1)
        elif spec.kind == "text" or pd.api.types.infer_dtype(plain) == "string":
            yield "unseen", plain.mask(cells, "never seen")


def _compare_at_thresholds(path: FastPath, ensemble: Ensemble, real: pd.DataFrame) -> None:
    """Compare on values at, and one float either side of, the thresholds of some splits.

    It takes the splits nearest the roots, since most rows reach those.
    """
    matrix = path.estimator_input(real)
    roots = ensemble.roots[ensemble.nodes["feature"][ensemble.roots] >= 0]
    nodes = ensemble.nodes[np.concatenate([roots, roots + 1, ensemble.nodes["right"][roots]])]
    nodes = nodes[(nodes["feature"] >= 0) & (nodes["table"] < 0)]
    probes = []
    for node in nodes[:_PROBED_SPLITS]:
        column = int(ensemble.features[node["feature"]])
        threshold = ensemble.thresholds[node["feature"]][node["low"] + node["count"] - 2]
        if abs(threshold) < 1e38 and column < matrix.shape[1] and column not in path.inputs.levels:
            single = np.float32(threshold)
            probes += [(column, value) for value in (threshold, *_either_side(threshold))]
            probes += [(column, float(value)) for value in _either_side(single)]
    if not probes:
        return
    probe = _with_cells(matrix, probes)
    _compare(path, _estimators_answer(path, probe), probe, "values at its thresholds")


def _settle_odd_values(path: FastPath, real: pd.DataFrame) -> None:
    """Ask the final estimator about the unproven values, so that workers need not have it.

    Either it rejects a kind of value, and its error is kept, or only a step in front of it did.
    Workers run those steps themselves, so the path then has only to agree with the estimator.
    """
    matrix = path.estimator_input(real)
    columns = np.linspace(0, matrix.shape[1] - 1, _PROBE_ROWS).round().astype(int).tolist()
    for kind, values in {"missing": [np.nan], "infinite": [np.inf, -np.inf]}.items():
        if kind not in path.unproven:
            continue
        probe = _with_cells(matrix, [(column, value) for column in columns for value in values])
        try:
            with warnings.catch_warnings(action="ignore"):
                expected = _estimators_answer(path, probe)
        except ModelError as error:
            path.refusals[kind] = str(error)
        else:
            _compare(path, expected, probe, f"{kind} values")
            path.unproven.remove(kind)


def _estimators_answer(path: FastPath, matrix: Matrix) -> np.ndarray:
    """Return the final estimator's raw outputs for a matrix that has passed the steps before it."""
    with path.serialized.calling():
        own = matrix if path.transform is not None else model_input(matrix, path.serialized.names)
        return path.serialized.model.final.respond(own, "raw")


def _either_side(value: Any) -> tuple[Any, Any]:
    infinity = type(value)(np.inf)
    return np.nextafter(value, -infinity), np.nextafter(value, infinity)


def _with_cells(matrix: Matrix, cells: list[tuple[int, float]]) -> Matrix:
    """Return one row of `matrix` for each (column, value), with that cell set."""
    rows = np.arange(len(cells)) % matrix.shape[0]
    columns, values = map(np.array, zip(*cells, strict=True))
    if isinstance(matrix, pd.DataFrame):
        out = matrix.iloc[rows].reset_index(drop=True)
        changed = {}
        for column in np.unique(columns):
            own = out.iloc[:, column].to_numpy(float, na_value=np.nan)
            changed[out.columns[column]] = np.where(columns == column, values, own)
        return with_columns(out, changed)
    if sparse.issparse(matrix):
        out = matrix.tocsr()[rows].astype(float).tolil()
        out[np.arange(len(cells)), columns] = values
        return out.tocsr()
    out = matrix[rows] if matrix.dtype == object else matrix[rows].astype(float)
    out[np.arange(len(cells)), columns] = values
    return out


def _check_sources(path: FastPath, real: pd.DataFrame) -> None:
    """Require that moving columns to other rows moves exactly the units said to come from them.

    Any two columns differ in some bit of their position, so one trial per bit separates all pairs.
    """
    real = real.iloc[:_PROBE_ROWS].reset_index(drop=True)
    others = np.roll(np.arange(len(real)), 1)
    bits = range(max(1, (real.shape[1] - 1).bit_length()))
    trials = []
    for bit in bits:
        names = [name for i, name in enumerate(real) if i >> bit & 1]
        trials.append(with_columns(real, {name: real[name].array.take(others) for name in names}))
    stacked = path.estimator_input(pd.concat([real, *trials], ignore_index=True))
    own, *moved = np.split(path.encode_matrix(stacked).astype(float), len(trials) + 1, axis=1)
    for bit, state in zip(bits, moved, strict=True):
        has_moved = (path.core.player_of_unit >> bit & 1).astype(bool)[:, None]
        expected = np.where(has_moved, own[:, others], own)
        _require_close(state, expected, 1e-12, "which source column feeds which of its columns")
