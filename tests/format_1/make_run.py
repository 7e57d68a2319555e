"""How the stored run in `runs/` was made: by release 0.1.0 (commit bc26c09), from generated rows.

It stands for the runs that users have on disk, so it is never made again by later code. The command
was, from this folder, with that commit unpacked in RELEASE:

    PYTHONPATH=RELEASE python make_run.py

Spark's `.crc` side files were then deleted. Nothing else was changed.
"""

import numpy as np
import pandas as pd
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestClassifier
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import spark_featimp as sfi
from spark_featimp.tables import FORMAT_VERSION

FEATURES = ["calls", "fee", "plan", "noise", "echo"]


def customers(n_rows, seed):
    """Whether one leaves depends on calls, fee and plan. Echo is a twin of noise."""
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "customer": [f"c{i:03}" for i in range(n_rows)],
            "calls": rng.integers(0, 6, n_rows),
            "fee": rng.uniform(10, 90, n_rows).round(1),
            "plan": rng.choice(["basic", "plus", "family"], n_rows),
            "noise": rng.normal(size=n_rows).round(2),
            "region": rng.choice(["north", "south"], n_rows),
        }
    )
    risk = frame["calls"] + frame["fee"] / 20 + 2 * (frame["plan"] == "basic")
    frame.loc[::12, "fee"] = np.nan
    return frame.assign(echo=2 * frame["noise"], left=np.where(risk > 6, "yes", "no"))


def main():
    assert FORMAT_VERSION == 1, "Only the release that wrote format 1 can make this run."
    train = customers(600, seed=0)
    encoder = make_column_transformer(
        (OneHotEncoder(sparse_output=False), ["plan"]), remainder=SimpleImputer()
    )
    forest = RandomForestClassifier(5, max_depth=4, max_features=None, random_state=0)
    model = make_pipeline(encoder, forest).fit(train[FEATURES], train["left"])
    methods = {
        "impurity": None,
        "permutation": {"scoring": ["accuracy", "neg_log_loss"], "n_repeats": 2},
        "drop_column": {"train_data": train},
        "dependence": {"features": [*FEATURES, ("fee", "plan")], "grid_resolution": 4},
        "ale": {"grid_resolution": 4},
        "interaction_strength": {"features": FEATURES[:3], "grid_resolution": 4},
        "shap": None,
        "shap_interactions": {"per_row": True},
    }
    rows = customers(40, seed=1)
    sfi.explain(model, rows, "left", methods=methods, by="region", id_col="customer", output="runs")


if __name__ == "__main__":
    main()
