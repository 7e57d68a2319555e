"""Compute an ensemble's Shapley values, by running a kernel over each subtree of each tree."""

from __future__ import annotations

import numpy as np

from spark_featimp.trees import shap_subtrees
from spark_featimp.trees.ensemble import LEAF, Ensemble, TreeArrays
from spark_featimp.trees.jit import kernel
from spark_featimp.trees.shap_interventional import (
    Background,
    add_interventional,
    coalition_weights,
)
from spark_featimp.trees.shap_path_dependent import add_path_dependent, quadrature_rules
from spark_featimp.trees.shap_subtrees import Costs, Sharing, Target

_NO_PAIRS = np.zeros((0, 0), np.int32)


def path_dependent_shap(ensemble: Ensemble, codes: np.ndarray) -> np.ndarray:
    """Return values of shape (outputs, players, rows), on top of `ensemble.expected_value`."""
    return _sum_subtrees(ensemble, codes, None, _NO_PAIRS)


def interventional_shap(
    ensemble: Ensemble, codes: np.ndarray, background: np.ndarray
) -> np.ndarray:
    """Return values of shape (outputs, players, rows), on top of the background's mean output."""
    return _sum_subtrees(ensemble, codes, background, _NO_PAIRS)


def interaction_values(ensemble: Ensemble, codes: np.ndarray) -> np.ndarray:
    """Return the main effects, and then the value of each of `interacting_pairs`.

    The shape is (outputs, players + pairs, rows). As in shap, a pair's value is half of its joint
    effect, so it stands twice in a full matrix.
    """
    n_players, pairs = ensemble.n_players, interacting_pairs(ensemble)
    slot_of_pair = np.full((n_players, n_players), -1, np.int32)
    slots = np.arange(n_players, n_players + len(pairs))
    slot_of_pair[pairs[:, 0], pairs[:, 1]] = slot_of_pair[pairs[:, 1], pairs[:, 0]] = slots
    out = _sum_subtrees(ensemble, codes, None, slot_of_pair)
    for slot, pair in zip(slots, pairs, strict=True):
        out[:, pair] -= out[:, slot, None]
    return out


def interacting_pairs(ensemble: Ensemble) -> np.ndarray:
    """List the pairs of players that can interact, in the shape (pairs, 2)."""
    return ensemble.interacting_pairs


def _sum_subtrees(
    ensemble: Ensemble, codes: np.ndarray, background: np.ndarray | None, slot_of_pair: np.ndarray
) -> np.ndarray:
    """Sum all subtrees' values, in the shape (outputs, slots, rows).

    They are interventional if there is a background, and path-dependent otherwise.
    """
    n_rows, n_players = codes.shape[1], ensemble.n_players
    out = np.zeros((ensemble.n_outputs, max(n_players, slot_of_pair.max(initial=0) + 1), n_rows))
    rows = np.arange(n_rows, dtype=np.uint32)
    with_pairs = len(slot_of_pair) > 0
    sharing = shap_subtrees.new_sharing(n_rows, n_players, ensemble.max_depth, with_pairs)
    whole = Target(rows, sharing.pattern_of_group, np.arange(n_players), slot_of_pair, out, codes)
    costs = shap_subtrees.costs_of(has_background=background is not None)
    choices = shap_subtrees.new_choices(ensemble)
    rules, others = None, None
    if background is None:
        rules = quadrature_rules(ensemble.most_players_on_path)
    else:
        others = Background(coalition_weights(), background)
    _add_subtrees(ensemble.arrays, ensemble.values, costs, choices, rules, others, whole, sharing)
    out /= ensemble.divisor / ensemble.unit
    return out


@kernel
def _add_subtrees(
    trees: TreeArrays,
    values: np.ndarray,
    costs: Costs,
    choices: np.ndarray,
    rules: np.ndarray | None,
    background: Background | None,
    whole: Target,
    sharing: Sharing,
) -> None:
    """Add each subtree's values to `whole.out`, by quadrature `rules` or against a `background`.

    `whole.out` has the shape (outputs, slots, rows).

    The loop is compiled because a call from Python costs a microsecond for each named tuple, and
    there are thousands of subtrees. numba compiles no branch whose argument is None.
    """
    all_rows, patterns, all_players, all_pairs, out, codes = whole
    nodes = trees.nodes
    for tree, root in enumerate(trees.roots):
        shap_subtrees.cut(nodes, root, len(all_rows), len(all_players), costs, choices)
        top = root + (nodes[root].feature == LEAF)  # a lone leaf has no players
        while top < nodes[root].end:
            subtree = choices[top - root]
            if top != root:
                shap_subtrees.note_failures(trees, top, codes, sharing.failed)
            top = nodes[top].end if subtree.whole else top + 1
            if not subtree.whole:
                continue
            rows, players, pairs, n_slots = all_rows, all_players, all_pairs, 0
            if subtree.shared:
                rows = sharing.examples[: shap_subtrees.group_rows(trees, subtree, codes, sharing)]
                players, pairs = sharing.slot_of_player, sharing.slot_of_pair
                n_slots = shap_subtrees.number_slots(nodes, subtree, whole, sharing)
            for column in range(len(values)):
                sums = out[trees.tree_output[tree] + column]
                table = np.zeros((n_slots, len(rows))) if subtree.shared else sums
                target = Target(rows, patterns, players, pairs, table, codes)
                if rules is not None:
                    add_path_dependent(trees, values[column], subtree, target, rules)
                if background is not None:
                    add_interventional(trees, values[column], subtree, target, background)
                if subtree.shared:
                    shap_subtrees.add_to_rows(table, sharing, sums)
