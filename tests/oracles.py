"""Slow, plain definitions to compare with. None of them uses the product."""

from itertools import combinations
from math import factorial

import numpy as np
import pandas as pd


def subsets(players):
    return (frozenset(s) for size in range(len(players) + 1) for s in combinations(players, size))


def shapley(worth, n_players):
    """From a function of a set of players; the players are the result's first axis."""
    known = {s: np.asarray(worth(s), float) for s in subsets(range(n_players))}

    def value(i):
        return sum(
            (known[s | {i}] - known[s]) * factorial(len(s)) * factorial(n_players - len(s) - 1)
            for s in known
            if i not in s
        ) / factorial(n_players)

    return np.array([value(i) for i in range(n_players)])


def shapley_interactions(worth, n_players):
    """As shap lays them out: half of each pair's index, and main effects on the diagonal."""
    known = {s: np.asarray(worth(s), float) for s in subsets(range(n_players))}
    out = np.zeros((n_players, n_players, *known[frozenset()].shape))
    for i, j in combinations(range(n_players), 2):
        for s in subsets(set(range(n_players)) - {i, j}):
            weight = factorial(len(s)) * factorial(n_players - len(s) - 2)
            joint = known[s | {i, j}] - known[s | {i}] - known[s | {j}] + known[s]
            out[i, j] += joint * weight / (2 * factorial(n_players - 1))
        out[j, i] = out[i, j]
    out[range(n_players), range(n_players)] = shapley(known.get, n_players) - out.sum(axis=1)
    return out


def interventional_worth(predict, rows, background):
    """The mean of `predict` over the background, with a set's columns taken from each row."""

    def worth(members):
        own = rows.iloc[np.repeat(np.arange(len(rows)), len(background))].reset_index(drop=True)
        mixed = pd.concat([background] * len(rows), ignore_index=True)
        for position in members:
            mixed[rows.columns[position]] = own.iloc[:, position]
        return np.asarray(predict(mixed)).reshape(len(rows), len(background), -1).mean(axis=1)

    return worth


def path_dependent_worth(trees, matrix, player_of_column):
    """For trees as shap parses them: follow known columns, and average others by their cover."""

    def expected(tree, node, row, members):
        left, right, column = (
            tree.children_left[node],
            tree.children_right[node],
            tree.features[node],
        )
        if left < 0:
            return tree.values[node]
        if player_of_column[column] in members:
            goes = left if row[column] <= tree.thresholds[node] else right
            goes = tree.children_default[node] if np.isnan(row[column]) else goes
            return expected(tree, goes, row, members)
        cover = tree.node_sample_weight[[left, right]]
        return np.average([expected(tree, n, row, members) for n in (left, right)], 0, cover)

    return lambda members: [sum(expected(t, 0, row, members) for t in trees) for row in matrix]


def ice(predict, frame, feature, values):
    """Shape (rows, points, outputs)."""
    curves = []
    for value in values:
        changed = frame.copy()
        changed[feature] = pd.Series([value] * len(frame), frame.index).astype(frame[feature].dtype)
        curves.append(np.asarray(predict(changed)).reshape(len(frame), -1))
    return np.stack(curves, axis=1)
