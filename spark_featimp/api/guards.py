"""When a run checks the model, and on which rows. docs/guards.md describes each check."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd

from spark_featimp.errors import FeatimpError
from spark_featimp.methods.job import Chunk
from spark_featimp.models.batches import try_batches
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


class Guards:
    """What is known so far about how far a run's predictor can be trusted."""

    def __init__(self, predictor: Predictor, n_rows: int) -> None:
        self._predictor = predictor
        self._sample_rows = min(n_rows, _SAMPLE_ROWS, _SAMPLE_CELLS // len(predictor.columns))
        self._has_seen_sample = False
        self.is_random = False
        self.notes: list[str] = []
        """For the run's record."""

    @property
    def wanted_rows(self) -> int:
        """The size of the seeded sample on which the fast path is still to be verified, or 0."""
        return 0 if self._has_seen_sample or self._predictor.fast is None else self._sample_rows

    def left_to_workers(self, reference: Reference) -> int:
        """Return `wanted_rows` for a pass that brings no sample back, if the model can judge."""
        is_judge = self.wanted_rows and not reference.is_outdated(self._predictor)
        return self.wanted_rows if is_judge else 0

    def trial_rows(self, frame: pd.DataFrame) -> pd.DataFrame:
        """Choose a few rows from all over `frame`, some with missing values, and conform them."""
        features = frame[self._predictor.features]
        most = min(_TRIAL_ROWS, _TRIAL_CELLS // features.shape[1])
        is_missing = features.isna().to_numpy()
        with_missing = is_missing.argmax(axis=0)[is_missing.any(axis=0)][: most // 2]
        spaced = np.linspace(0, len(features) - 1, most).astype(int)
        return self._conformed(features.take(np.union1d(spaced, with_missing)))

    def try_batches(self, frame: pd.DataFrame) -> None:
        """Refuse a model that depends on the batch, and note one that is random."""
        predictor, fast = self._predictor, self._predictor.fast
        if fast is not None and (fast.transform is None or predictor.runs_in_spark):
            return  # it agrees with our own code, which works row by row
        if try_batches(predictor.original, self.trial_rows(frame)) and not self.is_random:
            self.is_random = True
            self.notes.append(_RANDOM)

    def try_background(self, background: pd.DataFrame | None) -> None:
        """Try the batches on a SHAP background, if the data has too few rows to tell."""
        if background is not None and self._sample_rows < _TRIAL_ROWS:
            self.try_batches(background)

    def verify_early(self, sample: pd.DataFrame) -> pd.DataFrame:
        """Give up a fast path that is wrong on this seeded sample, before any work uses it.

        Returns the rows on which the predictor is now known to be right.
        """
        if (fast := self._predictor.fast) is None:
            return sample
        rows = self._conformed(sample.iloc[: self._sample_rows])
        self._has_seen_sample = len(rows) == self._sample_rows
        try:
            verify_rows(fast, rows, "a seeded sample of the data")
        except NoFastPath as reason:
            self._predictor.use_own_predictions(reason, self.trial_rows(rows))
        return rows

    def verify_late(self, sample: pd.DataFrame, reference: Reference) -> None:
        """Fail if the fast path is wrong on a seeded sample that came back with the work."""
        self._unless_outdated(
            reference, lambda: check_fast_path(self._predictor, self._conformed(sample))
        )
        self._has_seen_sample = True

    def check_shap(
        self,
        sample: pd.DataFrame,
        chunks: Sequence[Chunk],
        response: Response,
        reference: Reference,
    ) -> None:
        """Fail unless the stored SHAP sample, one chunk per output, adds up to `response`."""
        predictor, most = self._predictor, len(sample)
        if predictor.runs_in_spark:
            most = self._sample_rows
        elif predictor.fast is None:
            most = max(_TRIAL_ROWS, int(_BLACK_BOX_SECONDS / predictor.seconds_per_row))
        rows = self._conformed(sample.iloc[:most])
        base, shap = (
            np.stack([chunk.columns[name][..., :most] for chunk in chunks], axis=-1)
            for name in ("base_value", "shap")
        )
        self._unless_outdated(
            reference, lambda: check_additivity(predictor, rows, response, base, shap)
        )
        self._has_seen_sample |= len(rows) >= self._sample_rows

    def _unless_outdated(self, reference: Reference, check: Callable[[], None]) -> None:
        """Run a check, and let it fail the run only if the user's object is still the same.

        A lazy result may be computed after that object has been fitted again. The workers have
        then shown that they answer as it did before, and it is no judge any more.
        """
        try:
            check()
        except FeatimpError:
            if not reference.is_outdated(self._predictor):
                raise
            if _OUTDATED not in self.notes:
                self.notes.append(_OUTDATED)

    def _conformed(self, frame: pd.DataFrame) -> pd.DataFrame:
        return self._predictor.conform(frame.reset_index(drop=True))
