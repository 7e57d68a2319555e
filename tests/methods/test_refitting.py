"""Refits are the user's own fits without a column, and a guard stops those that are not."""

from importlib.util import find_spec

import catboost
import lightgbm
import numpy as np
import pandas as pd
import pytest
import sklearn
import xgboost
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import ColumnTransformer, TransformedTargetRegressor
from sklearn.decomposition import PCA
from sklearn.ensemble import (
    HistGradientBoostingRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
    VotingRegressor,
)
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.feature_selection import SelectKBest, f_regression
from sklearn.linear_model import LassoCV, LogisticRegression, Ridge, SGDRegressor
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler
from sklearn.tree import DecisionTreeRegressor

import spark_featimp as sfi
from spark_featimp.methods.blocks import Block
from spark_featimp.methods.engine import aggregate
from spark_featimp.methods.refits.baseline_check import RESEEDED, BaselineCheck
from spark_featimp.methods.refits.refit import Refit
from spark_featimp.methods.refits.task import RefitTask
from spark_featimp.models.refit.arguments import FitArguments, per_row_names
from tests.local import predictor_of

COLUMNS = ["a", "zip code", "b"]
BASELINE = Refit(None, (), 0)


def make_rows(n_rows, seed):
    rng = np.random.default_rng(seed)
    rows = pd.DataFrame(
        {
            "a": rng.normal(size=n_rows),
            "zip code": rng.integers(0, 12, n_rows),
            "b": rng.normal(size=n_rows),
            "city": rng.choice(["Oslo", "Rome", "Lima"], n_rows),
            "query": rng.integers(0, 20, n_rows),
        }
    )
    y = rows.a + rows.b.abs() + np.sin(rows["zip code"] * 5) + (rows.city == "Rome")
    y += rng.normal(size=n_rows)
    return rows.assign(
        y=y,
        sold=(y > 1).astype(int),
        late=(rows.b > 0).astype(int),
        grade=y.clip(0, 3).round().astype(int),
        weight=np.exp(y / 2),
        query_weight=1.0 + rows["query"] % 3,
    )


TRAIN, VALID, TEST = make_rows(300, 0), make_rows(100, 1), make_rows(100, 2)


def refitted(given, refit, arguments=None, *, train=TRAIN, label="y", check=None):
    block = Block(train, pd.Series(train.index), given, 0, is_only=True)
    labels = [label] if isinstance(label, str) else label
    job = RefitTask([refit], labels, arguments or FitArguments(), check)
    return aggregate(job, [block])[refit].value


def predictions(predictor, rows=TEST):
    return predictor.predict(predictor.conform(rows), "prediction")


def own_predictions(model, rows):
    if hasattr(model, "predict_proba"):
        return model.predict_proba(rows)[:, 1:]
    return model.predict(rows).reshape(len(rows), -1)


def assert_refits_equal(model, fit, columns=COLUMNS, arguments=None, *, test=TEST, **options):
    """The baseline is `model`, and each other refit is what `fit` makes of the kept columns."""
    given = predictor_of(model, test)
    for dropped in [(), *((name,) for name in columns)]:
        kept = [name for name in columns if name not in dropped]
        got = refitted(given, Refit(str(dropped), dropped, 0), arguments, **options)
        expected = own_predictions(fit(kept) if dropped else model, test[kept])
        np.testing.assert_allclose(predictions(got, test), expected, atol=1e-9, err_msg=dropped)


def among(kept, *names):
    return [name for name in kept if name in names]


def lgbm(kind=lightgbm.LGBMRegressor, **params):
    return kind(**{"n_estimators": 8, "num_leaves": 6, "verbose": -1, "n_jobs": 1} | params)


def xgb(kind=xgboost.XGBRegressor, **params):
    return kind(**{"n_estimators": 8, "max_depth": 3, "n_jobs": 1} | params)


def cat(kind=catboost.CatBoostRegressor, **params):
    quiet = {"verbose": 0, "allow_writing_files": False, "thread_count": 1}
    return kind(**quiet | {"iterations": 8, "depth": 3} | params)


WRAPPERS = {
    "bare": (lambda model: model, ""),
    "pipeline": (lambda model: Pipeline([("same", "passthrough"), ("last", model)]), "last__"),
    "search": (lambda model: GridSearchCV(model, {"learning_rate": [0.3]}, cv=2), ""),
    "target": (lambda model: TransformedTargetRegressor(model), ""),
}


