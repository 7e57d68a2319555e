"""Two runs that between them use every method, and both ways in which rows reach the workers."""

from sklearn.ensemble import GradientBoostingRegressor

from tests.cluster import scenarios


def run_every_method(folder, partitions):
    train = scenarios.rows(300, seed=1)
    model = GradientBoostingRegressor(n_estimators=5, random_state=0)
    model.fit(train[scenarios.FEATURES], train["y"])
    methods = {
        "impurity": {},
        "permutation": {"n_repeats": 2, "scoring": ["r2", "neg_median_absolute_error"]},
        "drop_column": {"train_data": train},
        "dependence": {"features": ["a", ("a", "b")], "grid_resolution": 4, "ice_rows": "all"},
        "ale": {"grid_resolution": 4},
        "interaction_strength": {"grid_resolution": 3, "max_samples": 500},
        "shap": {},
        "shap_interactions": {"per_row": True},
    }
    in_spark = scenarios.explain(
        model, scenarios.rows(), folder / "blocks", methods, partitions=partitions, by="group"
    )
    # Duplicate rows and no id column: identity comes from content.
    twice = scenarios.rows(2_500).drop(columns="id").iloc[[*range(2_500)] * 2]
    methods = scenarios.black_box_methods() | {"permutation": {"n_repeats": 2, "within": "group"}}
    without_ids = scenarios.explain(
        scenarios.Formula(), twice, folder / "content", methods, partitions=partitions, id_col=None
    )
    return in_spark, without_ids
