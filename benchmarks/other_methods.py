"""The methods that have no bar, each beside its usual alternative."""

import numpy as np
from PyALE._src.ALE_1D import aleplot_1D_continuous
from sklearn.base import clone
from sklearn.inspection import partial_dependence

import spark_featimp as sfi
from benchmarks import recipes
from benchmarks.measure import SCIKIT_LEARN_ROWS, Comparison, require_equal
from benchmarks.workloads import boosted, generated


def run(bench, effort):
    n_rows = effort.rows(SCIKIT_LEARN_ROWS)
    # Twice the rows for two segments, so that scikit-learn gets its usual number in each.
    segmented = generated(2 * n_rows, 10)
    segmented["side"] = segmented["x9"] > segmented["x9"].median()
    rows = segmented[:n_rows].drop(columns="side")
    X, y = rows.iloc[:, :10], rows["label"]
    model, path = boosted().fit(X[:10_000], y[:10_000]), bench.save(rows)
    few, pairs = X[:2_000], [("x0", "x1"), ("x2", "x3")]

    def row(work, ours, peer, theirs, n_rows=n_rows):
        return Comparison(work, n_rows, effort.time(ours, ours)).beside(peer, effort.time(theirs))

    def surfaces(part, resolution):
        def surface(pair):
            return partial_dependence(model, part, pair, grid_resolution=resolution)["average"]

        return [one.ravel() for one in recipes.on_all_cores(surface, pairs)]

    def ale(part):
        def curve(name):
            return aleplot_1D_continuous(part, model, name, 19, include_CI=False)["eff"]

        return recipes.on_all_cores(curve, list(X))

    def refits():
        def score(kept):
            return clone(model).fit(X[:10_000][kept], y[:10_000]).score(X[kept], y)

        subsets = [X.columns, *(X.columns.drop(name) for name in X)]
        whole, *without = recipes.on_all_cores(score, subsets)
        return whole - np.array(without)

    def our_refits():
        return sfi.drop_column_importance(
            model, rows[:10_000], bench.read(path), "label", scoring="r2", id_col="key"
        ).table

    def by_segment():
        return [
            recipes.scikit_learn_permutation(model, part[list(X)], part["label"], n_repeats=5)
            for _, part in segmented.groupby("side")
        ]

    require_equal(
        sfi.partial_dependence(model, few, pairs, grid="uniform").table["mean"],
        np.concatenate(surfaces(few, 20)),
    )
    require_equal(
        sfi.accumulated_local_effects(model, X[:20_000]).table["effect"],
        np.concatenate(ale(X[:20_000])),
        0.05,  # the two libraries' percentiles are a row apart
    )
    require_equal(our_refits().set_index("feature")["mean"][list(X)], refits())
    data, sides = bench.read(path), bench.read(bench.save(segmented, "sides"))
    yield row(
        "impurity",
        lambda: sfi.impurity_importance(model),
        "XGBoost",
        lambda: model.feature_importances_,
    )
    yield row("drop-column", our_refits, "a refit loop", refits)
    yield row(
        "2-D PDP, two pairs",
        lambda: sfi.partial_dependence(model, data, pairs),
        "scikit-learn",
        lambda: surfaces(X, 20),
    )
    yield row(
        "ALE",
        lambda: sfi.accumulated_local_effects(model, data),
        "PyALE",
        lambda: ale(X),
    )
    yield row(
        "Friedman's H, two pairs",
        lambda: sfi.interaction_strength(model, data, pairs),
        "scikit-learn's 2-D PDP",
        lambda: surfaces(X, 12),
    )
    yield row(
        "conditional permutation",
        lambda: sfi.permutation_importance(
            model, sides, "label", scoring="r2", n_repeats=5, within="side"
        ),
        "scikit-learn per stratum",
        by_segment,
        len(segmented),
    )
    yield row(
        "permutation by segment",
        lambda: sfi.permutation_importance(
            model, sides, "label", scoring="r2", n_repeats=5, by="side"
        ),
        "scikit-learn per segment",
        by_segment,
        len(segmented),
    )
