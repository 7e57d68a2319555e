"""The parts that a reader for `register_reader` is made of. docs/architecture.md has an example."""

from spark_featimp.models.links import Exp, Link, Sigmoid, Softmax
from spark_featimp.models.model import ColumnSpec, Margin, Model
from spark_featimp.models.structure import Impurity, Inputs, NoFastPath, Structure
from spark_featimp.trees.ensemble import Tree

__all__ = [
    "ColumnSpec",
    "Exp",
    "Impurity",
    "Inputs",
    "Link",
    "Margin",
    "Model",
    "NoFastPath",
    "Sigmoid",
    "Softmax",
    "Structure",
    "Tree",
]
