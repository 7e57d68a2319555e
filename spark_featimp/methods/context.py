"""What the driver knows when it plans a method."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from spark_featimp.data.dataset import Dataset
from spark_featimp.data.roles import Roles
from spark_featimp.errors import OptionError, listing, near_matches
from spark_featimp.methods.blocks import Block
from spark_featimp.methods.engine import Engine
from spark_featimp.methods.profile import DataProfile
from spark_featimp.models.predictor import Predictor
from spark_featimp.options import RunOptions, as_list


@dataclass(frozen=True, eq=False)
class PlanContext:
    """Holds what one method is checked against and planned from. It never goes to workers."""

    given: Any
    """The object that the user passed, which for drop-column importance may be unfitted."""
    predictor: Predictor
    dataset: Dataset
    roles: Roles
    run: RunOptions
    engine: Engine
    read_table: Callable[[Any, str, Mapping[str, str]], Dataset]
    """Reads other rows with the model's columns. It takes the data, the option that gave it, and
    any further columns with the option that names each."""
    profile: DataProfile = field(default_factory=DataProfile)
    """Empty until the methods have said what they need."""

    @property
    def n_rows(self) -> int:
        return self.dataset.n_rows

    @property
    def segments(self) -> list[str | None]:
        """None, for all rows, and then each segment in a natural order."""
        found = self.roles.segment and self.profile.segments
        return [None, *sorted(found.counts or [] if found else [], key=_natural)]

    def sample_block(self, most_rows: int | None = None) -> Block:
        """Return the profile's sample, or the first rows of it, as a block of its own."""
        frame = self.profile.sample.iloc[:most_rows]
        ids = pd.Series(np.arange(len(frame)))
        return Block(frame, ids, self.predictor, self.dataset.seed, is_only=True)

    def sample_note(self, purpose: str) -> list[str]:
        """Return a line for the run's record, unless the profile's sample is all of the data."""
        size = len(self.profile.sample)
        return [f"{purpose} from a seeded sample of {size:,} rows"] if size < self.n_rows else []


def _natural(name: str) -> tuple[bool, float, str]:
    is_number = name.lstrip("-").replace(".", "", 1).isdecimal()
    return not is_number, float(name) if is_number else 0.0, name


def check_features(names: Iterable[str], predictor: Predictor, option: str = "features") -> None:
    """Refuse names that are not inputs of the model."""
    known = set(predictor.features)
    for name in names:
        if name not in known:
            raise OptionError(
                f"{option} names {name!r}, which is not an input of the model"
                f"{near_matches(name, known)}. Choose from {listing(predictor.features, 12)}."
            )


def feature_groups(
    features: str | list[str] | Mapping[str, str | list[str]] | None, predictor: Predictor
) -> dict[str, tuple[str, ...]]:
    """Return the `features` option as named groups of columns."""
    if not isinstance(features, Mapping):
        features = {
            name: name for name in (predictor.features if features is None else as_list(features))
        }
    groups = {name: tuple(dict.fromkeys(as_list(columns))) for name, columns in features.items()}
    if not groups or not all(groups.values()):
        raise OptionError("features, or a group in it, is empty. Name columns, or leave it out.")
    check_features((name for columns in groups.values() for name in columns), predictor)
    return groups
