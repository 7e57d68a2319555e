"""Every method on every family. The judge is the user's own object on its own input."""

from functools import cache

import numpy as np
import pytest
import shap
from numpy.testing import assert_allclose
from sklearn.inspection import partial_dependence, permutation_importance

import spark_featimp as sfi
from tests import local, oracles
from tests.models.families import CASES, FAMILIES, TASKS, fitted, own_prediction, own_raw

pytestmark = pytest.mark.filterwarnings("ignore")
every_case = pytest.mark.parametrize(("name", "task"), CASES)
CLOSE = {"rtol": 1e-5, "atol": 2e-5}  # XGBoost sums in float32
BARE_TREES = ["tree", "forest", "extra trees", "gradient boosting", "hist", "xgboost", "lightgbm"]
# In such a tiny ensemble, two groups of rows have leaves whose exact sums differ in the last bit.
# The model's own rounding ties them, and our exact sums do not.
AUC_TOLERANCE = {"hist categories": 5e-3}


@cache
def predictor(name, task):
    model, X, _ = fitted(name, task)
    return local.predictor_of(model, X)


def run(name, task, frame, method, options=None, **common):
    return local.run(None, frame, method, options, predictor=predictor(name, task), **common)


def background_if_needed(name, task, rows):
    return {"background": rows} if predictor(name, task).ensemble is None else {}


@every_case
def test_takes_the_expected_path(name, task):
    found = predictor(name, task)
    assert found.path == FAMILIES[name].path, found.why_not_fast
    assert found.features == list(fitted(name, task)[1])


@every_case
def test_permutation_importance_equals_scikit_learns(name, task):
    model, X, y = fitted(name, task)
    scoring = {
        "regression": ["r2", "neg_mean_absolute_error"],
        "binary": ["accuracy", "roc_auc"],
        "multiclass": [
            "f1_macro",
            "neg_log_loss" if hasattr(model, "predict_proba") else "accuracy",
        ],
    }[task]
    options = {"scoring": scoring, "n_repeats": 2}
    table = run(
        name, task, X.assign(y=y), "permutation", options, label_col="y", random_state=7
    ).table
    expected = permutation_importance(model, X, y, random_state=7, **options)
    for metric in scoring:
        ours = table[table["metric"] == metric].set_index("feature").loc[list(X)]
        close = {"atol": AUC_TOLERANCE.get(name, 1e-12)} if metric == "roc_auc" else CLOSE
        assert_allclose(ours["mean"], expected[metric].importances_mean, **close)
        assert_allclose(ours["std"], expected[metric].importances_std, **close)


@every_case
def test_ice_and_pdp_equal_the_models_own_predictions(name, task):
    model, X, _ = fitted(name, task)
    X = X[:60]
    result = run(name, task, X, "dependence", {"grid_resolution": 3})
    curves = result.per_row("predictions")
    for feature, rows in result.table.groupby("feature"):
        grid = rows.drop_duplicates("grid_index")
        values = grid["category" if feature == "city" else "value"]
        expected = oracles.ice(own_prediction(model), X, feature, values)
        for i, output in enumerate(result.block.predictor.outputs):
            assert_allclose(curves[feature, output], expected[..., i], **CLOSE)
            own = rows[rows["output"] == output]
            assert_allclose(own["mean"], expected[..., i].mean(axis=0), **CLOSE)
            assert_allclose(own["variance"], expected[..., i].var(axis=0), rtol=1e-4, atol=2e-5)


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("name", BARE_TREES)
def test_uniform_grid_pdp_and_ice_equal_scikit_learns(name, task):
    model, X, _ = fitted(name, task)
    options = {"features": ["size"], "grid": "uniform", "grid_resolution": 7}
    result = run(name, task, X, "dependence", options)
    expected = partial_dependence(
        model, X.astype(float), ["size"], grid_resolution=7, method="brute", kind="both"
    )
    assert_allclose(result.table["value"][:7], expected["grid_values"][0])
    assert_allclose(result.table["mean"], expected["average"].ravel(), **CLOSE)
    assert_allclose(
        result.stacked("predictions"), np.moveaxis(expected["individual"], 0, -1), **CLOSE
    )


