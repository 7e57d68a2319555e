"""Proving that every pass over the data saw the same rows."""

from __future__ import annotations

from collections.abc import Mapping

from spark_featimp.api.study import Study
from spark_featimp.methods.profile import Checksums
from spark_featimp.spark.dataset import changed_input


class SeenRows:
    """The checksums of a run's rows, which each pass must match and may add to."""

    def __init__(self, study: Study) -> None:
        self._study, dataset = study, study.dataset
        self.checksums = {"rows": dataset.n_rows}
        if dataset.id_digest is not None:
            self.checksums["ids"] = dataset.id_digest

    def confirm(self, seen: Mapping[str, int]) -> None:
        """Fail unless a pass over all rows saw what the earlier ones did."""
        if "rows" not in seen or any(self.checksums.get(k, v) != v for k, v in seen.items()):
            raise changed_input()
        self.checksums |= seen
        if "ids" in seen and "pairing" in seen:  # which covers the ids from now on, at no cost
            self._study.dataset.id_digest = None

    def read_again(self) -> None:
        """Make a pass for the checksums alone, and confirm them."""
        study, jobs = self._study, [Checksums(has_whole_rows=True)]
        self.confirm(*study.engine.run(study.dataset, jobs, "comparing the data", asks_model=False))
