"""Small fitted models of every family, with the data that they were fitted on."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import catboost
import category_encoders
import lightgbm
import numpy as np
import pandas as pd
import xgboost
from sklearn import ensemble as en
from sklearn import linear_model as lm
from sklearn import preprocessing as pp
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.impute import SimpleImputer
from sklearn.model_selection import GridSearchCV
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC, SVR, LinearSVC, LinearSVR
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

TASKS = ("regression", "binary", "multiclass")
NUMBERS = ["size", "age", "rooms"]


def make_data(columns="numeric", n_rows=240, seed=0):
    """`columns`: numeric, missing (numbers with NaN), text (adds `city`) or category."""
    random = np.random.default_rng(seed)
    X = pd.DataFrame(
        {
            "size": random.normal(size=n_rows),
            "age": random.gamma(2, size=n_rows),
            "rooms": random.integers(0, 5, n_rows),
            "city": random.choice(["Busan", "Seoul", "Ulsan", "Daegu", "Jeju"], n_rows),
        }
    )
    lift = X["city"].map({"Busan": 1, "Seoul": -1.5, "Ulsan": 0, "Daegu": 2, "Jeju": -0.5})
    signal = 2 * X["size"] + X["size"] * X["age"] - 0.7 * X["rooms"] + lift
    signal = (signal + random.normal(scale=0.5, size=n_rows)).to_numpy(float)
    if columns != "numeric":
        X.loc[random.random(n_rows) < 0.15, "age"] = np.nan
    if columns == "category":
        X["city"] = pd.Categorical(X["city"], ["Seoul", "Jeju", "Busan", "Ulsan", "Daegu"])
    return (X if columns in ("text", "category") else X[NUMBERS]), signal


def make_target(signal, task, *, text_labels):
    if task == "regression":
        return signal
    cuts = [0.5] if task == "binary" else [0.3, 0.7]
    position = np.searchsorted(np.quantile(signal, cuts), signal)
    return np.array(["low", "mid", "top"])[position] if text_labels else position


@dataclass
class Family:
    regressor: Callable | None
    classifier: Callable | None
    path: str
    columns: str = "numeric"
    text_labels: bool = True


def pair(
    regressor, classifier, path, columns="numeric", *, around=None, text_labels=True, **options
):
    def maker(kind):
        return kind and (lambda: (around or (lambda model: model))(kind(**options)))

    return Family(maker(regressor), maker(classifier), path, columns, text_labels)


def behind(encoder, *, sparse_threshold=0.0, pandas=False, then=()):
    def around(model):
        numbers = make_pipeline(SimpleImputer(add_indicator=True), pp.StandardScaler())
        columns = make_column_transformer(
            (encoder(), ["city"]),
            (numbers, ["age", "size"]),
            remainder="passthrough",
            sparse_threshold=sparse_threshold,
        )
        columns = columns.set_output(transform="pandas") if pandas else columns
        return make_pipeline(make_pipeline(columns, *(step() for step in then)), model)

    return around


def xgb(columns="missing", around=None, **options):
    options = {"n_estimators": 6, "max_depth": 3, "n_jobs": 1, **options}
    kinds = xgboost.XGBRegressor, xgboost.XGBClassifier
    return pair(*kinds, "trees", columns, around=around, text_labels=False, **options)


def lgb(columns="missing", around=None, **options):
    options = {"n_estimators": 6, "num_leaves": 7, "verbose": -1, "n_jobs": 1, **options}
    kinds = lightgbm.LGBMRegressor, lightgbm.LGBMClassifier
    return pair(*kinds, "trees", columns, around=around, **options)


def cat(columns="missing", **options):
    options = {"iterations": 6, "depth": 3, "verbose": 0, "allow_writing_files": False, **options}
    kinds = catboost.CatBoostRegressor, catboost.CatBoostClassifier
    return pair(*kinds, "trees", columns, thread_count=1, **options)


def forest(columns="numeric", around=None, path="trees"):
    kinds = en.RandomForestRegressor, en.RandomForestClassifier
    return pair(*kinds, path, columns, around=around, n_estimators=5, max_depth=4, random_state=0)


def dense_one_hot():
    return pp.OneHotEncoder(sparse_output=False, drop="first")


def members(task):
    if task == "regression":
        return [("tree", DecisionTreeRegressor(max_depth=3)), ("line", lm.Ridge())]
    return [("tree", DecisionTreeClassifier(max_depth=3)), ("line", lm.LogisticRegression())]


HIST = en.HistGradientBoostingRegressor, en.HistGradientBoostingClassifier
FAMILIES = {
    "tree": pair(DecisionTreeRegressor, DecisionTreeClassifier, "trees", "missing", max_depth=5),
    "forest": forest(),
    "extra trees": pair(
        en.ExtraTreesRegressor, en.ExtraTreesClassifier, "trees", n_estimators=5, max_depth=4
    ),
    "gradient boosting": pair(
        en.GradientBoostingRegressor, en.GradientBoostingClassifier, "trees", n_estimators=6
    ),
    "hist": pair(*HIST, "trees", "missing", max_iter=6),
    "hist categories": pair(*HIST, "trees", "missing", max_iter=6, categorical_features=[2]),
    "xgboost": xgb(),
    "xgboost categories": xgb("category", enable_categorical=True, max_cat_to_onehot=1),
    "lightgbm": lgb(),
    "lightgbm categories": lgb("category", min_data_per_group=5, max_cat_to_onehot=2),
    "catboost": cat(),
    "catboost depthwise": cat(grow_policy="Depthwise"),
    "catboost categories": cat("text", cat_features=["city"], max_ctr_complexity=1, iterations=12),
    "search": forest(around=lambda model: GridSearchCV(model, {"max_depth": [2, 3]}, cv=2)),
    "one-hot forest": forest("text", behind(dense_one_hot)),
    "sparse xgboost": xgb("text", behind(pp.OneHotEncoder, sparse_threshold=1.0)),
    "pandas lightgbm": lgb("text", behind(pp.OrdinalEncoder, pandas=True)),
    "target-encoded hist": pair(
        *HIST,
        "trees",
        "text",
        around=behind(lambda: pp.TargetEncoder(target_type="continuous")),
        text_labels=False,
        max_iter=6,
    ),
    "category_encoders": xgb(
        "text", lambda model: make_pipeline(category_encoders.BinaryEncoder(cols=["city"]), model)
    ),
    "pca forest": forest("text", behind(dense_one_hot, then=[lambda: PCA(4)]), "predict"),
    "linear": pair(lm.LinearRegression, lm.LogisticRegression, "linear"),
    "one-hot linear": pair(
        lm.Ridge,
        lm.LogisticRegression,
        "linear",
        "text",
        around=behind(pp.OneHotEncoder, sparse_threshold=1.0),
    ),
    "sgd": pair(None, lm.SGDClassifier, "linear", loss="log_loss", alpha=0.1, random_state=0),
    "linear svm": pair(LinearSVR, LinearSVC, "linear", dual=True, random_state=0),
    "svm": pair(SVR, SVC, "predict"),
    "network": pair(MLPRegressor, MLPClassifier, "predict", hidden_layer_sizes=[4], max_iter=20),
    "calibrated": Family(
        None,
        lambda: CalibratedClassifierCV(lgb("category").classifier(), cv=2),
        "predict",
        "category",
    ),
    "voting": Family(
        lambda: en.VotingRegressor(members("regression")),
        lambda: en.VotingClassifier(members("binary"), voting="soft"),
        "predict",
    ),
    "stacking": Family(
        lambda: en.StackingRegressor(members("regression"), cv=2),
        lambda: en.StackingClassifier(members("binary"), cv=2),
        "predict",
    ),
}
CASES = [
    (name, task)
    for name, family in FAMILIES.items()
    for task in TASKS
    if (family.regressor if task == "regression" else family.classifier)
]


@cache
def fitted(name, task):
    """The model, its input and its target."""
    family = FAMILIES[name]
    X, signal = make_data(family.columns)
    y = make_target(signal, task, text_labels=family.text_labels)
    np.random.seed(0)  # for steps without a seed of their own, such as a target encoder's folds
    return (family.regressor if task == "regression" else family.classifier)().fit(X, y), X, y


def own_prediction(model):
    """What partial dependence averages, with one column per output."""
    if not hasattr(model, "classes_") or not len(model.classes_):
        return model.predict
    if not hasattr(model, "predict_proba"):
        return model.decision_function
    return lambda X: model.predict_proba(X)[:, (len(model.classes_) == 2) :]


def own_raw(model):
    """What SHAP adds up to, by each library's own call."""
    if hasattr(model, "steps"):
        return lambda X: own_raw(model[-1])(model[:-1].transform(X))
    library = type(model).__module__
    if library.startswith("xgboost"):
        return lambda X: model.predict(X, output_margin=True)
    if library.startswith("lightgbm"):
        return lambda X: model.predict(X, raw_score=True)
    if library.startswith("catboost"):
        return lambda X: model.predict(X, prediction_type="RawFormulaVal")
    if getattr(model, "loss", "") == "poisson":
        return lambda X: np.log(model.predict(X))
    has_margin = "gradient_boosting" in library or "_gb" in library or "linear_model" in library
    return (
        getattr(model, "decision_function", model.predict) if has_margin else own_prediction(model)
    )