@every_case
def test_shap_adds_up_to_the_models_own_output(name, task):
    model, X, _ = fitted(name, task)
    result = run(name, task, X[:12], "shap", background_if_needed(name, task, X[:12]))
    total = result.stacked("base_value") + result.stacked("shap").sum(axis=1)
    assert_allclose(total, np.reshape(own_raw(model)(X[:12]), total.shape), **CLOSE)
    assert_allclose(result.stacked("prediction"), total)


@every_case
def test_interventional_shap_and_interactions_equal_enumeration(name, task):
    model, X, _ = fitted(name, task)
    rows, background = X[:4], X[100:107]
    worth = cache(oracles.interventional_worth(own_raw(model), rows, background))
    result = run(name, task, rows, "shap", {"background": background})
    assert_allclose(
        result.stacked("shap"), oracles.shapley(worth, X.shape[1]).swapaxes(0, 1), **CLOSE
    )
    assert_allclose(result.stacked("base_value"), worth(frozenset()), **CLOSE)

    lines = run(name, task, rows, "shap_interactions", {"background": background})
    ours = lines.stacked("interactions").reshape(4, X.shape[1], -1, X.shape[1])
    expected = oracles.shapley_interactions(worth, X.shape[1])
    assert_allclose(ours, expected.transpose(2, 0, 3, 1), **CLOSE)


@pytest.mark.parametrize(("name", "task"), [case for case in CASES if case[1] != "regression"])
def test_probability_shap_adds_up_to_predict_proba(name, task):
    model, X, _ = fitted(name, task)
    if hasattr(model, "predict_proba"):
        options = {"model_output": "probability", **background_if_needed(name, task, X[:8])}
        result = run(name, task, X[:8], "shap", options)
        total = result.stacked("base_value") + result.stacked("shap").sum(axis=1)
        assert_allclose(total, own_prediction(model)(X[:8]), **CLOSE)
        assert result.method.record.scale == "probability"
    else:
        assert predictor(name, task).prediction_scale == "decision"


@every_case
def test_pair_dependence_ale_and_h_follow_the_models_own_predictions(name, task):
    model, X, _ = fitted(name, task)
    X, predict = X[:30], own_prediction(model)
    sizes, rooms = [-1.0, 1.0], [0, 3]
    options = {"features": [("size", "rooms")], "custom_values": {"size": sizes, "rooms": rooms}}
    joint = np.array(
        [oracles.ice(predict, X.assign(size=s), "rooms", rooms).mean(0) for s in sizes]
    )
    surface = run(name, task, X, "dependence", options).table
    assert_allclose(surface["mean"], np.moveaxis(joint, -1, 0).ravel(), **CLOSE)

    effects = run(name, task, X, "ale", {"features": ["size"], "grid_resolution": 2}).table
    ends = oracles.ice(predict, X, "size", [X["size"].min(), X["size"].max()]).mean(axis=0)
    assert_allclose(effects["effect"], (ends - ends.mean(axis=0)).T.ravel(), **CLOSE)

    # On two values per feature the grid is exact, so H is the plain formula over the rows.
    i, j = np.arange(30) % 2, (np.arange(30) % 3 == 0).astype(int)
    X = X.assign(size=np.array(sizes)[i], rooms=np.array(rooms)[j])
    rest = joint[i, j] - oracles.ice(predict, X, "size", sizes).mean(0)[i]
    rest -= oracles.ice(predict, X, "rooms", rooms).mean(0)[j]
    strength = run(name, task, X, "interaction_strength", {"features": ["size", "rooms"]}).table
    assert_allclose(strength["strength"], rest.std(axis=0), **CLOSE)
    assert_allclose(strength["h"] * joint[i, j].std(axis=0), rest.std(axis=0), **CLOSE)


def shap_can_read(name, task):
    return (name, task) != ("gradient boosting", "multiclass")


