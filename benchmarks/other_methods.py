"""The methods that have no bar, each beside its usual alternative."""

import numpy as np
from PyALE._src.ALE_1D import aleplot_1D_continuous
from sklearn.base import clone
from sklearn.inspection import partial_dependence, permutation_importance
from threadpoolctl import threadpool_limits

import spark_featimp as sfi
from benchmarks import recipes
from benchmarks.measure import Comparison, require_equal
from benchmarks.workloads import boosted, generated


def run(bench, effort):
    rows = generated(effort.rows(100_000), 10)
    X, y = rows.iloc[:, :10], rows["label"]
    model, path = boosted().fit(X[:10_000], y[:10_000]), bench.save(rows)
    few, pairs = X[:2_000], [("x0", "x1"), ("x2", "x3")]

    def row(work, ours, peer, theirs, cores=recipes.CORES):
        result = Comparison(work, len(rows), effort.seconds(ours, ours))
        with threadpool_limits(1):
            return result.beside(peer, effort.seconds(theirs) / cores)

    def surfaces(part, resolution):
        return [
            partial_dependence(model, part, pair, grid_resolution=resolution)["average"].ravel()
            for pair in pairs
        ]

    def ale(part):
        return [aleplot_1D_continuous(part, model, name, 19, include_CI=False)["eff"] for name in X]

    def refits():
        def score(kept):
            return clone(model).fit(X[:10_000][kept], y[:10_000]).score(X[kept], y)

        return score(list(X)) - np.array([score(X.columns.drop(name)) for name in X])

    def our_refits():
        return sfi.drop_column_importance(
            model, rows[:10_000], bench.read(path), "label", scoring="r2", id_col="key"
        ).table

    def by_segment():
        return [
            permutation_importance(model, part, y[part.index], scoring="r2")
            for _, part in X.groupby(X["x9"] > 0)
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
    data = bench.read(path).selectExpr("*", "x9 > 0 AS side")
    yield row(
        "impurity",
        lambda: sfi.impurity_importance(model),
        "XGBoost",
        lambda: model.feature_importances_,
        1,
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
        lambda: sfi.permutation_importance(model, data, "label", scoring="r2", within="side"),
        "scikit-learn per stratum",
        by_segment,
    )
    yield row(
        "permutation by segment",
        lambda: sfi.permutation_importance(model, data, "label", scoring="r2", by="side"),
        "scikit-learn per segment",
        by_segment,
    )
