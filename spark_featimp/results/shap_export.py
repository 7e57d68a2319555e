"""SHAP values in the form that the shap library's own plots take."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

if TYPE_CHECKING:
    import shap


def as_explanation(rows: pa.Table, outputs: list[str]) -> shap.Explanation:
    """Convert rows of `shap_values` that come output by output, with the ids in one order."""
    import shap

    n_rows = len(rows) // len(outputs)

    def by_output(column: str) -> np.ndarray:
        fields = rows[column].flatten() if pa.types.is_struct(rows[column].type) else None
        flat = rows[column].to_numpy() if fields is None else np.column_stack(fields)
        stacked = np.moveaxis(flat.reshape(len(outputs), n_rows, *flat.shape[1:]), 0, -1)
        return stacked[..., 0] if len(outputs) == 1 else stacked

    features = [field.name for field in rows["value"].type]
    values = pa.table(rows["value"].slice(0, n_rows).flatten(), features).to_pandas()
    is_numeric = all(dtype.kind in "biuf" for dtype in values.dtypes)
    return shap.Explanation(
        values=by_output("shap"),
        base_values=by_output("base_value"),
        data=values.to_numpy(float if is_numeric else object),
        feature_names=features,
        # shap looks an index up among these names first, so integers would hide the positions.
        instance_names=[str(row_id) for row_id in rows.column(0).slice(0, n_rows).to_pylist()],
        output_names=outputs if len(outputs) > 1 else None,
        error_std=by_output("stderr") if "stderr" in rows.column_names else None,
    )
