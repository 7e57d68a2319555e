"""Finds the features that a model never uses, and those that the data tells nothing about."""

from __future__ import annotations

from collections.abc import Collection

import numpy as np
import pandas as pd

from spark_featimp.methods.blocks import Block
from spark_featimp.models.columns import with_columns
from spark_featimp.models.hashing import hash_column
from spark_featimp.models.rows import Replacement

_MOST_ROWS = 10_000


def constant_features(block: Block) -> set[str]:
    """Return the features that have one value in all rows, so that no shuffle changes them."""
    hashes = {name: hash_column(values) for name, values in block.features.items()}
    return {str(name) for name, words in hashes.items() if (words == words[0]).all()}


def unused_features(block: Block, suspects: Collection[str]) -> set[str]:
    """Return the features that no split or coefficient refers to.

    A black box cannot be looked into. There it is those of `suspects` whose shuffle changes no
    prediction on the block's first rows.
    """
    predictor = block.predictor
    dropped = {column.name for column in predictor.columns if column.spec.unused}
    if predictor.fast is None:
        return dropped | _without_effect(block.take(slice(_MOST_ROWS)), set(suspects) - dropped)
    used = {predictor.features[player] for player in predictor.fast.core.used_players}
    return set(predictor.features) - used


def _without_effect(block: Block, suspects: set[str]) -> set[str]:
    """Return the suspects whose shuffle changes no prediction on this block."""
    names = sorted(suspects - constant_features(block)) if suspects else []
    if not names:
        return set()
    random, frame = np.random.default_rng(block.seed), block.features
    # Features may cover for each other, so each is also tried while the others are shuffled.
    shuffled = {name: frame[name].array.take(random.permutation(len(frame))) for name in names}
    both = pd.concat([frame, with_columns(frame, shuffled)], ignore_index=True)
    rows, donors = block.predictor.bind(both), random.permutation(len(both))[None].astype(np.int32)
    own = rows.predict(["raw"])["raw"]
    answers = rows.replaced([Replacement((name,), None, donors) for name in names], ["raw"])
    pairs = zip(names, answers, strict=True)
    return {name for name, answer in pairs if np.array_equal(answer["raw"][0], own, equal_nan=True)}
