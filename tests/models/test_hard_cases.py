"""Ordinary models that break tools of this kind."""

import catboost
import lightgbm
import numpy as np
import pandas as pd
import pytest
import xgboost
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import ensemble as en
from sklearn import linear_model as lm
from sklearn.compose import make_column_transformer
from sklearn.inspection import permutation_importance
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler
from sklearn.svm import SVR
from sklearn.tree import DecisionTreeRegressor

import spark_featimp as sfi
from spark_featimp.models.columns import with_columns
from tests import local, oracles
from tests.models.families import fitted, make_data, own_raw

pytestmark = pytest.mark.filterwarnings("ignore")
QUIET = {"verbose": -1, "n_jobs": 1}


def totals(model, X, path="trees", **options):
    if path != "trees":
        options["background"] = X
    result = local.run(model, X, "shap", options)
    assert result.block.predictor.path == path, result.block.predictor.why_not_fast
    return np.squeeze(result.stacked("base_value") + result.stacked("shap").sum(axis=1))


def test_missing_value_in_a_scikit_learn_tree():
    X = pd.DataFrame({"x": [1, np.nan, 100]})
    values = local.run(DecisionTreeRegressor().fit(X, [1, 0, 0]), X, "shap").stacked("shap")
    assert_allclose(values.ravel(), [2 / 3, -1 / 3, -1 / 3])


@pytest.mark.parametrize(
    "model",
    [
        DecisionTreeRegressor(),
        en.HistGradientBoostingRegressor(max_iter=1, min_samples_leaf=1),
        xgboost.XGBRegressor(n_estimators=1),
        lightgbm.LGBMRegressor(n_estimators=1, min_child_samples=1, **QUIET),
        catboost.CatBoostRegressor(iterations=1, depth=1, verbose=0, allow_writing_files=False),
    ],
    ids=lambda model: type(model).__name__,
)
def test_values_beside_a_threshold_take_the_librarys_own_branch(model):
    model.fit(pd.DataFrame({"x": [0.1, 0.7] * 20}), [0, 1] * 20)
    centres = [np.float64(0.4), np.float64(0.7), np.float32(0.4), np.float32(0.7)]
    near = [float(x + step * np.spacing(x)) for x in centres for step in range(-2, 3)]
    X = pd.DataFrame({"x": near})
    assert len(set(model.predict(X))) == 2
    assert_allclose(totals(model, X), model.predict(X), atol=1e-6)


@pytest.mark.parametrize("levels", [[0, 1, 2, 3, 4], ["e", "d", "c", "b", "a"]])
def test_hist_gradient_boosting_on_one_category(levels):
    if isinstance(levels[0], str):
        pytest.importorskip("sklearn", minversion="1.4")
    X, y = pd.DataFrame({"x": levels * 40}), np.tile(np.arange(5) ** 2, 40)
    model = en.HistGradientBoostingRegressor(categorical_features=[0], max_iter=9).fit(X, y)
    result = local.run(model, X, "shap")
    assert result.block.predictor.path == "trees"
    assert_allclose(result.stacked("shap").ravel(), model.predict(X) - model.predict(X).mean())


@pytest.mark.parametrize(
    "model",
    [
        xgboost.XGBRegressor(n_estimators=9, missing=0),
        xgboost.XGBRegressor(n_estimators=9, missing=3),
        lightgbm.LGBMRegressor(n_estimators=9, zero_as_missing=True, **QUIET),
        lightgbm.LGBMRegressor(n_estimators=9, use_missing=False, **QUIET),
    ],
)
def test_missing_markers(model):
    X, y = make_data("missing")
    model.fit(X.fillna(0), y + 5 * (X["rooms"] % 3 == 0))
    assert_allclose(totals(model, X), model.predict(X), atol=1e-5)


