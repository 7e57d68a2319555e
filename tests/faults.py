"""Faults to inject, for the tests of the guards."""

from dataclasses import replace

import numpy as np
import pandas as pd
from sklearn.tree import DecisionTreeRegressor

from spark_featimp.models.readers.registry import read


def misread_tree(monkeypatch, n_rows):
    """A tree and its rows, sorted so that the first never reach a leaf that the reader spoils."""
    rows = pd.DataFrame({"x": np.linspace(1, 2, n_rows), "z": np.arange(n_rows) % 3.0})
    model = DecisionTreeRegressor(max_depth=4).fit(rows, rows["x"])
    leaf = model.predict(rows.iloc[[int(0.6 * n_rows)]])
    reader = type(read(model))

    def structure(self, sample, honest=reader.structure):
        found = honest(self, sample)
        trees = [replace(one, value=one.value + (one.value == leaf)) for one in found.trees]
        return replace(found, trees=trees)

    monkeypatch.setattr(reader, "structure", structure)
    return model, rows


def spoil_shap(monkeypatch, core):
    """Makes a core's SHAP values a tenth too large, in this process."""

    def shap(self, *arguments, honest=core.shap):
        found = honest(self, *arguments)
        return replace(found, values=1.1 * found.values)

    monkeypatch.setattr(core, "shap", shap)