@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_lightgbm_keeps_the_categories_given_in_fit(wrapper):
    wrap, prefix = WRAPPERS[wrapper]

    def fit(kept):
        params = {f"{prefix}categorical_feature": among(kept, "zip code")}
        return wrap(lgbm(min_data_per_group=5)).fit(TRAIN[kept], TRAIN.y, **params)

    assert_refits_equal(fit(COLUMNS), fit)


@pytest.mark.parametrize("marked", [["zip code", "city"], ["zip code"], []])
def test_lightgbm_keeps_its_categories_beside_pandas_categories(marked):
    train, test = (rows.astype({"city": "category"}) for rows in (TRAIN, TEST))
    columns = ["a", "zip code", "city"]

    def fit(kept):
        model = lgbm(min_data_per_group=5)
        return model.fit(train[kept], train.y, categorical_feature=among(kept, *marked))

    assert_refits_equal(fit(columns), fit, columns, train=train, test=test)


def test_a_vote_that_passes_no_arguments_on_keeps_its_pandas_categories():
    train, test = (rows.astype({"city": "category"}) for rows in (TRAIN, TEST))
    columns = ["a", "city", "b"]

    def fit(kept):
        members = [("few", lgbm()), ("many", lgbm(n_estimators=12))]
        return VotingRegressor(members).fit(train[kept], train.y)

    assert_refits_equal(fit(columns), fit, columns, train=train, test=test)


@pytest.mark.parametrize("library", ["lightgbm", "scikit-learn"])
def test_positions_follow_their_columns_through_a_column_transformer(library):
    columns = ["a", "zip code", "city"]

    def fit(kept):
        steps = [
            ("hot", OneHotEncoder(sparse_output=False), among(kept, "city")),
            ("same", "passthrough", among(kept, "a", "zip code")),
        ]
        positions = [3 * ("city" in kept) + ("a" in kept)] if "zip code" in kept else []
        if library == "lightgbm":
            last, params = lgbm(min_data_per_group=5), {"last__categorical_feature": positions}
        else:
            last = HistGradientBoostingRegressor(max_iter=5, categorical_features=positions)
            params = {}
        model = Pipeline([("columns", ColumnTransformer(steps)), ("last", last)])
        return model.fit(TRAIN[kept], TRAIN.y, **params)

    assert_refits_equal(fit(columns), fit, columns)


def test_positions_that_cannot_be_followed_are_refused():
    last = HistGradientBoostingRegressor(max_iter=2, interaction_cst=[[0], [1]])
    model = make_pipeline(SelectKBest(f_regression, k=2), last).fit(TRAIN[COLUMNS], TRAIN.y)
    with pytest.raises(sfi.ModelError, match="refers to columns by position"):
        refitted(predictor_of(model, TEST), Refit("a", ("a",), 0))


def test_constraints_lose_the_dropped_column():
    def fit(kept):
        signs = ",".join(str({"a": 1, "b": -1}.get(name, 0)) for name in kept)
        groups = [among(kept, "a"), among(kept, "zip code", "b")]
        model = xgb(
            monotone_constraints=f"({signs})", interaction_constraints=[g for g in groups if g]
        )
        return model.fit(TRAIN[kept], TRAIN.y)

    assert_refits_equal(fit(COLUMNS), fit)


@pytest.mark.parametrize("wrapper", ["bare", "pipeline", "target", "constructor"])
def test_catboost_keeps_its_categories(wrapper):
    wrap, prefix = WRAPPERS.get(wrapper, WRAPPERS["pipeline"])
    columns = ["a", "zip code", "city"]

    def fit(kept):
        params = {"cat_features": among(kept, "zip code", "city")}
        if wrapper == "constructor":
            return wrap(cat(**params)).fit(TRAIN[kept], TRAIN.y)
        params = {prefix + name: value for name, value in params.items()}
        return wrap(cat()).fit(TRAIN[kept], TRAIN.y, **params)

    assert_refits_equal(fit(columns), fit, columns)


