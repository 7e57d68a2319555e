"""Opening the user's model, with what the options say about its classes."""

from __future__ import annotations

from typing import Any

from spark_featimp import limits
from spark_featimp.errors import OptionError, listing
from spark_featimp.models.classes import class_positions
from spark_featimp.models.model import Model
from spark_featimp.models.readers.registry import read
from spark_featimp.options import RunOptions


def open_model(original: Any, run: RunOptions) -> Model:
    """Read the user's model, and apply the options `classes` and `positive_class` to it."""
    model = read(original)
    if run.classes is not None:
        _check_classes(model, run.classes)
        model = model.with_classes(run.classes)
    limits.CLASSES.check(len(model.classes or []))
    if run.positive_class is not None and _position_of(run.positive_class, model) == 0:
        return model.mirrored()
    return model


def _check_classes(model: Model, names: list[Any]) -> None:
    if len(set(map(str, names))) < len(names):
        raise OptionError(f"classes lists a label twice, in {listing(names)}. List each once.")
    if model.classes is None:
        if model.kind != "regressor":
            raise OptionError(
                f"classes names a classifier's classes, and {model.description} is of the kind "
                f"{model.kind}, which has none. Leave classes out."
            )
        return
    if len(model.classes) != len(names):
        raise OptionError(
            f"classes lists {len(names)} labels, and the model has {len(model.classes)}. List one "
            "for each of the model's classes, in its order."
        )
    positions = class_positions(names, model.classes).tolist()
    moved = [model.classes[own] for given, own in enumerate(positions) if own not in (-1, given)]
    # Numbers may overlap by chance, as when the classes 0 and 1 are named 1 and 2.
    if moved and (-1 not in positions or any(isinstance(label, str) for label in moved)):
        raise OptionError(
            f"classes lists {listing(names)}, and the model's own order is "
            f"{listing(model.classes)}, so one class would get another's predictions. Leave "
            "classes out. To choose the class of a binary model that is explained and scored, set "
            "positive_class."
        )


def _position_of(positive_class: Any, model: Model) -> int:
    classes = model.classes or []
    if len(classes) > 2:
        raise OptionError(
            f"positive_class is for a model of two classes, and this one has {len(classes)}. Leave "
            "it out: results have an output for each class."
        )
    if not classes:
        raise OptionError(
            f"positive_class is for a model of two classes, and {model.description} lists none. "
            "Leave it out or, for a binary classifier, list its labels in classes=."
        )
    (position,) = class_positions([positive_class], classes)
    if position < 0:
        raise OptionError(
            f"positive_class is {positive_class!r}, which is not a class of the model. Choose from "
            f"{listing(classes)}."
        )
    return int(position)
