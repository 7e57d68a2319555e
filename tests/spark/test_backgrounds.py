"""A SHAP background: when one is needed, how it is stored, and that it can be used again."""

import datetime
import enum
import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_frame_equal
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.tree import DecisionTreeClassifier

import spark_featimp as sfi
from spark_featimp.data.identity import GENERATED_ID
from spark_featimp.data.pandas_frames import column_of
from spark_featimp.data.typed_tables import from_table, to_table
from spark_featimp.data.wire import Layout
from spark_featimp.storage import Location
from tests import local

RANDOM = np.random.default_rng(0)
LOANS = pd.DataFrame(
    {
        "income": RANDOM.normal(size=300),
        "debt": RANDOM.normal(size=300),
        "region": RANDOM.choice(["north", "south", "west"], 300),
    }
)
IS_BAD = LOANS["debt"] - LOANS["income"] + RANDOM.logistic(size=300) > 0
Tier = enum.Enum("Tier", ["LOW", "HIGH"])


def fitted(estimator):
    steps = make_column_transformer((OneHotEncoder(), ["region"]), remainder="passthrough")
    return make_pipeline(steps, estimator).fit(LOANS, IS_BAD)


@pytest.fixture(scope="module")
def model():
    return fitted(LogisticRegression())


@pytest.mark.parametrize("method", ["shap", "shap_interactions"])
def test_under_100_rows_cannot_be_their_own_background(model, method):
    for n_rows in (1, 99):
        with pytest.raises(sfi.OptionError, match="Set background"):
            local.run(model, LOANS[:n_rows], method)
    used = local.run(model, LOANS[:100], method).method.record.background
    assert (used.origin, used.n_rows) == ("sample", 100)
    tree = fitted(DecisionTreeClassifier(max_depth=3))
    assert local.run(tree, LOANS[:1], method).method.record.background is None


def test_the_digest_follows_the_rows_and_not_their_order(model):
    def digest(rows):
        return local.run(model, LOANS[:1], "shap", {"background": rows}).method.record.background

    assert digest(LOANS[:20]) == digest(LOANS[:20][::-1])
    assert digest(LOANS[:20]) != digest(LOANS[1:21])
    assert digest(LOANS[:20]) != digest(LOANS[:20].assign(debt=LOANS["debt"][:20].to_numpy()[::-1]))


def stored_and_restored(frame, folder, known):
    Location.of(folder).write_table(to_table(frame))
    layout = Layout([column_of(name, values)[0] for name, values in known.items()], GENERATED_ID)
    return from_table(Location.of(folder).read_table(), layout)


def test_every_dtype_comes_back_from_the_stored_table(tmp_path):
    days = pd.to_datetime(["2024-03-01", "2024-07-01", None])
    frame = pd.DataFrame(
        {
            "half": np.array([0.1, 2, np.nan], np.float16),
            "single": np.array([0.1, 2, np.inf], np.float32),
            "byte": np.array([1, 2, 255], np.uint8),
            "huge": pd.array([2**62 + 1, 3, None], "Int64"),
            "flag": pd.array([True, False, None], "boolean"),
            "text": ["a", "b", np.nan],
            "none": pd.Series(["a", "b", None], dtype=object),
            "nan": pd.Series(["a", "b", np.nan], dtype=object),
            "string": pd.array(["a", "b", None], "string"),
            "objects": pd.Series([1, 2, None], dtype=object),
            "levels": pd.Categorical(["b", "a", None], ["z", "b", "a"]),
            "grades": pd.Categorical([30, 10, None], [30, 20, 10], ordered=True),
            "bins": pd.cut([1, 5, np.nan], [0, 2, 4, 6]),
            "naive": days,
            "zoned": days.tz_localize("Europe/Berlin"),
            "wait": days - days[0],
            "month": days.to_period("M"),
            "date": [datetime.date(2024, 3, 1), datetime.date(2024, 7, 1), None],
            "time": [datetime.time(8), datetime.time(9, 30), None],
        }
    )
    assert_frame_equal(stored_and_restored(frame, tmp_path, frame[[]]), frame, check_exact=True)


def test_the_users_own_objects_come_back_if_the_data_has_them(tmp_path):
    frame = pd.DataFrame({"tier": [Tier.LOW, Tier.HIGH], "mixed": [1, "one"]})
    assert_frame_equal(stored_and_restored(frame, tmp_path, frame), frame)
    with pytest.raises(sfi.DataError, match="'tier' of the earlier background"):
        stored_and_restored(frame, tmp_path, frame[:1])


