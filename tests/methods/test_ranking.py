import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingRegressor

import spark_featimp as sfi
from spark_featimp.methods.ranking import ranking_table
from tests import local


def test_the_prune_list_is_exactly_the_noise_columns():
    random = np.random.default_rng(0)
    X = pd.DataFrame(random.normal(size=(8000, 7)), columns=[*"abcd", "noise1", "noise2", "noise3"])
    X["noise3"] = X["noise2"] + 0.1 * X["noise3"]
    y = 2 * X["a"] + X["b"] * X["c"] + 0.4 * X["d"] + random.normal(size=8000)
    model = HistGradientBoostingRegressor(random_state=0).fit(X[:4000], y[:4000])
    test = X.assign(y=y)[4000:]
    methods = [
        local.run(model, test, name, label_col="y").table for name in ("permutation", "shap")
    ]
    importance = pd.concat([sfi.impurity_importance(model).table, *methods])

    ranking = ranking_table(importance, X, 0.005).to_pandas().set_index("feature")
    assert sorted(ranking.index[ranking["prune"]]) == ["noise1", "noise2", "noise3"]
    assert ranking["twin"].dropna().to_dict() == {"noise2": "noise3", "noise3": "noise2"}
    assert (ranking["shap_share"] > 0.005).all()  # which is why SHAP has no vote
    assert list(ranking.iloc[0].filter(like="_rank").dropna()) == [1, 1, 1]
    assert ranking_table(importance, X, 0.05).to_pandas().query("prune")["feature"].iloc[0] == "d"


def test_drop_column_decides_when_it_was_run_and_doubt_protects_a_feature():
    importance = pd.DataFrame(
        {
            "method": ["permutation"] * 3 + ["drop_column"] * 3,
            "metric": "r2",
            "feature": ["city", "town", "unsure"] * 2,
            "mean": [1, 1, 1, 1, 0, 0],
            "stderr": [0, 0, 0, 0, 0, 0.01],
        }
    )
    sample = pd.DataFrame({"city": list("abc") * 9, "town": list("xyz") * 9, "unsure": range(27)})
    ranking = ranking_table(importance, sample, 0.005).to_pandas()
    assert ranking.query("prune")[["feature", "twin"]].to_numpy().tolist() == [["town", "city"]]
