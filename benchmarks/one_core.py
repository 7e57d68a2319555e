"""The layers below Spark against each peer, on one core. Our times include reading the model."""

from functools import partial

import numpy as np
import pandas as pd
import shap
import xgboost
from shapiq.tree import QuadratureTreeSHAP
from sklearn.ensemble import RandomForestRegressor
from sklearn.inspection import partial_dependence
from threadpoolctl import threadpool_limits
from woodelf import WoodelfExplainer
from woodelf.pdp import woodelf_pdp

from benchmarks.measure import Comparison, require_equal
from spark_featimp.methods.shapley_base import batch_rows
from spark_featimp.models.rows import Replacement
from tests import local, oracles


def our_shap(model, X, background=None):
    predictor = local.predictor_of(model, X[:200])
    question, step = predictor.shap_question(background), batch_rows(X.shape[1])
    keys = np.arange(len(X))
    parts = [
        predictor.shap(X[i : i + step], question, keys[i : i + step])
        for i in range(0, len(X), step)
    ]
    return np.concatenate([part.values[0].T for part in parts])


def shapiq_values(model, X):
    """Return shapiq's exact path-dependent values, straight from its fastest algorithm.

    shapiq compares in float64, so it follows scikit-learn's paths only on rows rounded to float32.
    """
    explainer = QuadratureTreeSHAP(model)
    rows = X.to_numpy(np.float32).astype(float)
    return np.array([explainer.explain(row).get_n_order_values(1) for row in rows])


def shap_peers(model, background=None):
    """By name, a function from rows to their SHAP values."""
    masker = None if background is None else shap.maskers.Independent(background, len(background))
    peers = {
        "woodelf": lambda X: WoodelfExplainer(model, background).shap_values(X, verbose=False),
        "shap": lambda X: shap.TreeExplainer(model, masker).shap_values(X, check_additivity=False),
    }
    if isinstance(model, xgboost.XGBModel) and background is None:
        booster = model.get_booster()
        peers["XGBoost"] = lambda X: booster.predict(xgboost.DMatrix(X), pred_contribs=True)[:, :-1]
    if isinstance(model, RandomForestRegressor) and background is None:
        peers["shapiq"] = partial(shapiq_values, model)
    return peers


def compare(effort, work, ours, X, peers, bars):
    """Compare values, then times. `peers` maps a name to its function and its sample sizes."""
    values = ours(X)
    result = Comparison(work, len(X), effort.time(lambda: ours(X)), *bars, n_cores=1)
    for name, (peer, samples) in peers.items():
        # On deep trees woodelf departs from shap, which we equal.
        share = 1e-2 if name == "woodelf" and "forest" in work else 1e-4
        require_equal(values[:50], peer(X[:50]), share)
        result.beside(name, effort.time_peer(lambda n, peer=peer: peer(X[:n]), len(X), samples))
    return result


def tree_shap(effort, work, model, X, sizes, bars, background=None):
    known = shap_peers(model, background)
    peers = {name: (known[name], samples) for name, samples in sizes.items()}
    return compare(effort, work, lambda rows: our_shap(model, rows, background), X, peers, bars)


def boosted_shap(effort, model, X):
    sizes = {"woodelf": None, "shap": (200, 2_000), "XGBoost": (200, 2_000)}
    return tree_shap(effort, "tree SHAP, boosted", model, X, sizes, (5, 10))


def forest_shap(effort, model, X):
    sizes = {"woodelf": None, "shapiq": (200, 2_000), "shap": (20, 200)}
    return tree_shap(effort, "tree SHAP, fully grown forest", model, X, sizes, (12, 30))


def interactions(effort, model, X):
    def ours(rows):
        predictor = local.predictor_of(model, rows[:200])
        question = predictor.shap_question(None)
        first, second = predictor.interacting_pairs(question).T
        values = predictor.shap_interactions(rows, question)[0, rows.shape[1] :].T
        full = np.zeros((len(rows), rows.shape[1], rows.shape[1]))
        full[:, first, second] = values
        return full

    def woodelf(rows):
        explainer = WoodelfExplainer(model)
        return np.triu(
            explainer.shap_interaction_values(
                rows, include_interaction_with_itself=False, verbose=False
            ),
            1,
        )

    def shaps(rows):
        return np.triu(shap.TreeExplainer(model).shap_interaction_values(rows), 1)

    peers = {"woodelf": (woodelf, None), "shap": (shaps, (50, 500))}
    return compare(effort, "SHAP interactions", ours, X, peers, (3, 10))