def test_early_stopping_uses_the_trees_that_the_object_predicts_with():
    (X, y), held_out = make_data(), [make_data(seed=1)]
    boosted = xgboost.XGBRegressor(learning_rate=0.9, early_stopping_rounds=5)
    boosted.fit(X, y, eval_set=held_out, verbose=False)
    assert boosted.best_iteration + 1 < boosted.get_booster().num_boosted_rounds()
    assert_allclose(totals(boosted, X), boosted.predict(X), atol=1e-5)
    native = boosted.get_booster()
    assert_allclose(totals(native, X), native.predict(xgboost.DMatrix(X)), atol=1e-5)

    light = lightgbm.train(
        {"learning_rate": 0.9, **QUIET},
        lightgbm.Dataset(X, y),
        valid_sets=[lightgbm.Dataset(*held_out[0])],
        callbacks=[lightgbm.early_stopping(5, verbose=False)],
        keep_training_booster=True,
    )
    assert light.best_iteration < light.current_iteration()
    assert_allclose(totals(light, X), light.predict(X))

    own = en.GradientBoostingRegressor(learning_rate=0.9, n_iter_no_change=2, random_state=0)
    assert own.fit(X, y).n_estimators_ < 100
    assert_allclose(totals(own, X), own.predict(X))


@pytest.mark.parametrize("n_classes", [2, 3])
def test_native_boosters_that_classify(n_classes):
    X, signal = make_data("missing")
    y = np.searchsorted(np.quantile(signal, np.arange(1, n_classes) / n_classes), signal)
    several = {"num_class": n_classes} if n_classes > 2 else {}
    objectives = ("multi:softprob", "multiclass") if several else ("binary:logistic", "binary")
    xgb = xgboost.train({"objective": objectives[0], **several}, xgboost.DMatrix(X, y), 4)
    lgb = lightgbm.train(
        {"objective": objectives[1], **several, **QUIET}, lightgbm.Dataset(X, y), 4
    )
    for model, expected in [(xgb, xgb.predict(xgboost.DMatrix(X))), (lgb, lgb.predict(X))]:
        assert_allclose(totals(model, X, model_output="probability"), expected, atol=1e-6)
        labels = expected.argmax(axis=1) if several else expected > 0.5
        options = {"scoring": "accuracy"}
        result = local.run(model, X.assign(y=y), "permutation", options, label_col="y")
        assert_allclose(result.tables["importance_repeats"]["baseline_score"], (labels == y).mean())


@pytest.mark.parametrize("name", ["xgboost categories", "lightgbm categories"])
def test_a_batch_with_only_some_levels_gets_the_training_codes(name):
    model, X, _ = fitted(name, "regression")
    some = X[X["city"].isin(["Ulsan", "Jeju"])]
    assert_allclose(totals(model, X), model.predict(X), atol=1e-5)
    predictor = local.predictor_of(model, X)
    for city in (some["city"].astype(str), some["city"].cat.remove_unused_categories()):
        rows = predictor.bind(predictor.conform(some.assign(city=city)))
        assert_allclose(rows.predict(["raw"])["raw"][:, 0], model.predict(some), atol=1e-5)


def test_sparse_input_to_xgboost_has_absent_entries_missing():
    X, y = make_data("text")
    encode = make_column_transformer(
        (OneHotEncoder(), ["city"]), remainder="passthrough", sparse_threshold=1
    )
    model = make_pipeline(encode, xgboost.XGBRegressor(n_estimators=9)).fit(X, y)
    assert not np.allclose(model[-1].predict(encode.transform(X).toarray()), model.predict(X))
    assert_allclose(totals(model, X), model.predict(X), atol=1e-5)


@pytest.mark.parametrize(
    "model",
    [
        lightgbm.LGBMRegressor(n_estimators=4, linear_tree=True, **QUIET),
        lightgbm.LGBMRegressor(n_estimators=4, reg_sqrt=True, **QUIET),
        xgboost.XGBRegressor(n_estimators=4, booster="gblinear"),
        en.GradientBoostingRegressor(n_estimators=4, init=lm.LinearRegression()),
    ],
)
def test_modes_that_a_reader_does_not_know_go_through_predict(model):
    X, y = make_data()
    model.fit(X, y)
    assert_allclose(totals(model, X[:9], "predict"), own_raw(model)(X[:9]), atol=1e-5)
    ours = local.run(model, X.assign(y=y), "permutation", label_col="y").by_feature()
    expected = permutation_importance(model, X, y, random_state=0).importances_mean
    assert_allclose(ours, expected, atol=1e-6)


def test_catboost_category_combinations_go_through_predict():
    X, y = make_data("text")
    model = catboost.CatBoostRegressor(
        iterations=40,
        cat_features=["city", "rooms"],
        max_ctr_complexity=2,
        verbose=0,
        allow_writing_files=False,
    ).fit(X, y)
    assert "combinations" in local.predictor_of(model, X).why_not_fast
    assert_allclose(totals(model, X[:5], "predict"), model.predict(X[:5]))


