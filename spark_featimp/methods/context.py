"""What the driver knows when it plans a method."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from spark_featimp.errors import OptionError, listing, near_matches
from spark_featimp.methods.job import Block
from spark_featimp.methods.options import CommonOptions, as_list
from spark_featimp.methods.profile import Survey
from spark_featimp.models.predictor import Predictor


@dataclass
class PlanContext:
    predictor: Predictor
    common: CommonOptions
    survey: Survey
    n_rows: int
    block_rows: int

    @property
    def segments(self) -> list[str | None]:
        """None, for all rows, and then each segment in a natural order."""
        counts = self.survey.segments.counts if self.survey.segments else None
        return [None, *sorted(counts or [], key=_natural)]

    def sample_block(self, most_rows: int | None = None) -> Block:
        """Return the survey's sample, or the first rows of it, as a block of its own."""
        frame = self.survey.sample.iloc[:most_rows]
        ids = pd.Series(np.arange(len(frame)))
        return Block(frame, ids, self.predictor, self.common.random_state, is_only=True)

    def sample_note(self, purpose: str) -> list[str]:
        """A line for the run's record, unless the survey's sample is all of the data."""
        size = len(self.survey.sample)
        return [f"{purpose} from a seeded sample of {size:,} rows"] if size < self.n_rows else []


def _natural(name: str) -> tuple[bool, float, str]:
    is_number = name.lstrip("-").replace(".", "", 1).isdecimal()
    return not is_number, float(name) if is_number else 0.0, name


def check_features(names: Iterable[str], predictor: Predictor, option: str = "features") -> None:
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
    """The `features` option as named groups of columns."""
    if not isinstance(features, Mapping):
        features = {
            name: name for name in (predictor.features if features is None else as_list(features))
        }
    groups = {name: tuple(dict.fromkeys(as_list(columns))) for name, columns in features.items()}
    if not groups or not all(groups.values()):
        raise OptionError("features, or a group in it, is empty. Name columns, or leave it out.")
    check_features((name for columns in groups.values() for name in columns), predictor)
    return groups