def ice(effort, model, X):
    feature = X.columns[model.feature_importances_.argmax()]  # the most work for us
    grid = np.linspace(*X[feature].quantile([0.05, 0.95]), 50)

    def ours(rows):
        predictor, pool = local.predictor_of(model, rows[:200]), pd.DataFrame({feature: grid})
        (answers,) = predictor.bind(rows).replaced([Replacement((feature,), pool)], ["prediction"])
        return answers["prediction"][..., 0].T

    def theirs(rows):
        options = {"custom_values": {feature: grid}, "kind": "individual"}
        return partial_dependence(model, rows, [feature], **options)["individual"][0]

    peers = {"scikit-learn": (theirs, None)}
    return compare(effort, "ICE, 50 grid points", ours, X, peers, (20, 50))


def pdp(effort, model, X):
    def theirs(rows):
        return woodelf_pdp(model, rows, k=50, centered=False, verbose=False)

    # woodelf's own grid for both: 50 points for every feature, less any repeats.
    sample = X.sample(min(len(X), 2_000), random_state=0).reset_index(drop=True)
    means, points = theirs(sample)
    # It finds no points in a column with many missing values. There we take 50 of our own.
    grids = {
        name: np.unique(points[name].dropna(), return_index=True)
        for name in points.select_dtypes("number")
    }
    custom = {name: grid for name, (grid, _) in grids.items()}
    options = {"custom_values": custom, "grid": "uniform", "grid_resolution": 50, "ice_rows": 0}
    curves = local.run(model, sample, "dependence", options).table.groupby("feature")["mean"]
    for name, (_, positions) in grids.items():
        require_equal(curves.get_group(name), means[name][positions], share=1e-3)
    timing = effort.time(lambda: local.run(model, X, "dependence", options))
    result = Comparison("PDP of all features, 50 grid points", len(X), timing, 6, 10, n_cores=1)
    return result.beside("woodelf", effort.time(lambda: theirs(X)))


def agnostic(effort, workload):
    """A peer's budget doubles while its error exceeds ours; it is timed at the last such one."""
    model, X = workload.network(slice(13)), workload.features(104).iloc[:, :13]
    X = X.fillna(X.mean())
    rows, background = X[:4], X[4:]
    exact = oracles.shapley(oracles.interventional_worth(model.predict, rows, background), 13)[
        ..., 0
    ].T

    def error(values):
        return np.sqrt(np.mean((values - exact) ** 2))

    def predict(matrix):
        return model.predict(pd.DataFrame(matrix, columns=X.columns))

    def permutation(budget):
        explainer = shap.PermutationExplainer(predict, background.to_numpy(), seed=0)
        return explainer(rows.to_numpy(), max_evals=budget, silent=True).values

    def kernel(budget):
        np.random.seed(0)
        explainer = shap.KernelExplainer(predict, background.to_numpy())
        return explainer.shap_values(rows.to_numpy(), nsamples=budget, l1_reg=False, silent=True)

    our_error = error(our_shap(model, rows, background))
    assert our_error < 0.02 * model.predict(background).std()
    timing = effort.time(lambda: our_shap(model, rows, background))
    result = Comparison("model-agnostic SHAP at equal error", len(rows), timing, 2, 5, n_cores=1)
    for name, peer in {"shap permutation": permutation, "shap kernel": kernel}.items():
        budget = 28
        while budget < 1_000 and error(peer(2 * budget)) > our_error:
            budget *= 2
        result.beside(name, effort.time(partial(peer, budget)))
    return result


def targets(effort, workload):
    X = workload.features(effort.rows(100_000))
    forest, boosted = workload.forest(4), workload.boosted
    with threadpool_limits(1):
        yield forest_shap(effort, forest, X[: effort.rows(20_000)])
        yield pdp(effort, boosted, X)


def kernels(effort, workload):
    model, X = workload.boosted, workload.features(effort.rows(100_000))
    with threadpool_limits(1):
        yield boosted_shap(effort, model, X)
        work, half = "interventional tree SHAP, 100 background rows", X[: len(X) // 2]
        yield tree_shap(effort, work, model, half, {"woodelf": None}, (4, 10), X[-100:])
        yield interactions(effort, model, X[: len(X) // 10])
        yield ice(effort, model, X)
        yield agnostic(effort, workload)