def test_catboost_keeps_its_probability_threshold():
    model = catboost.CatBoostClassifier(iterations=10, verbose=0, allow_writing_files=False)
    model.fit(TRAIN[COLUMNS], TRAIN.sold).set_probability_threshold(0.65)
    baseline = refitted(predictor_of(model, TRAIN), BASELINE, label="sold")
    labels = baseline.predict(TEST[COLUMNS], "label").ravel()
    assert list(labels) == list(model.predict(TEST[COLUMNS]))
    assert list(labels) != list(model.predict_proba(TEST[COLUMNS]).argmax(axis=1))


def test_catboost_keeps_its_text_features():
    train, test = (rows.assign(note=rows.city + " is nice") for rows in (TRAIN, TEST))
    dictionaries = [{"dictionary_id": "Word", "occurrence_lower_bound": "1"}]

    def fit(kept):
        model = cat(catboost.CatBoostClassifier, dictionaries=dictionaries, feature_calcers=["BoW"])
        return model.fit(train[kept], train.sold, text_features=among(kept, "note"))

    columns = ["a", "note"]
    assert_refits_equal(fit(columns), fit, columns, train=train, test=test, label="sold")


def stopped(library, kept):
    """An estimator that stops early, and the arguments for its fit."""
    params = {"eval_set": [(VALID[kept], VALID.y)]}
    if library == "lightgbm":
        stop = lightgbm.early_stopping(3, verbose=False)
        return lgbm(n_estimators=300, learning_rate=0.3), params | {"callbacks": [stop]}
    if library == "lightgbm parameter":
        return lgbm(n_estimators=300, learning_rate=0.3, early_stopping_round=3), params
    if library == "xgboost":
        return xgb(n_estimators=300, early_stopping_rounds=3), params | {"verbose": False}
    if library == "xgboost callback":
        stop = xgboost.callback.EarlyStopping(3)
        return xgb(n_estimators=300, callbacks=[stop]), params | {"verbose": False}
    return cat(iterations=100, od_type="Iter", od_wait=3), params


@pytest.mark.parametrize(
    ("library", "wrapper"),
    [
        *(("lightgbm", wrapper) for wrapper in WRAPPERS),
        ("lightgbm parameter", "bare"),
        ("xgboost", "bare"),
        ("xgboost", "search"),
        ("xgboost callback", "pipeline"),
        ("catboost", "bare"),
        ("catboost", "pipeline"),
    ],
)
def test_refits_have_the_stopped_number_of_trees(library, wrapper):
    (wrap, prefix), (estimator, params) = WRAPPERS[wrapper], stopped(library, COLUMNS)
    params = {prefix + name: value for name, value in params.items()}
    model = wrap(estimator).fit(TRAIN[COLUMNS], TRAIN.y, **params)
    inner = getattr(model, "best_estimator_", getattr(model, "regressor_", estimator))
    if library == "catboost":
        n_trees = inner.tree_count_
        plain = cat(iterations=n_trees, learning_rate=inner.learning_rate_)
    elif library.startswith("xgboost"):
        plain = xgb(n_estimators=(n_trees := inner.best_iteration + 1))
    else:
        plain = lgbm(n_estimators=(n_trees := inner.best_iteration_), learning_rate=0.3)
    assert n_trees < 90
    assert_refits_equal(model, lambda kept: clone(plain).fit(TRAIN[kept], TRAIN.y))


@pytest.mark.parametrize("library", ["lightgbm", "xgboost", "catboost"])
def test_with_an_eval_set_each_refit_stops_by_itself(library):
    def fit(kept):
        estimator, params = stopped(library, kept)
        return estimator.fit(TRAIN[kept], TRAIN.y, **params)

    arguments = FitArguments(fixed=stopped(library, COLUMNS)[1])
    assert_refits_equal(fit(COLUMNS), fit, arguments=arguments)


def test_fit_params_name_columns_as_the_user_spells_them():
    def fit(kept):
        model = lgbm(min_data_per_group=5)
        return model.fit(TRAIN[kept], TRAIN.y, categorical_feature=among(kept, "zip code"))

    arguments = FitArguments(fixed={"categorical_feature": ["zip code"]})
    assert_refits_equal(fit(COLUMNS), fit, arguments=arguments)


