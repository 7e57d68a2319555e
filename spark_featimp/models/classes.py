"""Find a model's class labels, match their spellings, and pick the one that a score means."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from spark_featimp.errors import ModelError, listing


def classes_of(original: Any) -> list[Any] | None:
    """Return the classes that an estimator of one label lists, or None if it lists none."""
    classes = getattr(original, "classes_", None)
    if classes is None or len(classes) == 0:
        return None
    if len(classes) == 1:
        raise ModelError(
            f"The model was fitted on the one class {listing(classes)}, so it depends on no "
            "feature. Fit it on rows of at least two classes."
        )
    return np.asarray(classes).tolist()


def classes_by_label(original: Any) -> list[list[Any]] | None:
    """Return each label's classes for a classifier of several labels, and None for any other."""
    classes = getattr(original, "classes_", None)
    if classes is None or len(classes) == 0:
        return None
    if np.ndim(classes[0]) == 0:
        # These number their labels in `classes_`, and only their binarizer tells the difference.
        binarizer = getattr(original, "label_binarizer_", getattr(original, "_label_binarizer", 0))
        is_multilabel = getattr(binarizer, "y_type_", "").startswith("multilabel")
        return [[0, 1] for _ in classes] if is_multilabel else None
    if any(len(own) > 2 for own in classes):
        raise ModelError(
            "The model predicts several labels at once, and some have more than two classes. "
            "Explain one at a time: pass a function that returns that label's probabilities, such "
            "as lambda rows: model.predict_proba(rows)[0], with feature_cols= and classes=."
        )
    return [np.asarray(own).tolist() for own in classes]


def label_probabilities(answer: Any, by_label: list[list[Any]]) -> Any:
    """Turn the `predict_proba` of several labels, which may be a list, into a column per label."""
    if not isinstance(answer, list):
        return answer
    columns = [
        np.zeros(len(part)) if classes == [0] else part[:, -1]  # [0]: never seen in training
        for part, classes in zip(answer, by_label, strict=True)
    ]
    return np.column_stack(columns)


def label_flags(answer: Any, by_label: list[list[Any]]) -> np.ndarray:
    """Turn the `predict` of several labels into 1 where a label applies and 0 elsewhere."""
    values = answer.toarray() if sparse.issparse(answer) else np.asarray(answer)
    positives = [1 if classes == [0] else classes[-1] for classes in by_label]
    return (values.reshape(len(values), -1) == np.array(positives, object)).astype(np.intp)


def most_likely(scores: np.ndarray, cutoff: float) -> np.ndarray:
    """Return the position of the class with the highest score, along the last axis.

    A single score picks the second class if it is above `cutoff`. Ties go to the first class.
    """
    if scores.shape[-1] == 1:
        return (scores[..., 0] > cutoff).astype(np.intp)
    return scores.argmax(axis=-1)


def class_positions(labels: Any, classes: Sequence[Any]) -> np.ndarray:
    """Return each label's position among `classes`, or -1 if it is not among them.

    1, 1.0, "1" and true all name one class.
    """
    codes, distinct = pd.factorize(np.array(labels, object) if isinstance(labels, list) else labels)
    exact = {value: position for position, value in enumerate(classes)}
    loose = {_spelled_plainly(value): position for position, value in enumerate(classes)}
    if len(loose) < len(exact):  # such as "1" and "01": only the exact spelling tells them apart
        loose = {}
    found = [exact.get(value, loose.get(_spelled_plainly(value), -1)) for value in distinct]
    return np.array([*found, -1], np.intp)[codes]


def _spelled_plainly(label: Any) -> Any:
    text = str(label).strip().casefold()
    try:
        return float({"true": "1", "false": "0"}.get(text, text))
    except ValueError:
        return text
