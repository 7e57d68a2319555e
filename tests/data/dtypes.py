"""A column of every pandas dtype, and its way to a worker without Spark."""

import datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa

from spark_featimp.data.pandas_frames import column_of, index_ids
from spark_featimp.data.wire import Layout

N = 120
CODES = pd.Series(np.random.default_rng(0).integers(6, size=N))
MANY = CODES * 50 + np.arange(N) % 50
"""More values than a grid has points."""
GAPS = pd.Series(np.arange(N) % 17 == 3)
DAYS = pd.Timestamp("2024-03-08") + pd.to_timedelta(MANY, "D")


def arrow(values, kind):
    array = pa.array(values.mask(GAPS), from_pandas=True).cast(kind)
    return pd.Series(pd.arrays.ArrowExtensionArray(array))


def objects(make, missing=None):
    return pd.Series(
        [missing if gap else make(c) for c, gap in zip(CODES, GAPS, strict=True)], dtype=object
    )


COLUMNS = {
    "category of integers": CODES.astype("category"),
    "category of integers with gaps": CODES.astype("category").mask(GAPS),
    "ordered category of floats": (CODES / 2).astype(
        pd.CategoricalDtype([2.5, 2, 1.5, 1, 0.5, 0], True)
    ),
    "category of booleans": (CODES > 2).astype("category"),
    "category of times": (pd.Timestamp("2024-01-01") + pd.to_timedelta(CODES, "D")).astype(
        "category"
    ),
    "category of intervals": pd.cut(CODES, [-1, 0.5, 2, 5]).mask(GAPS),
    "category of mixed types": objects(lambda c: [1, "1", "many"][c % 3]).astype("category"),
    "interval": pd.Series(pd.arrays.IntervalArray.from_arrays(CODES, CODES + 1)),
    "period": DAYS.dt.to_period("M").mask(GAPS),
    "timedelta": pd.to_timedelta(MANY, "h").mask(GAPS),
    "zoned time": DAYS.dt.tz_localize("Europe/Berlin").mask(GAPS),
    "bool": CODES > 2,
    "boolean": (CODES > 2).astype("boolean"),
    "boolean with gaps": (CODES > 2).astype("boolean").mask(GAPS),
    "float16": (MANY / 7).astype("float16"),
    "few float16": (CODES / 7).astype("float16").mask(GAPS),
    "uint8": (MANY % 256).astype("uint8"),
    "uint64": MANY.astype("uint64"),
    "Int8": CODES.astype("Int8"),
    "UInt16 with gaps": MANY.astype("UInt16").mask(GAPS),
    "Float32 with gaps": (MANY / 7).astype("Float32").mask(GAPS),
    "Float64": (MANY / 7).astype("Float64"),
    "string": CODES.map("s{}".format).astype("string").mask(GAPS),
    "whole string": CODES.map("s{}".format).astype("string[pyarrow]"),
    "sparse float": (MANY / 7 * (CODES > 2)).astype(pd.SparseDtype(float, 0)),
    "sparse with gaps": (MANY / 7).mask(GAPS).astype(pd.SparseDtype(float)),
    "sparse integer": CODES.astype(pd.SparseDtype(int, 0)),
    "sparse bool": (CODES > 2).astype(pd.SparseDtype(bool, False)),
    "object integers": CODES.astype(object),
    "object integers with gaps": objects(int),
    "object floats": objects(lambda c: c / 2, np.nan),
    "object booleans": objects(lambda c: c > 2, np.nan),
    "object decimals": CODES.map(lambda c: Decimal(c) / 4),
    "object dates": objects(lambda c: datetime.date(2024, 1, 1 + c)),
    "object clock times": objects(lambda c: datetime.time(c)),
    "object bytes": CODES.map(lambda c: b"b%d" % c),
    "object mixed": objects(lambda c: [1, 2, "many"][c % 3]),
    "arrow integer": arrow(MANY, pa.int32()),
    "arrow float": arrow(MANY / 7, pa.float64()),
    "whole arrow float": pd.Series(pd.arrays.ArrowExtensionArray(pa.array(MANY / 7))),
    "arrow bool": arrow(CODES % 2, pa.bool_()),
    "arrow string": arrow(CODES.map("s{}".format), pa.string()),
    "arrow dictionary": pd.Series(
        pd.arrays.ArrowExtensionArray(
            pa.array(CODES.map("s{}".format).tolist()).dictionary_encode()
        )
    ),
    "arrow time": arrow(DAYS, pa.timestamp("ms")),
    "arrow zoned time": arrow(DAYS, pa.timestamp("us", "Asia/Seoul")),
    "arrow date": arrow(DAYS, pa.date32()),
    "arrow duration": arrow(pd.to_timedelta(MANY, "h"), pa.duration("s")),
    "arrow decimal": arrow(CODES / 4, pa.decimal128(5, 2)),
}
if pd.__version__.startswith("1."):  # which can do little with its Arrow-backed columns
    COLUMNS = {name: values for name, values in COLUMNS.items() if "arrow" not in name}


def on_the_wire(frame):
    """The layout of a pandas frame, and its rows as they cross to a worker."""
    found = {name: column_of(name, values) for name, values in frame.items()}
    id_field, ids = index_ids(frame, {"prediction", "rank", "shap", "value"})
    layout = Layout([field for field, _ in found.values()], id_field)
    return layout, layout.to_wire({name: array for name, (_, array) in found.items()}, ids)