def test_positions_follow_their_names_through_a_step_of_the_users_own():
    def fit(kept):
        first = FunctionTransformer(lambda rows: rows.iloc[:, ::-1])
        model = Pipeline([("first", first), ("last", lgbm(min_data_per_group=5))])
        return model.fit(TRAIN[kept], TRAIN.y, last__categorical_feature=among(kept, "zip code"))

    assert_refits_equal(fit(COLUMNS), fit)


def test_fit_params_lose_the_dropped_column_inside_a_pipeline():
    def params_for(kept):
        scaled = StandardScaler(with_mean=False, with_std=False).fit_transform(VALID[kept])
        return {
            "last__eval_set": [(scaled, VALID.y)],
            "last__categorical_feature": [kept.index(name) for name in among(kept, "zip code")],
        }

    def fit(kept):
        last = lgbm(n_estimators=100, early_stopping_round=2, min_data_per_group=5)
        first = StandardScaler(with_mean=False, with_std=False)
        model = Pipeline([("first", first), ("last", last)])
        return model.fit(TRAIN[kept], TRAIN.y, **params_for(kept))

    assert_refits_equal(fit(COLUMNS), fit, arguments=FitArguments(fixed=params_for(COLUMNS)))


def test_fit_params_that_cannot_lose_a_column_are_refused():
    model = Pipeline([("pca", PCA(2)), ("last", lgbm())]).fit(TRAIN[COLUMNS], TRAIN.y)
    arguments = FitArguments(fixed={"last__eval_set": [(np.zeros((100, 2)), VALID.y)]})
    with pytest.raises(sfi.OptionError, match="Leave eval_set out"):
        refitted(predictor_of(model, TEST), Refit("a", ("a",), 0), arguments)
    pool = FitArguments(fixed={"eval_set": catboost.Pool(VALID[COLUMNS], VALID.y)})
    with pytest.raises(sfi.OptionError, match=r"\(X, y\) pairs"):
        refitted(predictor_of(cat().fit(TRAIN[COLUMNS], TRAIN.y), TEST), BASELINE, pool)
    for params, remedy in [
        ({"last__group": [300]}, "query_col"),
        ({"init_model": model}, "unfitted estimator"),
        ({"sample_weight": np.ones(299)}, "weight_col"),
    ]:
        with pytest.raises(sfi.OptionError, match=remedy):
            per_row_names(params, 300)


def scaled(last):
    return Pipeline([("scale", StandardScaler()), ("last", last)])


@pytest.mark.parametrize(
    ("estimator", "names"),
    [
        (Ridge(), ["sample_weight"]),
        (scaled(scaled(Ridge())), ["last__last__sample_weight"]),
        (scaled(GridSearchCV(Ridge(), {"alpha": [9]}, cv=2)), ["last__sample_weight"]),
        (TransformedTargetRegressor(scaled(Ridge())), ["last__sample_weight"]),
        (VotingRegressor([("ridge", Ridge()), ("trees", xgb())]), ["sample_weight"]),
    ],
)
def test_weights_reach_the_estimator_that_learns(estimator, names):
    def fit(kept):
        return clone(estimator).fit(TRAIN[kept], TRAIN.y, **dict.fromkeys(names, TRAIN.weight))

    assert_refits_equal(fit(COLUMNS), fit, arguments=FitArguments("weight"))


@pytest.mark.skipif(sklearn.__version__.startswith("1.3"), reason="pipelines route since 1.4")
def test_weights_follow_metadata_routing():
    def fit(kept):
        first = StandardScaler().set_fit_request(sample_weight=True)
        model = make_pipeline(first, Ridge(99).set_fit_request(sample_weight=True))
        return model.fit(TRAIN[kept], TRAIN.y, sample_weight=TRAIN.weight)

    with sklearn.config_context(enable_metadata_routing=True):
        assert_refits_equal(fit(COLUMNS), fit, arguments=FitArguments("weight"))


def test_the_constant_of_a_refit_without_any_column_is_weighted():
    given = predictor_of(Ridge().fit(TRAIN[["a"]], TRAIN.y), TEST)
    got = refitted(given, Refit("a", ("a",), 0), FitArguments("weight"))
    np.testing.assert_allclose(predictions(got), np.average(TRAIN.y, weights=TRAIN.weight))


def test_weights_are_refused_where_fit_takes_none():
    given = predictor_of(scaled(KNeighborsRegressor()).fit(TRAIN[COLUMNS], TRAIN.y), TEST)
    with pytest.raises(sfi.OptionError, match="KNeighborsRegressor takes no sample_weight"):
        refitted(given, BASELINE, FitArguments("weight"))


