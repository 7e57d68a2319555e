"""Objects that hold other estimators: searches, calibrators, stacks and votes."""

from __future__ import annotations

from typing import Any

from spark_featimp.errors import ModelError
from spark_featimp.models.model import Hint, Model, parts_of
from spark_featimp.models.readers import read
from spark_featimp.models.structure import Matrix

_ONLY_NUMBERS = ("svm", "neural_network", "neighbors", "gaussian_process", "naive_bayes")


def read_search(search: Any) -> Model:
    if not hasattr(search, "best_estimator_"):
        raise ModelError(
            f"This {type(search).__name__} was fitted with refit=False, so it holds no model. "
            "Fit it with refit=True, or fit an estimator with its best_params_."
        )
    return read(search.best_estimator_)


def read_frozen(frozen: Any) -> Model:
    return read(frozen.estimator)


class BlackBoxModel(Model):
    """Asked only for its predictions; the estimators inside may still know the columns."""

    def hints(self, sample: Matrix | None) -> dict[int, Hint]:
        package, _, module = type(self.original).__module__.partition(".")
        if package != "sklearn":
            return {}  # someone's own wrapper may change the columns on their way in
        if module.startswith(_ONLY_NUMBERS):
            return dict.fromkeys(range(self.n_inputs or 0), Hint("number"))
        for part in list(parts_of(self.original))[1:]:
            names = getattr(part, "feature_names_in_", None)
            if hasattr(part, "predict") and names is not None and list(names) == self.names:
                hints = read(part).hints(sample)
                # Another member of the ensemble may use what this one drops.
                return {position: hint for position, hint in hints.items() if not hint.unused}
        return {}