def test_six_classes_with_text_labels():
    X, signal = make_data()
    labels = np.array(["ant", "bee", "cat", "dog", "eel", "fox"])
    y = labels[np.searchsorted(np.quantile(signal, np.arange(1, 6) / 6), signal)]
    model = en.RandomForestClassifier(8, bootstrap=False, random_state=0).fit(X, y)
    base = local.run(model, X, "shap").per_row("base_value")
    assert {label: values[0] for (label,), values in base.items()} == pytest.approx(
        dict.fromkeys(labels, 1 / 6)
    )
    pdp = local.run(model, X, "dependence", {"features": "size"}).table
    curves = pdp.pivot(index="grid_index", columns="output", values="mean")
    assert list(curves) == list(labels)
    assert_allclose(curves.sum(axis=1), 1)
    assert not curves.T.duplicated().any()


def test_a_200_level_one_hot_column_is_one_feature():
    random = np.random.default_rng(0)
    level = np.arange(1000) % 200
    X = pd.DataFrame({"shop": [f"s{i}" for i in level], "x": random.normal(size=1000)})
    y = random.normal(size=200)[level] + X["x"]
    encode = make_column_transformer((OneHotEncoder(), ["shop"]), remainder="passthrough")
    model = make_pipeline(encode, en.RandomForestRegressor(3, random_state=0)).fit(X, y)
    ours = local.run(model, X.assign(y=y), "permutation", label_col="y")
    assert ours.block.predictor.path == "trees"
    assert_allclose(
        ours.by_feature(), permutation_importance(model, X, y, random_state=0).importances_mean
    )
    values = local.run(model, X[:5], "shap", {"background": X[5:25]}).stacked("shap")
    expected = oracles.shapley(oracles.interventional_worth(model.predict, X[:5], X[5:25]), 2)
    assert_allclose(values, expected.swapaxes(0, 1), atol=1e-12)
    impurity = sfi.impurity_importance(model).table.set_index("feature")["mean"]
    assert impurity["shop"] == pytest.approx(model[-1].feature_importances_[:200].sum())


@pytest.mark.parametrize("kind", ["function", "linear", "tree"])
def test_a_background_is_never_subsampled(kind):
    X = pd.DataFrame({"x": np.arange(101.0)})
    estimators = {"linear": lm.LinearRegression(), "tree": DecisionTreeRegressor()}
    model = estimators[kind].fit(X, X["x"]) if kind in estimators else lambda frame: frame["x"]
    result = local.run(model, X[:3], "shap", {"background": X}, feature_cols=["x"])
    assert_allclose(result.stacked("base_value"), 50)
    assert result.method.record.sampling == []


@pytest.mark.parametrize("n_classes", [2, 4])
def test_tied_votes_of_a_fully_grown_forest_stay_tied(n_classes):
    random = np.random.default_rng(0)
    X = pd.DataFrame(random.normal(size=(2000, 5))).add_prefix("x")
    y = random.integers(n_classes, size=2000)
    model = en.RandomForestClassifier(10, random_state=0).fit(X[:1000], y[:1000])
    X, y = X[1000:], y[1000:]
    assert (np.diff(np.sort(model.predict_proba(X))[:, -2:]) == 0).sum() > 50
    scoring = ["accuracy", "roc_auc" if n_classes == 2 else "roc_auc_ovr"]
    table = local.run(
        model, X.assign(y=y), "permutation", {"scoring": scoring}, label_col="y"
    ).table
    for metric, expected in permutation_importance(
        model, X, y, scoring=scoring, random_state=0
    ).items():
        ours = table[table["metric"] == metric].set_index("feature")["mean"][list(X)]
        assert_allclose(ours, expected.importances_mean, atol=1e-14)