@pytest.mark.parametrize(
    ("name", "task"),
    [(n, t) for n in [*BARE_TREES, "catboost"] for t in TASKS if shap_can_read(n, t)],
)
def test_path_dependent_shap_equals_shaps(name, task):
    model, X, _ = fitted(name, task)
    X = X.dropna() if name == "tree" else X  # older versions of shap misroute NaN there
    expected = shap.TreeExplainer(model).shap_values(X)
    expected = np.stack(expected, axis=-1) if isinstance(expected, list) else expected
    ours = run(name, task, X, "shap").stacked("shap")
    assert_allclose(ours, np.atleast_3d(expected)[..., -ours.shape[-1] :], **CLOSE)


@pytest.mark.parametrize("task", ["regression", "binary"])
@pytest.mark.parametrize("name", [*BARE_TREES, "one-hot forest"])
def test_path_dependent_shap_and_interactions_equal_enumeration(name, task):
    model, X, _ = fitted(name, task)
    rows = X.dropna()[:5]
    matrix, players, last = rows.to_numpy(), [0, 1, 2], model
    if name == "one-hot forest":  # city's four columns, age, size, age's missing flag, rooms
        matrix, players, last = model[:-1].transform(rows), [3, 3, 3, 3, 1, 0, 1, 2], model[-1]
    trees = shap.TreeExplainer(last).model.trees
    matrix = matrix + 1e-6 * (name == "xgboost")  # XGBoost tests `<`, and the oracle `<=`
    worth = cache(oracles.path_dependent_worth(trees, matrix, players))
    expected = oracles.shapley(worth, X.shape[1])[..., -1].T
    assert_allclose(run(name, task, rows, "shap").stacked("shap")[..., 0], expected, **CLOSE)
    ours = run(name, task, rows, "shap_interactions").stacked("interactions")
    expected = oracles.shapley_interactions(worth, X.shape[1])[..., -1]
    assert_allclose(ours, np.moveaxis(expected, -1, 0), **CLOSE)


def own_impurity(model, n_columns):
    library = type(model).__module__
    if library.startswith("xgboost"):
        booster = model.get_booster()
        gains = booster.get_score(importance_type="total_gain")
        names = booster.feature_names or [f"f{i}" for i in range(n_columns)]
        return np.array([gains.get(name, 0) for name in names])
    if library.startswith("lightgbm"):
        return model.booster_.feature_importance("gain")
    return model.feature_importances_


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize(
    ("name", "sources"),
    [
        *((name, None) for name in BARE_TREES if name != "hist"),
        *((f"{name} categories", None) for name in ("xgboost", "lightgbm", "catboost")),
        ("catboost", None),
        ("one-hot forest", [3, 3, 3, 3, 1, 0, 1, 2]),
        ("sparse xgboost", [3, 3, 3, 3, 3, 1, 0, 1, 2]),
        ("pandas lightgbm", [3, 1, 0, 1, 2]),
        ("category_encoders", [0, 1, 2, 3, 3, 3]),
    ],
)
def test_impurity_is_the_librarys_own_summed_to_source_columns(name, sources, task):
    model, X, _ = fitted(name, task)
    expected = own_impurity(model[-1] if sources else model, len(sources or X.columns))
    expected = np.bincount(sources, expected) if sources else expected
    table = sfi.impurity_importance(model).table.set_index("feature").loc[list(X)]
    assert_allclose(table["mean"], expected / expected.sum(), atol=1e-6)


def test_impurity_of_hist_gradient_boosting_is_the_drop_in_squared_error():
    from sklearn.ensemble import HistGradientBoostingRegressor
    from sklearn.tree import DecisionTreeRegressor

    _, X, y = fitted("forest", "regression")
    shape = {"max_depth": 3, "min_samples_leaf": 10}
    model = HistGradientBoostingRegressor(max_iter=1, **shape).fit(X, y)
    same_tree = DecisionTreeRegressor(**shape).fit(X, y)
    table = sfi.impurity_importance(model).table.set_index("feature").loc[list(X)]
    assert_allclose(table["mean"], same_tree.feature_importances_, atol=1e-6)


@pytest.mark.parametrize("name", ["linear", "svm", "pca forest"])
def test_impurity_is_refused_with_the_alternative(name):
    with pytest.raises(sfi.ModelError, match="permutation importance"):
        sfi.impurity_importance(fitted(name, "regression")[0])
