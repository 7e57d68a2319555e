"""Read Spark ML's trees from a saved copy, since Python sees no nodes of a live model."""

from __future__ import annotations

import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from tempfile import gettempdir
from weakref import WeakKeyDictionary

import numpy as np
import pyarrow as pa

from spark_featimp.errors import SetupError
from spark_featimp.jvm import first_cause
from spark_featimp.models.readers.spark_ml.stages import Stage
from spark_featimp.models.structure import NoFastPath
from spark_featimp.storage import Location
from spark_featimp.trees.ensemble import Tree

_LISTS = ("impurityStats", "split.leftCategoriesOrThreshold")
# Saving takes three Spark jobs, and a fitted model's trees never change.
_nodes_of: WeakKeyDictionary[Stage, pa.Table] = WeakKeyDictionary()


def read_trees(
    model: Stage, staging: Location | None, *, with_votes: bool
) -> tuple[list[Tree], dict[int, int]]:
    """Return a model's trees, and the number of levels of each column split by category.

    A leaf's value is its share of each class if `with_votes`, or else its prediction.
    """
    if model not in _nodes_of:
        _nodes_of[model] = _saved_nodes(model, staging)
    nodes = _nodes_of[model]
    if "nodeData" in nodes.column_names:
        nodes = nodes.flatten()
        nodes = nodes.rename_columns([n.removeprefix("nodeData.") for n in nodes.column_names])
    else:
        nodes = nodes.append_column("treeID", pa.array(np.zeros(len(nodes), int)))
    nodes = nodes.flatten().sort_by([("treeID", "ascending"), ("id", "ascending")])
    column = {name: nodes[name].to_numpy() for name in nodes.column_names if name not in _LISTS}
    stats = nodes["impurityStats"].combine_chunks().flatten().to_numpy().reshape(len(nodes), -1)
    # These count weights, unlike rawCount: one for each class, or first among a variance's sums.
    column["cover"] = cover = stats.sum(axis=1) if with_votes else stats[:, 0]
    if with_votes:
        column["prediction"] = stats / np.where(cover > 0, cover, 1.0)[:, None]
    column["split"] = nodes["split.leftCategoriesOrThreshold"].to_numpy()

    starts = np.flatnonzero(column["id"] == 0)
    parts = {name: np.split(values, starts[1:]) for name, values in column.items()}
    by_category = column["split.numCategories"] > 0
    features, sizes = column["split.featureIndex"], column["split.numCategories"]
    n_levels = dict(zip(features[by_category].tolist(), sizes[by_category].tolist(), strict=True))
    trees = [_tree({name: part[i] for name, part in parts.items()}) for i in range(len(starts))]
    return trees, n_levels


def _tree(nodes: dict[str, np.ndarray]) -> Tree:
    left, right = nodes["leftChild"].copy(), nodes["rightChild"].copy()
    splits, n_levels = nodes["split"], nodes["split.numCategories"]
    threshold, is_numeric = np.zeros(len(left)), (left >= 0) & (n_levels < 0)
    threshold[is_numeric] = np.concatenate([[], *splits[is_numeric]])
    categories = {}
    for node in np.flatnonzero(n_levels > 0).tolist():
        categories[node] = splits[node]
        # Spark tests the smaller side, so a value outside the levels goes with the larger one.
        if len(splits[node]) > n_levels[node] // 2:
            categories[node] = np.setdiff1d(np.arange(n_levels[node]), splits[node])
            left[node], right[node] = right[node], left[node]
    return Tree(
        left=left,
        right=right,
        feature=nodes["split.featureIndex"],
        threshold=threshold,
        missing_left=np.zeros(len(left), bool),
        cover=nodes["cover"],
        value=nodes["prediction"],
        categories=categories,
    )


def _saved_nodes(model: Stage, staging: Location | None) -> pa.Table:
    """Save the model and read its table of nodes, trying `staging` and then the local disk.

    On a cluster the executors write the files, which the driver may not see on its own disk.
    """
    cause = "the driver does not see the files that Spark wrote"
    places = [None] if staging is None else [staging, None]
    for place in places:
        try:
            with _scratch(place) as folder:
                model.write().save(folder.for_spark)
                if len(nodes := (folder / "data").read_table()):
                    return nodes
        except Exception as error:  # its type differs between classic Spark and Connect
            cause = first_cause(error)
    raise NoFastPath(
        f"its trees are read from a saved copy, and saving one failed ({cause}). Set staging_dir= "
        "to a folder that the driver and the executors share",
        is_mismatch=True,
    )


@contextmanager
def _scratch(place: Location | None) -> Iterator[Location]:
    place = place or Location.of(gettempdir())
    folder = place / f"_featimp-model-{uuid.uuid4().hex}"
    try:
        yield folder
    finally:
        with suppress(SetupError):
            folder.delete()
