"""What each column besides the model's features is for."""

from __future__ import annotations

from dataclasses import dataclass

from spark_featimp.options import as_list


@dataclass(frozen=True, kw_only=True)
class Roles:
    """Names the columns that one method uses besides the features. None means that it has none."""

    labels: tuple[str, ...] = ()
    id: str | None = None
    segment: str | None = None
    query: str | None = None
    weight: str | None = None
    offset: str | None = None
    strata: tuple[str, ...] = ()

    def columns(self) -> dict[str, str]:
        """Return each column but the id, with the option that names it."""
        by_option = {
            "label_col": list(self.labels),
            "by": as_list(self.segment),
            "query_col": as_list(self.query),
            "weight_col": as_list(self.weight),
            "within": list(self.strata),
            "offset_col": as_list(self.offset),
        }
        return {name: option for option, names in by_option.items() for name in names}
