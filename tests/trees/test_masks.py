"""The leaf masks against the walk down the trees, and against the libraries' own predictions."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestRegressor

from spark_featimp.models.rows import Replacement
from spark_featimp.trees import leaf_masks, predict, replace
from spark_featimp.trees.ensemble import Swap
from spark_featimp.trees.flatten import flatten
from tests import local
from tests.trees.test_kernels import BASE, PLAYERS, Case, chain, random_tree


@pytest.fixture
def masked(monkeypatch):
    """Have every swap with picks go to the masks."""
    monkeypatch.setattr(replace, "suits_masks", lambda *asked: True)
    monkeypatch.setattr(replace, "replace_along_paths", None)
    monkeypatch.setattr(leaf_masks, "_most_levels", lambda n_rows: 30_000)


def predicted(ensemble, codes, *, by_masks):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(predict, "suits_masks", lambda *asked: by_masks)
        return predict.predict(ensemble, codes)


def assert_equal_to_walking(ensemble, codes, swaps):
    walked = predicted(ensemble, codes, by_masks=False)
    assert_array_equal(predicted(ensemble, codes, by_masks=True), walked)
    for swap, raw in zip(swaps, replace.predict_replaced(ensemble, codes, swaps), strict=True):
        for picks, answer in zip(swap.picks, raw, strict=True):
            changed = codes.copy()
            changed[swap.features] = swap.pool[:, picks]
            assert_array_equal(answer, predicted(ensemble, changed, by_masks=False))


def shuffles(random, codes, groups, n_repeats):
    picks = np.array([random.permutation(codes.shape[1]) for _ in range(n_repeats)])
    return [Swap(np.array(group), codes[group], picks) for group in groups]


@pytest.mark.parametrize("seed", range(12))
def test_any_trees_and_groups_give_the_numbers_of_the_walk(seed, masked):
    case = Case(seed % 6)
    random = case.random = np.random.default_rng(seed)
    depths = random.integers(11, size=random.choice([3, 64, 65, 150]))
    trees = [random_tree(random, depth) for depth in [10, *depths]]
    for tree in trees if seed % 2 else []:  # each adds to one output, as in boosting
        tree.value, tree.output = tree.value[:, 0], random.integers(2)
    case.ensemble = flatten(trees, base=BASE, player_of_column=PLAYERS, n_players=4, divisor=3)
    codes = case.codes(case.rows(random.choice([1, 127, 128, 300])))
    groups = np.split(random.permutation(len(codes)), [1, 3, 4])[:3]
    swaps = shuffles(random, codes, groups, random.integers(1, 13))
    assert_equal_to_walking(case.ensemble, codes, swaps)


@pytest.mark.parametrize("n_leaves", [63, 64, 65, 128, 129])
def test_trees_at_the_ends_of_a_word(n_leaves, masked):
    random, splits = np.random.default_rng(0), np.arange(n_leaves - 1)
    ensemble = flatten([chain(splits % 2, splits)], base=[0], player_of_column=[0, 1], n_players=2)
    codes = ensemble.encode(random.uniform(-1, n_leaves + 9, (2, 900)), 900)
    assert_equal_to_walking(ensemble, codes, shuffles(random, codes, [[0], [1]], 3))


def test_a_group_of_more_combinations_than_one_integer_can_number(masked):
    random, tree = np.random.default_rng(0), chain(range(70), np.zeros(70))
    ensemble = flatten([tree], base=[0], player_of_column=[0] * 70, n_players=1)
    codes = ensemble.encode(random.normal(2, size=(70, 200)), 200)
    assert_equal_to_walking(ensemble, codes, shuffles(random, codes, [list(range(69))], 2))


def test_a_group_of_too_many_levels_follows_the_paths():
    random, splits = np.random.default_rng(0), np.arange(60)
    trees = [chain(splits % 3, (splits + shift / 16) / 60) for shift in range(16)]
    ensemble = flatten(trees, base=[0], player_of_column=range(3), n_players=3)
    codes = ensemble.encode(random.random((3, 1_100)), 1_100)
    single, pair = shuffles(random, codes, [[0], [0, 1]], 2)
    assert replace._fastest(ensemble, codes, [single, pair]) == "masks"
    assert leaf_masks.find_factors(ensemble, codes, [single])
    assert leaf_masks.find_factors(ensemble, codes, [pair]) is None
    assert_equal_to_walking(ensemble, codes, [single, pair])


def xgboost_classifier():
    xgboost = pytest.importorskip("xgboost")
    return xgboost.XGBClassifier(
        n_estimators=25, tree_method="hist", enable_categorical=True, n_jobs=1
    )


def lightgbm_regressor():
    lightgbm = pytest.importorskip("lightgbm")
    options = {"num_leaves": 100, "min_child_samples": 2, "n_jobs": 1, "verbose": -1}
    return lightgbm.LGBMRegressor(n_estimators=20, **options)


def histogram_classifier():
    return HistGradientBoostingClassifier(max_iter=10, random_state=0)


def forest_of_two_targets():
    return RandomForestRegressor(10, max_depth=7, random_state=0)


@pytest.mark.parametrize(
    "make", [xgboost_classifier, lightgbm_regressor, histogram_classifier, forest_of_two_targets]
)
def test_shuffled_rows_get_the_models_own_predictions(make, masked):
    random, model = np.random.default_rng(0), make()
    X = pd.DataFrame(random.normal(size=(1_200, 3)), columns=list("abc"))
    X["kind"] = random.integers(8, size=len(X))
    y = (X["a"] * X["b"] + X["c"] + X["kind"] % 3 + random.normal(size=len(X))).round() % 3
    if make in (xgboost_classifier, lightgbm_regressor):
        X["kind"] = X["kind"].astype("category")
    if make is forest_of_two_targets:
        y = np.column_stack([y, X["a"]])
    else:
        X = X.mask(random.random(X.shape) < 0.1)
    own_answer = getattr(model.fit(X, y), "predict_proba", model.predict)
    picks = np.array([random.permutation(len(X)) for _ in range(6)])
    replacements = [Replacement(group, None, picks) for group in [("a",), ("kind",), ("b", "c")]]
    predictor = local.predictor_of(model, X)
    assert predictor.ensemble is not None
    answers = predictor.bind(predictor.conform(X)).replaced(replacements, ["prediction"])
    for replacement, answer in zip(replacements, answers, strict=True):
        for donors, ours in zip(picks, answer["prediction"], strict=True):
            shuffled = X.assign(
                **{name: X[name].array.take(donors) for name in replacement.columns}
            )
            assert_allclose(ours, own_answer(shuffled).reshape(ours.shape), atol=1e-5)
