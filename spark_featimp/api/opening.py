"""Opening the user's model, with what the options say about its classes."""

from __future__ import annotations

from typing import Any

from spark_featimp import limits
from spark_featimp.errors import OptionError
from spark_featimp.methods.options import CommonOptions
from spark_featimp.models.model import Model
from spark_featimp.models.readers import read


def open_model(original: Any, common: CommonOptions) -> Model:
    model = read(original)
    if common.classes is not None:
        if model.classes is not None and len(model.classes) != len(common.classes):
            raise OptionError(
                f"classes lists {len(common.classes)} labels, and the model has "
                f"{len(model.classes)}. List one for each of the model's classes, in its order."
            )
        model.rename_classes(common.classes)
    limits.CLASSES.check(len(model.classes or []))
    return model