@pytest.mark.parametrize(
    ("model", "path"),
    [
        (en.RandomForestRegressor(3, max_depth=3), "trees"),
        (xgboost.XGBRegressor(n_estimators=3), "trees"),
        (xgboost.XGBRegressor(n_estimators=3, multi_strategy="multi_output_tree"), None),
        (
            catboost.CatBoostRegressor(
                3, loss_function="MultiRMSE", verbose=0, allow_writing_files=False
            ),
            "trees",
        ),
        (lm.Ridge(), "linear"),
    ],
)
def test_several_targets(model, path):
    X, signal = make_data()
    y = pd.DataFrame({"price": signal, "tax": X["age"] * 3})
    model.fit(X, y)
    result = local.run(model, X.join(y), "permutation", label_col=["price", "tax"])
    assert result.block.predictor.outputs == ["price", "tax"]
    assert_allclose(
        result.by_feature(),
        permutation_importance(model, X, y, scoring="r2", random_state=0).importances_mean,
        atol=1e-5,
    )
    keeps_leaf_weights = tuple(map(int, xgboost.__version__.split(".")[:2])) >= (3, 2)
    path = path or ("trees" if keeps_leaf_weights else "predict")
    assert_allclose(totals(model, X[:9], path), model.predict(X[:9]), atol=1e-5)


@pytest.mark.parametrize(
    "model", [lm.PoissonRegressor(), lm.GammaRegressor(), lm.TweedieRegressor(power=1.5)]
)
def test_generalised_linear_models_add_up_on_the_log_scale(model):
    X, signal = make_data()
    model.fit(X, np.exp(signal / 9))
    assert_allclose(totals(model, X, "linear"), np.log(model.predict(X)), atol=1e-12)
    assert local.predictor_of(model, X).scale == "log"


def test_a_function_can_be_a_classifier():
    X, signal = make_data()
    frame, classes = X.assign(y=np.where(signal > 0, "yes", "no")), ["no", "yes"]
    accuracy = ((X["size"] > 0) == (signal > 0)).mean()
    for function in (
        lambda f: np.where(f["size"] > 0, "yes", "no"),
        lambda f: 1 / (1 + np.exp(-f["size"])),
    ):
        result = local.run(
            function,
            frame,
            "permutation",
            {"scoring": "accuracy"},
            label_col="y",
            feature_cols=list(X),
            classes=classes,
        )
        assert_allclose(result.tables["importance_repeats"]["baseline_score"], accuracy)
        assert_array_equal(result.by_feature()[1:], 0)


def test_a_subclass_that_predicts_in_its_own_way_is_not_read_as_its_base():
    class Capped(lm.LinearRegression):
        def predict(self, X):
            return super().predict(X).clip(max=100)  # far above any real row

    X, y = make_data()
    options = {"features": "size", "custom_values": {"size": [1000]}}
    assert local.run(Capped().fit(X, y), X, "dependence", options).table["mean"].item() == 100


@pytest.mark.parametrize("path", ["linear", "predict"])
def test_a_step_that_changes_its_input_in_place_harms_nothing(path):
    def doubled(frame):
        frame["size"] *= 2
        return frame

    X, y = make_data()
    X = X.astype(float)
    step = StandardScaler(copy=False) if path == "linear" else FunctionTransformer(doubled)
    model = make_pipeline(step, lm.Ridge()).fit(X.copy(), y)
    assert_allclose(totals(model, X[:9], path), model.predict(X[:9].copy()))


@pytest.mark.parametrize("output", ["default", "pandas"])
def test_a_black_box_behind_a_scaler_answers_an_array_as_it_does_a_frame(output):
    X = pd.DataFrame(np.random.default_rng(0).normal(size=(80, 3)), columns=list("abc"))
    y = X["a"] * X["c"]
    chosen = make_column_transformer(("passthrough", ["c", "a"] if output == "pandas" else [2, 0]))
    model = make_pipeline(StandardScaler().set_output(transform=output), chosen, SVR()).fit(X, y)
    result = local.run(model, X.assign(y=y), "permutation", label_col="y")
    assert result.block.predictor.model.prefers_arrays
    expected = permutation_importance(model, X, y, random_state=0).importances_mean
    assert_allclose(result.by_feature(), expected, atol=1e-12)


@pytest.mark.parametrize("n_changed", [2, 30])
def test_replacing_few_or_most_columns_keeps_their_order_types_and_index(n_changed):
    index = [5, 5, 3]
    frame = pd.DataFrame(np.zeros((3, 40)), index).add_prefix("x")
    kinds = [pd.Series(["a", None, "c"], index, object), pd.Categorical([2, 1, 2]), np.arange(3)]
    changed = {f"x{39 - i}": kinds[i % 3] for i in range(n_changed)}
    pd.testing.assert_frame_equal(with_columns(frame, changed), frame.assign(**changed))
    assert (frame == 0).all(axis=None)
