"""Each kernel against a plain reference, on generated trees."""

import gc
import pickle
import weakref
from functools import cache

import numpy as np
import pandas as pd
import pytest
import shap
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.ensemble import RandomForestRegressor

from spark_featimp.trees import leaf_masks, replace, shapley
from spark_featimp.trees.ensemble import Swap, Tree
from spark_featimp.trees.flatten import flatten
from spark_featimp.trees.nodes import MOST_DEPTH
from spark_featimp.trees.predict import CHUNK_ROWS, predict
from spark_featimp.trees.replace import predict_replaced
from spark_featimp.trees.shap_subtrees import PATTERN_BITS, costs_of, cut, new_choices
from spark_featimp.trees.shap_weighted import weighted_shap
from tests import local, oracles

PLAYERS = [0, 1, 2, 3, 3]  # the last two columns are one player; column 0 holds categories
BASE = np.array([0.5, -1.0])


def random_tree(random, depth):
    nodes, categories = [], {}

    def grow(level):
        index = len(nodes)
        nodes.append([-1, -1, -1, 0.0, False, random.integers(1, 9)])
        if level < depth and (level == 0 or random.random() < 0.8):
            left, right, column = grow(level + 1), grow(level + 1), random.integers(5)
            cover = nodes[left][5] + nodes[right][5]
            nodes[index] = [left, right, column, random.integers(5), random.random() < 0.5, cover]
            if column == 0:
                categories[index] = random.choice(6, 3, replace=False)
        return index

    grow(0)
    columns = map(np.array, zip(*nodes, strict=True))
    return Tree(*columns, random.normal(size=(len(nodes), 2)), categories=categories)


def expected_output(tree, row, known=range(4), node=0):
    """Predict one row, averaging by cover over the players outside `known`."""
    sides, column = [tree.left[node], tree.right[node]], tree.feature[node]
    if sides[0] < 0:
        return tree.value[node]
    if PLAYERS[column] not in known:
        return np.average(
            [expected_output(tree, row, known, n) for n in sides], 0, tree.cover[sides]
        )
    if np.isnan(row[column]):
        is_left = tree.missing_left[node]
    elif node in tree.categories:
        is_left = row[column] in tree.categories[node]
    else:
        is_left = row[column] <= tree.threshold[node]
    return expected_output(tree, row, known, sides[not is_left])


class Case:
    def __init__(self, seed):
        self.random = random = np.random.default_rng(seed)
        self.trees = [random_tree(random, depth) for depth in (0, 1, 4, 2 + seed)]
        self.ensemble = flatten(
            self.trees, base=BASE, player_of_column=PLAYERS, n_players=4, divisor=4
        )

    def rows(self, n_rows):
        return self.random.choice([np.nan, -1, 0, 1, 2, 3, 4, 5, 7], (n_rows, 5))

    def codes(self, rows):
        return self.ensemble.encode(rows.T[self.ensemble.features], len(rows))

    def outputs(self, rows, known=range(4)):
        sums = [sum(expected_output(tree, row, known) for tree in self.trees) for row in rows]
        return BASE + np.array(sums) / 4


@pytest.fixture(params=range(6))
def case(request):
    return Case(request.param)


def test_predict(case):
    rows = case.rows(200)
    assert_allclose(predict(case.ensemble, case.codes(rows)), case.outputs(rows), atol=1e-14)


@pytest.mark.parametrize("kernel", ["paths", "grid", "masks", "afresh"])
@pytest.mark.parametrize("n_candidates", [1, 16, 52, 53, 110])
def test_replaced_predictions_equal_fresh_ones_exactly(case, n_candidates, kernel, monkeypatch):
    monkeypatch.setattr(replace, "_fastest", lambda *asked: kernel)
    monkeypatch.setattr(leaf_masks, "_most_levels", lambda n_rows: 30_000)
    ensemble, n_rows = case.ensemble, CHUNK_ROWS + 5 if n_candidates == 16 else 40
    codes, pool = case.codes(case.rows(n_rows)), case.codes(case.rows(n_candidates))
    picks = case.random.integers(n_candidates, size=(n_candidates, n_rows))
    groups = [np.flatnonzero(np.isin(ensemble.player_of_feature, g)) for g in (0, 1, 3, [1, 2], [])]
    # The grid kernel takes any pool that all rows share, sorted or not.
    kinds = {"grid": [None], "paths": [picks, None]}.get(kernel, [picks, picks[:3]])
    swaps = [Swap(group, pool[group], own) for own in kinds for group in groups]
    swaps.append(Swap(groups[0], pool[groups[0], :1], None if kinds[-1] is None else 0 * picks[:1]))
    for swap, raw in zip(swaps, predict_replaced(ensemble, codes, swaps), strict=True):
        assert len(raw) == swap.n_candidates
        for k, answer in enumerate(raw):
            changed = codes.copy()
            changed[swap.features] = swap.pool[:, [k] if swap.picks is None else swap.picks[k]]
            assert_array_equal(answer, predict(ensemble, changed))