@pytest.fixture(scope="module")
def earlier(spark, model, tmp_path_factory):
    return sfi.explain(model, LOANS, methods=["shap"], output=tmp_path_factory.mktemp("runs"))


def test_the_stored_background_is_the_sample_that_the_values_rest_on(spark, model, earlier):
    loaded = sfi.load_results(earlier.path).shap
    rows = spark.read.parquet(f"{earlier.path}/background").toPandas()
    assert list(rows) == list(LOANS)
    assert len(rows.merge(LOANS)) == loaded.background.n_rows == 100
    assert loaded.background_rows.to_pylist() == rows.to_dict("records")
    assert_allclose(loaded.sample["base_value"], model.decision_function(rows).mean())
    assert loaded.background.digest in repr(loaded)


def test_one_applicant_gets_the_same_values_from_an_earlier_result(model, earlier, tmp_path):
    copied = sfi.load_results(earlier.path).write(tmp_path)
    for background in (earlier.shap, sfi.load_results(copied), {"path": copied}):
        result = sfi.shap_values(model, LOANS[7:8], background=background)
        assert result.background.digest == earlier.shap.background.digest
        assert result.sample["shap"].equals(earlier.shap.row(7)["shap"])


def test_a_live_results_background_is_used_without_computing_that_result(spark):
    def risk(frame):
        return frame["region"].cat.codes * frame["debt"] + frame["income"]

    typed = LOANS.astype({"region": pd.CategoricalDtype(["west", "east", "south", "north"])})
    lazy = sfi.shap_values(risk, typed, feature_cols=list(typed))
    again = sfi.shap_values(risk, typed[:2], feature_cols=list(typed), background=lazy)
    assert not lazy.run.is_computed
    rows = lazy.background_rows.to_pandas().astype(typed.dtypes)
    assert_allclose(again.sample["base_value"], risk(rows).mean())


def test_each_shap_method_keeps_its_own_background(spark, model):
    methods = {"shap": {"background": LOANS[:3]}, "shap_interactions": {"background": LOANS[3:8]}}
    result = sfi.explain(model, LOANS[:2], methods=methods)
    assert_array_equal(result.shap.background_rows["debt"], LOANS["debt"][:3])
    assert_array_equal(result.shap_interactions.background_rows["debt"], LOANS["debt"][3:8])


def test_a_result_without_a_background_is_refused_as_one(spark, model):
    tree = sfi.shap_values(fitted(DecisionTreeClassifier(max_depth=3)), LOANS)
    with pytest.raises(sfi.OptionError, match="holds no background"):
        sfi.shap_values(model, LOANS, background=tree)


def test_top_reasons_ask_for_a_background(spark, model, earlier):
    declined = LOANS[model.predict(LOANS)]
    for result in (sfi.shap_values(model, declined), sfi.load_results(earlier.path).shap):
        with pytest.raises(sfi.OptionError, match="top_reasons needs a background"):
            result.top_reasons()
    reasons = sfi.shap_values(model, declined, background=earlier).top_reasons(1).toPandas()
    of_all = pd.DataFrame(earlier.shap.sample["shap"].to_pylist()).abs().idxmax(axis=1)
    assert reasons.set_index("row_id")["feature"].to_dict() == of_all[declined.index].to_dict()


def test_a_run_that_names_no_background_gives_its_top_reasons(spark, earlier, tmp_path):
    """Format 1 did not record where a background came from."""
    folder = Location.of(sfi.load_results(earlier.path).write(tmp_path))
    run = (folder / "run").read_table().to_pylist()[0]
    methods = json.loads(run["methods"])
    del methods["shap"]["background"]
    run |= {"format_version": 1, "methods": json.dumps(methods)}
    (folder / "run").write_table(pa.Table.from_pylist([run]))
    (folder / "background").delete()
    assert sfi.load_results(folder.uri).shap.top_reasons(1).count() == len(LOANS)


def test_to_shap_names_rows_by_id_and_selects_them_by_position(spark, model):
    customers = LOANS[:4].set_axis([899, 1, 0, 5])
    result = sfi.shap_values(model, customers, background=LOANS)
    explanation = result.to_shap()
    assert explanation.instance_names == ["899", "1", "0", "5"]
    assert_array_equal(explanation[0].values, list(result.row(899)["shap"][0].as_py().values()))
    chosen = np.array([True, False, False, True])
    assert_array_equal(explanation[chosen].values, explanation.values[chosen])