@pytest.mark.parametrize("library", ["lightgbm", "xgboost", "catboost"])
def test_a_ranker_is_refitted_on_whole_queries_with_their_weights(library):
    queries = [rows for _, rows in TRAIN.groupby("query", sort=False)]
    rows, sizes = pd.concat(queries), list(map(len, queries))

    def fit(kept):
        if library == "lightgbm":
            params = {"group": sizes, "sample_weight": rows.query_weight}
            return lgbm(lightgbm.LGBMRanker).fit(rows[kept], rows.grade, **params)
        if library == "xgboost":
            params = {"group": sizes, "sample_weight": [q.query_weight.max() for q in queries]}
            return xgb(xgboost.XGBRanker).fit(rows[kept], rows.grade, **params)
        params = {"group_id": rows["query"], "group_weight": rows.query_weight}
        return cat(catboost.CatBoostRanker).fit(rows[kept], rows.grade, **params)

    model = fit(COLUMNS)
    assert_refits_equal(model, fit, COLUMNS, FitArguments("query_weight", "query"), label="grade")
    with pytest.raises(sfi.OptionError, match="query_col"):
        refitted(predictor_of(model, TEST), BASELINE, label="grade")
    if library != "lightgbm":
        with pytest.raises(sfi.DataError, match="weighs whole queries"):
            refitted(predictor_of(model, TEST), BASELINE, FitArguments("weight", "query"))


def test_xgboost_from_its_own_format_is_refused_unless_given_its_hyperparameters(tmp_path):
    model = xgb().fit(TRAIN[COLUMNS], TRAIN.y)
    model.save_model(path := tmp_path / "model.json")
    with pytest.raises(sfi.ModelError, match="pass the estimator with its hyperparameters"):
        refitted(predictor_of(sfi.load_model(path), TEST), BASELINE)
    (informed := xgb()).load_model(path)
    got = refitted(predictor_of(informed, TEST), BASELINE)
    np.testing.assert_allclose(predictions(got), own_predictions(model, TEST[COLUMNS]), atol=1e-6)


def test_catboost_from_its_own_format_is_refitted(tmp_path):
    estimator, params = stopped("catboost", COLUMNS)
    model = estimator.fit(TRAIN[COLUMNS], TRAIN.y, cat_features=["zip code"], **params)
    model.save_model(path := str(tmp_path / "model.cbm"))
    got = refitted(predictor_of(sfi.load_model(path), TEST), BASELINE)
    np.testing.assert_allclose(predictions(got), own_predictions(model, TEST[COLUMNS]), atol=1e-9)


def test_a_sum_of_catboost_models_is_refused():
    model = cat().fit(TRAIN[COLUMNS], TRAIN.y)
    with pytest.raises(sfi.ModelError, match="keeps no hyperparameters"):
        refitted(predictor_of(catboost.sum_models([model, model]), TEST), BASELINE)


def test_a_calibrator_around_a_model_that_it_never_refits_is_refused():
    inner = LogisticRegression().fit(TRAIN[COLUMNS], TRAIN.sold)
    if find_spec("sklearn.frozen"):
        from sklearn.frozen import FrozenEstimator

        model = CalibratedClassifierCV(FrozenEstimator(inner))
    else:
        model = CalibratedClassifierCV(inner, cv="prefit")
    model.fit(VALID[COLUMNS], VALID.sold)
    with pytest.raises(sfi.ModelError, match="Pass the estimator inside it"):
        refitted(predictor_of(model, TEST), BASELINE, label="sold")


def test_a_calibrator_keeps_the_categories_of_its_folds():
    def fit(kept):
        model = CalibratedClassifierCV(lgbm(lightgbm.LGBMClassifier, min_data_per_group=5), cv=2)
        return model.fit(TRAIN[kept], TRAIN.sold, categorical_feature=among(kept, "zip code"))

    assert_refits_equal(fit(COLUMNS), fit, label="sold")