@pytest.mark.parametrize("n_rows", [4, 20_001])
def test_shapley_values_equal_enumeration_with_and_without_shared_subtrees(case, n_rows):
    ensemble, rows, background = case.ensemble, case.rows(n_rows), case.rows(5)
    choices, root = new_choices(ensemble), ensemble.roots[-1]
    cut(ensemble.nodes, root, n_rows, 4, costs_of(has_background=False), choices)
    choices = choices[: len(ensemble.nodes) - root]
    assert (choices["shared"] & choices["whole"]).any() == (n_rows > 4)
    codes, last = case.codes(rows), rows[-4:]
    worth = cache(lambda known: case.outputs(last, known))
    values = shapley.path_dependent_shap(ensemble, codes)[..., -4:]
    assert_allclose(values, oracles.shapley(worth, 4).transpose(2, 0, 1), atol=1e-12)
    assert_allclose(ensemble.expected_value, worth(frozenset())[0])

    full = oracles.shapley_interactions(worth, 4)
    first, second = np.concatenate(
        [[[i, i] for i in range(4)], shapley.interacting_pairs(ensemble)]
    ).T
    values = shapley.interaction_values(ensemble, codes)[..., -4:]
    assert_allclose(values, full[first, second].transpose(2, 0, 1), atol=1e-12)

    def mixed(known):
        is_own = np.isin(PLAYERS, list(known))
        return [case.outputs(np.where(is_own, row, background)).mean(axis=0) for row in last]

    values = shapley.interventional_shap(ensemble, codes, case.codes(background))[..., -4:]
    assert_allclose(values, oracles.shapley(mixed, 4).transpose(2, 0, 1), atol=1e-12)


@pytest.mark.parametrize("n_rows", [0, 1, 50])
def test_weighted_values_are_the_weighted_sum_over_single_background_rows(case, n_rows):
    ensemble, codes, background = case.ensemble, case.codes(case.rows(n_rows)), case.rows(7)
    weights = case.random.normal(size=(7, n_rows))
    singles = [
        shapley.interventional_shap(ensemble, codes, case.codes(b[None])) for b in background
    ]
    for output, expected in enumerate(np.einsum("br,bopr->opr", weights, singles)):
        values = weighted_shap(ensemble, codes, case.codes(background), output, weights)
        assert_allclose(values, expected, atol=1e-12)


def test_both_code_widths_give_the_same_numbers_in_one_process():
    case = Case(3)
    ensemble, weights = case.ensemble, case.random.random((5, 50))
    narrow, picks = case.codes(case.rows(50)), case.random.integers(5, size=(3, 50))

    def answers(codes):
        few = codes[:, :5].copy()
        return [
            *predict_replaced(ensemble, codes, [Swap(np.array([1]), few[1:2], picks)]),
            shapley.path_dependent_shap(ensemble, codes),
            shapley.interventional_shap(ensemble, codes, few),
            weighted_shap(ensemble, codes, few, 0, weights),
        ]

    expected = answers(narrow)
    # Alternate, since numba 0.57 can mistake one named tuple's types for those of the one before.
    for dtype in [np.uint32, np.uint16] * 20:
        for answer, same in zip(answers(narrow.astype(dtype)), expected, strict=True):
            assert_array_equal(answer, same)


def test_derived_data_is_not_pickled_and_does_not_keep_an_ensemble_alive():
    case = Case(3)
    ensemble, codes = case.ensemble, case.codes(case.rows(9_000))
    predict(ensemble, codes)
    fresh = pickle.dumps(ensemble)
    values = shapley.interaction_values(ensemble, codes)
    list(predict_replaced(ensemble, codes, [Swap(np.array([1]), np.sort(codes[1:2, :5]), None)]))
    assert ensemble.grid_programs
    assert pickle.dumps(ensemble) == fresh
    assert_array_equal(shapley.interaction_values(pickle.loads(fresh), codes), values)

    reference = weakref.ref(ensemble)
    del case, ensemble
    gc.collect()
    assert reference() is None


def test_trees_read_in_batches_and_pickled_in_runs_predict_the_same(monkeypatch):
    monkeypatch.setattr("spark_featimp.trees.flatten._BATCH_NODES", 3)
    monkeypatch.setattr("spark_featimp.trees.nodes._RUN_NODES", 7)
    case = Case(5)
    rows, nodes = case.rows(200), case.ensemble.nodes
    arrived = pickle.loads(pickle.dumps(case.ensemble))
    assert_array_equal(arrived.nodes, nodes)
    assert_allclose(predict(arrived, case.codes(rows)), case.outputs(rows), atol=1e-14)


