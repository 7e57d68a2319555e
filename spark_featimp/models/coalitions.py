"""Compute interventional Shapley values of any model, from its predictions on mixed rows.

A coalition's worth is the mean prediction over background rows, with the coalition's columns taken
from the row being explained. Few players are enumerated. More are sampled in *rounds*: a round
walks from each background row to the explained row along one random order of the columns, and
back along the same order. Every round adds up exactly; the pair of walks is exact for pairwise
interactions; and the spread between rounds, background row by background row, gives the error.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from itertools import combinations

import numpy as np
import pandas as pd
from scipy.special import beta

from spark_featimp.models.black_box import rows_per_call
from spark_featimp.models.hashing import hash_column
from spark_featimp.models.rows import Shapley, slices

MOST_ENUMERATED = 10
_MOST_WALKS = 3_200
_LEAST_FREEDOM = 60  # degrees of freedom behind a standard error
_STEP_CELLS = 8_000_000


def rounds_range(n_background: int) -> tuple[int, int]:
    """Return the fewest and the most rounds of sampling that a row gets."""
    least = 1 + math.ceil(_LEAST_FREEDOM / n_background)
    return least, max(least, _MOST_WALKS // n_background)


class Game:
    """Holds the rows to explain and a background, and predicts mixes of the two."""

    def __init__(
        self,
        frame: pd.DataFrame,
        background: pd.DataFrame,
        predict: Callable[[pd.DataFrame], np.ndarray],
    ) -> None:
        self.n_rows, self.n_players = frame.shape
        self.n_background = len(background)
        self._predict, self._step = predict, rows_per_call(self.n_players)
        self._both = _stacked(background, frame)
        hashes = np.column_stack([hash_column(values) for _, values in self._both.items()])
        self._background_hashes, self._hashes = np.split(hashes, [self.n_background])
        dtype, *others = set(self._both.dtypes)
        is_uniform = not others and isinstance(dtype, np.dtype) and dtype.kind in "if"
        self._matrix = self._both.to_numpy() if is_uniform else None
        parts = (self._both.iloc[rows] for rows in slices(len(self._both), self._step))
        ends = np.concatenate([predict(part.reset_index(drop=True)) for part in parts])
        self.at_background, self.at_rows = np.split(ends.astype(float), [self.n_background])

    def differs(self, row: int) -> np.ndarray:
        """Tell in which cells the background differs from `row`, as (background, players).

        A column that is equal already needs no prediction.
        """
        return self._background_hashes != self._hashes[row]

    def mixed(self, row: int, others: np.ndarray, from_row: np.ndarray) -> np.ndarray:
        """Predict the background rows `others`, with the cells `from_row` taken from `row`.

        `from_row` is a mask of shape (others, players), and the result has (others, outputs).
        """
        own, answers = self.n_background + row, [self.at_rows[:0]]
        for rows in slices(len(others), self._step):
            other, mask = others[rows], from_row[rows]
            if self._matrix is not None:
                cells = np.where(mask, self._matrix[own], self._matrix[other])
                frame = pd.DataFrame(cells, columns=self._both.columns, copy=False)
            else:
                columns = zip(self._both.items(), mask.T, strict=True)
                frame = pd.DataFrame(
                    {name: v.array.take(np.where(take, own, other)) for (name, v), take in columns}
                ).astype(self._both.dtypes.to_dict())
            answers.append(self._predict(frame))
        return np.concatenate(answers)


def _stacked(background: pd.DataFrame, frame: pd.DataFrame) -> pd.DataFrame:
    """Put the rows under the background, keeping category columns as categories."""
    both = pd.concat([background, frame], ignore_index=True)
    for name, dtype in frame.dtypes.items():
        if isinstance(dtype, pd.CategoricalDtype) and both[name].dtype != dtype:  # unseen levels
            seen = background[name].astype("category").cat.categories
            both[name] = pd.Categorical(both[name], dtype.categories.union(seen, sort=False))
    return both


def _worths(game: Game, row: int) -> np.ndarray:
    """Return each coalition's worth, of shape (coalitions, outputs).

    Bit i of a coalition's number says whether player i is in it.
    """
    bits = 1 << np.arange(game.n_players)
    coalitions = np.arange(1 << game.n_players)
    differing, total = game.differs(row) @ bits, np.zeros((len(coalitions), game.at_rows.shape[1]))
    step = max(1, _STEP_CELLS // (total.size * game.n_players))
    for start in range(0, game.n_background, step):
        matters = differing[start : start + step, None]
        others, distinct = np.nonzero(coalitions & matters == coalitions)
        outputs = np.empty((len(matters), *total.shape))
        outputs[others, distinct] = game.mixed(row, start + others, distinct[:, None] & bits > 0)
        total += outputs[np.arange(len(matters))[:, None], coalitions & matters].sum(axis=0)
    return total / game.n_background


def _enumerate(game: Game, groups: list[tuple[int, ...]]) -> np.ndarray:
    """Return the Shapley interaction index of each group of players: (outputs, groups, rows)."""
    members = np.arange(1 << game.n_players)[:, None] >> np.arange(game.n_players) & 1
    weights = []
    for group in groups:
        inside = members[:, group].sum(axis=1)
        others = members.sum(axis=1) - inside
        sign = (-1.0) ** (len(group) - inside)
        weights.append(sign * beta(others + 1, game.n_players - len(group) - others + 1))
    matrix = np.array(weights)
    # Weights sum to zero, so taking the base off first only removes rounding.
    base = game.at_background.mean(axis=0)
    return np.stack([(matrix @ (_worths(game, row) - base)).T for row in range(game.n_rows)], -1)


def enumerated_shap(game: Game) -> Shapley:
    """Compute exact Shapley values from the worth of every coalition."""
    values = _enumerate(game, [(player,) for player in range(game.n_players)])
    return Shapley(game.at_background.mean(axis=0), values)


def enumerated_interactions(game: Game) -> np.ndarray:
    """Compute exact main effects, and then half of each pair's interaction index.

    The result has the shape (outputs, players + pairs, rows).
    """
    n_players = game.n_players
    pairs = list(combinations(range(n_players), 2))
    out = _enumerate(game, [*((player,) for player in range(n_players)), *pairs])
    out[:, n_players:] /= 2
    for slot, pair in enumerate(pairs, n_players):
        out[:, pair] -= out[:, slot, None]
    return out


def sampled_shap(game: Game, keys: np.ndarray, tolerance: float) -> Shapley:
    """Estimate Shapley values, sampling each row until its standard errors are small enough.

    They must fall to `tolerance` times the spread of the background's outputs, unless the most
    rounds are reached first. Each row's randomness comes from its key alone, so batching changes
    nothing.
    """
    least, most = rounds_range(game.n_background)
    values, stderr = np.empty((2, game.at_rows.shape[1], game.n_players, game.n_rows))
    spread = game.at_background.std(axis=0)
    for row in range(game.n_rows):
        random, n_rounds, wanted = np.random.default_rng(keys[row]), 0, least
        # A background of one row has no spread; the distance to be explained stands in for it.
        distance = np.abs(game.at_rows[row] - game.at_background[0])
        target = tolerance * np.where(spread > 0, spread, distance)
        mean, squares = np.zeros((2, game.n_background, game.n_players, len(spread)))
        while n_rounds < wanted:
            for shares in _rounds(game, row, random, wanted - n_rounds):
                n_rounds += 1
                gap = shares - mean
                mean += gap / n_rounds
                squares += gap * (shares - mean)
            error = np.sqrt(squares.sum(axis=0) / (n_rounds - 1) / n_rounds) / game.n_background
            excess = (error.max(axis=0) / np.maximum(target, 1e-12)).max()
            wanted = min(most, int(np.ceil(n_rounds * excess**2))) if excess > 1 else 0
        values[..., row], stderr[..., row] = mean.mean(axis=0).T, error.T
    return Shapley(game.at_background.mean(axis=0), values, stderr)


def _rounds(
    game: Game, row: int, random: np.random.Generator, n_rounds: int
) -> Iterator[np.ndarray]:
    """Yield each round's shares, of shape (background, players, outputs)."""
    n_players, n_background, differs = game.n_players, game.n_background, game.differs(row)
    cells_per_walk = n_players * max(n_players, game.at_rows.shape[1])
    step = max(1, _STEP_CELLS // (2 * cells_per_walk))
    at_once = max(1, step // n_background)
    for done in range(0, n_rounds, at_once):
        others = np.tile(np.arange(n_background), min(at_once, n_rounds - done))
        # Equal columns go last, where the walk has already arrived.
        order = np.argsort(random.random((len(others), n_players)) + ~differs[others], axis=1)
        shares = [_walk(game, row, others[i], order[i], differs) for i in slices(len(others), step)]
        yield from np.concatenate(shares).reshape(-1, n_background, *shares[0].shape[1:])


def _walk(
    game: Game, row: int, others: np.ndarray, order: np.ndarray, differs: np.ndarray
) -> np.ndarray:
    """Return each player's change in output, averaged over an order and its reverse."""
    n_steps = differs[others].sum(axis=1)
    place = np.argsort(order, axis=1).astype(np.int16)
    stops = np.arange(game.n_players + 1, dtype=np.int16)
    walk, stop = np.nonzero((stops > 0) & (stops < n_steps[:, None]))
    passed = place[walk] < stops[stop, None]
    both = game.mixed(row, np.tile(others[walk], 2), np.concatenate([passed, ~passed]))
    # Going out, a stop holds the passed columns of the row; coming back, all but those.
    gap = game.at_rows[row] - game.at_background[others]
    swing = np.where((stops < n_steps[:, None])[..., None], -gap[:, None], gap[:, None])
    swing[walk, stop] = both[: len(walk)] - both[len(walk) :]
    return np.take_along_axis(np.diff(swing, axis=1), place[..., None].astype(int), axis=1) / 2
