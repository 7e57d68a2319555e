"""A pipeline gets the input, and runs under the settings, that it had for its user."""

from concurrent.futures import ThreadPoolExecutor

import cloudpickle
import lightgbm
import numpy as np
import pandas as pd
import pytest
import sklearn
from numpy.testing import assert_allclose
from sklearn import linear_model as lm
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestRegressor
from sklearn.feature_extraction.text import CountVectorizer, HashingVectorizer, TfidfVectorizer
from sklearn.impute import KNNImputer, SimpleImputer
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline, make_union
from sklearn.preprocessing import FunctionTransformer, StandardScaler

from tests import local
from tests.models.asking import answer, opened, shap_totals

pytestmark = pytest.mark.filterwarnings("ignore")

RANDOM = np.random.default_rng(0)
X = pd.DataFrame({"a": RANDOM.normal(size=120), "b": RANDOM.normal(size=120)})
SHOPS = X.assign(shop=pd.Categorical(RANDOM.choice([10, 20, 30], 120)))
SALES = X["a"] + SHOPS["shop"].astype(int).map({10: 0, 20: 5, 30: -4})
NOTES = pd.DataFrame({"note": map(" ".join, RANDOM.choice(["late", "fine", "broken"], (60, 2)))})
IS_BROKEN = NOTES["note"].str.contains("broken").to_numpy(int)


def by_name(step):
    return make_column_transformer((step, ["a", "b"]), remainder="passthrough")


@pytest.mark.parametrize(
    ("steps", "rows", "path"),
    [
        (
            [by_name(KNNImputer()), lightgbm.LGBMRegressor(n_estimators=5, verbose=-1)],
            SHOPS,
            "predict",
        ),
        ([SimpleImputer(), by_name(StandardScaler()), lm.Ridge()], X, "linear"),
    ],
)
def test_scikit_learns_settings_travel_with_the_model(steps, rows, path):
    with sklearn.config_context(transform_output="pandas"):
        model = make_pipeline(*steps).fit(rows, SALES)
        expected, predictor = model.predict(rows), opened(model, rows)
    assert predictor.path == path
    shipped = cloudpickle.loads(cloudpickle.dumps(predictor))
    with ThreadPoolExecutor(1) as worker:  # a new thread has the default settings
        assert_allclose(worker.submit(answer, shipped, rows).result()[:, 0], expected)
        assert worker.submit(sklearn.get_config).result()["transform_output"] == "default"


def on_text(*steps):
    return make_pipeline(*steps, lm.LogisticRegression())


@pytest.mark.parametrize(
    "model",
    [
        on_text(TfidfVectorizer()),
        on_text(HashingVectorizer(n_features=16)),
        on_text(make_union(CountVectorizer(), CountVectorizer(analyzer="char"))),
        on_text(FunctionTransformer(lambda notes: notes.str.upper()), CountVectorizer()),
        GridSearchCV(on_text(CountVectorizer()), {"logisticregression__C": [1]}, cv=2),
        CalibratedClassifierCV(on_text(CountVectorizer()), cv=2),
    ],
)
def test_a_model_that_starts_with_a_vectoriser_is_explained_for_that_column(model):
    predictor = opened(model.fit(NOTES["note"], IS_BROKEN), NOTES)
    assert predictor.features == ["note"]
    assert_allclose(answer(predictor, NOTES)[:, 0], model.predict_proba(NOTES["note"])[:, 1])
    rows, options = NOTES.assign(y=IS_BROKEN), {"scoring": "roc_auc", "n_repeats": 20}
    result = local.run(None, rows, "permutation", options, predictor=predictor, label_col="y")
    assert result.by_feature() == pytest.approx([0.5], abs=0.06)  # from perfect to chance


def test_a_step_that_picks_the_text_from_a_table_still_gets_the_table():
    model = on_text(FunctionTransformer(lambda rows: rows["note"]), CountVectorizer())
    predictor = opened(model.fit(NOTES, IS_BROKEN), NOTES)
    assert_allclose(answer(predictor, NOTES)[:, 0], model.predict_proba(NOTES)[:, 1])


@pytest.mark.parametrize(
    ("model", "path"),
    [
        (RandomForestRegressor(3, random_state=0), "trees"),
        (lm.Ridge(), "linear"),
        (make_pipeline(StandardScaler(), lm.Ridge()), "linear"),
    ],
)
def test_a_category_of_numbers_is_read_by_its_values(model, path):
    predictor = opened(model.fit(SHOPS, SALES), SHOPS)
    assert predictor.path == path
    assert_allclose(shap_totals(predictor, SHOPS[:9])[:, 0], model.predict(SHOPS[:9]))