def test_a_tree_too_deep_for_its_nodes_is_refused():
    tree = chain(np.zeros(MOST_DEPTH + 1, int), np.arange(MOST_DEPTH + 1))
    with pytest.raises(ValueError, match="levels deep"):
        flatten([tree], base=[0], player_of_column=[0], n_players=1)


@pytest.mark.parametrize("n_splits", [127, 128])
def test_trees_at_the_most_nodes_that_a_byte_can_number(n_splits):
    tree = chain(np.arange(n_splits) % 2, np.arange(n_splits) / 10)
    ensemble = flatten([tree], base=[0], player_of_column=[0, 1], n_players=2)
    codes = ensemble.encode(np.random.default_rng(0).uniform(0, 15, (2, 9_000)), 9_000)
    grid = np.sort(codes[:1, :30])
    (raw,) = predict_replaced(ensemble, codes, [Swap(np.array([0]), grid, None)])
    for answer, code in zip(raw, grid[0], strict=True):
        assert_array_equal(answer, predict(ensemble, np.stack([0 * codes[0] + code, codes[1]])))


def chain(columns, thresholds):
    """Each split sends its low values to a leaf, and the rest on to the next split."""
    n = len(columns)
    padding = np.full(n + 1, -1)
    left, right = np.arange(n, 2 * n), np.append(np.arange(1, n), 2 * n)
    arrays = (np.append(one, padding) for one in (left, right, columns, thresholds))
    cover = np.append(np.arange(n + 1, 1, -1), np.ones(n + 1))
    return Tree(*arrays, np.zeros(2 * n + 1, bool), cover, np.cos(np.arange(2 * n + 1)))


def test_a_path_of_200_players_stays_exact():
    ensemble = flatten(
        [chain(range(200), np.zeros(200))], base=[0], player_of_column=range(200), n_players=200
    )
    codes = ensemble.encode(np.random.default_rng(0).normal(2.5, size=(200, 30)), 30)
    total = ensemble.expected_value + shapley.path_dependent_shap(ensemble, codes).sum(axis=1).T
    assert_allclose(total, predict(ensemble, codes), atol=1e-11)


def test_more_thresholds_than_sixteen_bits_can_number():
    trees = [chain(np.zeros(70, int), np.arange(70) * 1000 + i) for i in range(1000)]
    ensemble = flatten(trees, base=[0], player_of_column=[0], n_players=1)
    x = np.array([5.5, 66_000.5, 69_998.5])
    codes = ensemble.encode([x], 3)
    expected = [sum(t.value[70 + np.searchsorted(t.threshold[:70], v)] for t in trees) for v in x]
    assert_allclose(predict(ensemble, codes)[:, 0], expected)
    (raw,) = predict_replaced(ensemble, codes, [Swap(np.array([0]), codes, np.array([[2, 0, 1]]))])
    assert_allclose(raw[0, :, 0], np.array(expected)[[2, 0, 1]])


@pytest.mark.parametrize("n_thresholds", [1, 2, 3, 4, 63, 64, 65])
def test_codes_count_the_thresholds_below_a_value(n_thresholds):
    thresholds = np.sort(np.random.default_rng(n_thresholds).normal(size=n_thresholds))
    tree = chain([0] * n_thresholds, thresholds)
    ensemble = flatten([tree], base=[0.0], player_of_column=[0], n_players=1)
    values = np.concatenate([thresholds, thresholds + 1e-9, [-np.inf, np.inf, np.nan]])
    expected = np.where(np.isnan(values), 0, 1 + (thresholds < values[:, None]).sum(axis=1))
    assert_array_equal(ensemble.encode([values], len(values))[0], expected)


@pytest.mark.parametrize("n_features", [4, 40])
@pytest.mark.parametrize("n_rows", [3, 300, 5_000])
def test_a_fully_grown_forest_equals_shap_however_it_is_cut(n_features, n_rows):
    """With 40 features, some paths have more players than a pattern has bits."""
    random = np.random.default_rng(0)
    X = pd.DataFrame(random.integers(50, size=(5_000, n_features)) * 1.0).add_prefix("x")
    forest = RandomForestRegressor(1, random_state=0).fit(X[:1_000], random.normal(size=1_000))
    path = local.predictor_of(forest, X).fast
    ensemble, codes, last = path.core.ensemble, path.encode(X[-n_rows:]), X[-3:]
    assert (ensemble.most_players_on_path > PATTERN_BITS) == (n_features == 40)

    explainer = shap.TreeExplainer(forest)
    values = shapley.path_dependent_shap(ensemble, codes)[0, :, -3:]
    assert_allclose(values.T, explainer.shap_values(last), atol=1e-9)
    first, second = shapley.interacting_pairs(ensemble).T
    pairs = shapley.interaction_values(ensemble, codes)[0, n_features:, -3:]
    assert_allclose(pairs.T, explainer.shap_interaction_values(last)[:, first, second], atol=1e-9)