@pytest.mark.parametrize("kind", [RandomForestClassifier, xgboost.XGBClassifier])
def test_a_model_of_several_labels_is_refitted_on_all_of_them(kind):
    labels = ["sold", "late"]
    estimator = kind(n_estimators=3, random_state=0)
    given = predictor_of(clone(estimator).fit(TRAIN[COLUMNS], TRAIN[labels]), TEST, targets=labels)
    kept = COLUMNS[1:]
    expected = estimator.fit(TRAIN[kept], TRAIN[labels]).predict_proba(TEST[kept])
    if isinstance(expected, list):
        expected = np.column_stack([one[:, 1] for one in expected])
    got = refitted(given, Refit("a", ("a",), 0), label=labels)
    np.testing.assert_allclose(predictions(got), expected)
    constant = refitted(given, Refit("all", tuple(COLUMNS), 0), label=labels)
    assert constant.kind == "multilabel"
    np.testing.assert_allclose(predictions(constant)[0], TRAIN[labels].mean())


def test_a_refit_that_lacks_a_class_is_refused():
    given = predictor_of(LogisticRegression().fit(TRAIN[COLUMNS], TRAIN.grade), TEST)
    with pytest.raises(sfi.DataError, match="rows of each of the given model's classes"):
        refitted(given, BASELINE, train=TRAIN[TRAIN.grade != 2], label="grade")


def test_a_text_pipeline_is_refitted_on_its_documents():
    model = make_pipeline(CountVectorizer(), Ridge()).fit(TRAIN.city, TRAIN.y)
    given = predictor_of(model, TEST, feature_cols=["city"])
    np.testing.assert_allclose(
        predictions(refitted(given, BASELINE))[:, 0], model.predict(TEST.city)
    )
    without = refitted(given, Refit("city", ("city",), 0))
    np.testing.assert_allclose(predictions(without), TRAIN.y.mean())


def test_positions_count_a_column_that_the_pipeline_ignores_and_the_data_lacks():
    first = ColumnTransformer([("same", "passthrough", [1, 2])])
    model = make_pipeline(first, Ridge()).fit(TRAIN[COLUMNS], TRAIN.y)
    got = refitted(predictor_of(model, TEST.drop(columns="a")), BASELINE)
    np.testing.assert_allclose(predictions(got)[:, 0], model.predict(TEST[COLUMNS]))


def refits_until_the_guard_passes(model, train=TRAIN, test=TEST, label="y", arguments=None):
    given, made = predictor_of(model, test), [BASELINE]
    check = BaselineCheck.of(model, [])

    def baselines():
        yield refitted(given, BASELINE, arguments, train=train, label=label)
        for refit in RESEEDED:
            made.append(refit)
            yield refitted(given, refit, arguments, train=train, label=label, check=check)

    check.run(given, baselines(), test)
    return len(made)


@pytest.mark.parametrize("model", [Ridge(), lgbm(), RandomForestRegressor(5, random_state=0)])
def test_a_baseline_that_is_the_model_costs_no_further_refit(model):
    model.fit(TRAIN[COLUMNS], TRAIN.y, sample_weight=TRAIN.weight)
    assert refits_until_the_guard_passes(model, arguments=FitArguments("weight")) == 1


@pytest.mark.parametrize(
    "model",
    [
        RandomForestRegressor(5),
        DecisionTreeRegressor(random_state=0),
        SGDRegressor(random_state=0),
        LassoCV(cv=3),
        xgb(subsample=0.5),
    ],
)
def test_the_guard_passes_other_seeds_row_orders_and_float32(model):
    np.random.seed(0)  # for the forest, which has no seed of its own
    rows = TRAIN.sample(frac=1, random_state=1)
    model.fit(rows[COLUMNS].astype(np.float32), rows.y.astype(np.float32))
    assert refits_until_the_guard_passes(model) <= 4


@pytest.mark.parametrize("model", [Ridge(), LassoCV(cv=2), lgbm(), xgb(subsample=0.8)])
@pytest.mark.parametrize("fault", ["forgotten weights", "other labels"])
def test_the_guard_stops_a_baseline_that_is_another_model(model, fault):
    if fault == "forgotten weights":
        model.fit(TRAIN[COLUMNS], TRAIN.y, sample_weight=TRAIN.weight)
    else:
        model.fit(TRAIN[COLUMNS], TRAIN.y + TRAIN.b)
    with pytest.raises(sfi.ModelError, match=r"weight_col.*fit_params.*unfitted estimator"):
        refits_until_the_guard_passes(model)
