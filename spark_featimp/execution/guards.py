"""When a run checks the model, and on which rows. docs/guards.md describes each check."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pandas as pd

from spark_featimp.errors import FeatimpError
from spark_featimp.methods.row_tables import Chunk
from spark_featimp.models.batches import try_batches
from spark_featimp.models.building import without_fast_path
from spark_featimp.models.columns import rows_with_missing
from spark_featimp.models.cross_checks import Reference, check_additivity, check_fast_path
from spark_featimp.models.model import Response
from spark_featimp.models.predictor import Predictor
from spark_featimp.models.structure import NoFastPath
from spark_featimp.models.verify import verify_rows

_SAMPLE_ROWS, _SAMPLE_CELLS = 2_000, 1_000_000
_TRIAL_ROWS, _TRIAL_CELLS = 100, 50_000
_BLACK_BOX_SECONDS = 0.2
_RANDOM = "the model is random, so the numbers include its noise and may differ from run to run"
_OUTDATED = (
    "the model object was changed after the call, so the results were not checked against it"
)


@dataclass(frozen=True, eq=False)
class Guards:
    """Holds a predictor, and what is known so far about how far it can be trusted.

    Each check raises, or returns the guards with what it has found out.
    """

    predictor: Predictor
    n_rows: int
    reference: Reference | None = None
    """What each worker must answer. It is there once some rows have been tried."""
    is_random: bool = False
    has_seen_sample: bool = False
    is_outdated: bool = False

    @property
    def notes(self) -> list[str]:
        """Return the lines for the run's record."""
        found = {_RANDOM: self.is_random, _OUTDATED: self.is_outdated}
        return [note for note, applies in found.items() if applies]

    @property
    def _sample_rows(self) -> int:
        return min(self.n_rows, _SAMPLE_ROWS, _SAMPLE_CELLS // len(self.predictor.columns))

    @property
    def wanted_rows(self) -> int:
        """Return how many sampled rows the fast path is still to be verified on, or 0."""
        return 0 if self.has_seen_sample or self.predictor.fast is None else self._sample_rows

    def left_to_workers(self) -> int:
        """Return `wanted_rows` for a pass that brings no sample back, if the model can judge."""
        return 0 if not self.wanted_rows or self._has_model_changed() else self.wanted_rows

    def tried_on(self, rows: pd.DataFrame) -> Guards:
        """Refuse a model that depends on the batch, and keep its answers for the workers."""
        predictor, trial = self.predictor, self._trial_rows(rows)
        fast, is_random = predictor.fast, self.is_random
        # A bare fast path agrees with our own code, which works row by row.
        if fast is None or not (fast.transform is None or predictor.runs_in_spark):
            is_random |= try_batches(predictor.serialized, trial)
        reference = Reference.of(predictor, trial, is_random=is_random)
        return replace(self, is_random=is_random, reference=reference)

    def tried_on_sample(self, sample: pd.DataFrame) -> Guards:
        """Do the same on a seeded sample, and give up a fast path that is wrong there."""
        predictor = self.predictor
        if predictor.fast is None:
            return self.tried_on(sample)
        rows = self._conformed(sample.iloc[: self._sample_rows])
        try:
            verify_rows(predictor.fast, rows, "a seeded sample of the data")
        except NoFastPath as reason:
            predictor = without_fast_path(predictor, reason, self._trial_rows(rows))
        is_whole = len(rows) == self._sample_rows
        return replace(self, predictor=predictor, has_seen_sample=is_whole).tried_on(rows)

    def tried_on_background(self, background: pd.DataFrame) -> Guards:
        """Do the same on a SHAP background, if the data has too few rows to tell."""
        if self._sample_rows >= _TRIAL_ROWS:
            return self
        return replace(self, is_random=self.tried_on(background).is_random)

    def verified_late(self, sample: pd.DataFrame) -> Guards:
        """Fail if the fast path is wrong on a seeded sample that came back with the work."""
        rows = self._conformed(sample)
        return self._checked(partial(check_fast_path, self.predictor, rows), len(rows))

    def with_shap_checked(
        self, sample: pd.DataFrame, chunks: Sequence[Chunk], response: Response
    ) -> Guards:
        """Fail unless the stored SHAP sample, one chunk per output, adds up to `response`."""
        predictor, most = self.predictor, len(sample)
        if predictor.runs_in_spark:
            most = self._sample_rows
        elif predictor.fast is None:
            most = max(_TRIAL_ROWS, int(_BLACK_BOX_SECONDS / predictor.seconds_per_row))
        rows = self._conformed(sample.iloc[:most])
        base, shap = (
            np.stack([chunk.columns[name][..., :most] for chunk in chunks], axis=-1)
            for name in ("base_value", "shap")
        )
        if predictor.offset is not None:  # the model itself is asked without it
            base = base - predictor.offset.changes(sample.iloc[:most])
        check = partial(check_additivity, predictor, rows, response, base, shap)
        return self._checked(check, len(rows))

    def _checked(self, check: Callable[[], None], n_rows: int) -> Guards:
        """Run a check, and let it fail the run only if the user's object is still the same.

        A lazy result may be computed after that object has been fitted again. The workers have
        then shown that they answer as it did before, and it is no judge any more.
        """
        try:
            check()
        except FeatimpError:
            if not self._has_model_changed():
                raise
            return replace(self, is_outdated=True)
        return replace(self, has_seen_sample=self.has_seen_sample or n_rows >= self._sample_rows)

    def _has_model_changed(self) -> bool:
        return self.reference is not None and self.reference.is_outdated(self.predictor)

    def _trial_rows(self, frame: pd.DataFrame) -> pd.DataFrame:
        """Choose a few rows from all over `frame`, some with missing values, and conform them."""
        features = frame[self.predictor.features]
        most = min(_TRIAL_ROWS, _TRIAL_CELLS // features.shape[1])
        with_missing = rows_with_missing(features)[: most // 2]
        spaced = np.linspace(0, len(features) - 1, most).astype(int)
        return self._conformed(features.take(np.union1d(spaced, with_missing)))

    def _conformed(self, frame: pd.DataFrame) -> pd.DataFrame:
        return self.predictor.conform(frame.reset_index(drop=True))
