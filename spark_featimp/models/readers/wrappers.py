"""Objects that hold other estimators: searches, calibrators, stacks and votes."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from spark_featimp.errors import ModelError
from spark_featimp.models.model import Hint, Model, parts_of
from spark_featimp.models.readers import is_fitted, read
from spark_featimp.models.structure import Matrix

_ONLY_NUMBERS = ("svm", "neural_network", "neighbors", "gaussian_process", "naive_bayes")


def read_search(search: Any) -> Model:
    if not hasattr(search, "best_estimator_"):
        raise ModelError(
            f"This {type(search).__name__} was fitted with refit=False, so it holds no model. "
            "Fit it with refit=True, or fit an estimator with its best_params_."
        )
    model, scoring = read(search.best_estimator_), search.scoring
    if search.multimetric_:  # `refit` names the one that chose, or is a function of them all
        is_named = isinstance(search.refit, str)
        scoring = (
            {search.refit: search.scorer_[search.refit]}
            if is_named and not callable(scoring)
            else None
        )
    model.own_scoring = scoring
    return model


def read_frozen(frozen: Any) -> Model:
    return read(frozen.estimator)


class BlackBoxModel(Model):
    """Asked only for its predictions; the estimators inside may still know the columns."""

    def __init__(self, original: Any) -> None:
        super().__init__(original)
        # Someone's own wrapper may change the columns on their way in; scikit-learn's do not.
        package, _, module = type(original).__module__.partition(".")
        self._member = next(self._fitted_members(), None) if package == "sklearn" else None
        self._takes_numbers = package == "sklearn" and module.startswith(_ONLY_NUMBERS)
        if self.names is None and self._member:  # an older LightGBM does not pass its names on
            self.names = self._member.names

    @property
    def prefers_arrays(self) -> bool:
        return self._takes_numbers

    def _fitted_members(self) -> Iterator[Model]:
        """Those that were fitted on all of this model's columns, by name."""
        for part in list(parts_of(self.original))[1:]:
            if hasattr(part, "predict") and hasattr(part, "n_features_in_") and is_fitted(part):
                member = read(part)
                if (
                    member.names
                    and member.n_inputs == self.n_inputs
                    and self.names in (None, member.names)
                ):
                    yield member

    def hints(self, sample: Matrix | None) -> dict[int, Hint]:
        if self._takes_numbers:
            return dict.fromkeys(range(self.n_inputs or 0), Hint("number"))
        hints = self._member.hints(sample) if self._member else {}
        # Another member of the ensemble may use what this one drops.
        return {position: hint for position, hint in hints.items() if not hint.unused}
