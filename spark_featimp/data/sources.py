"""The user's data before it is read, and how a pandas frame becomes a `Dataset`."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import pandas as pd

from spark_featimp.data.dataset import Dataset, MemoryDataset
from spark_featimp.data.identity import check_ids
from spark_featimp.data.pandas_frames import column_of, index_ids
from spark_featimp.data.wire import ID, Layout, field_of, plain_arrow
from spark_featimp.errors import DataError


@dataclass(frozen=True)
class Request:
    """Says what a run needs of its data."""

    columns: dict[str, str]
    """The run's name for each column, and the data's."""
    id_col: str | None
    block_rows: int
    seed: int
    dtypes: Mapping[str, Any] = field(default_factory=dict)
    weights: Collection[str] = ()
    """Those of `columns` that only weigh the rows."""
    reserved: Collection[str] = ()
    """The columns of result tables, which an index cannot lend its name to."""
    id_name: str | None = None
    """The run's name for `id_col`: the user's spelling, whatever a file's header has."""

    @property
    def id_title(self) -> str:
        """The name of the id column in results and messages."""
        return str(self.id_name or self.id_col)


class Source:
    """A table whose column names are known, and whose rows have not been read."""

    names: list[str]
    vectors: dict[str, list[str]]
    """Each vector or array column's elements, which are among `names` too."""
    index_names: Sequence[str] = ()
    """Those of `names` that are levels of a pandas index, and not columns."""

    def dataset(self, request: Request) -> Dataset:
        """Return the requested columns. Many rows in Spark still need `Engine.counted`."""
        raise NotImplementedError


def require_rows(n_rows: int) -> None:
    """Refuse an empty table."""
    if n_rows == 0:
        raise DataError("The data has no rows. Check its path and any filter on it.")


class PandasSource(Source):
    """A pandas frame. The model gets each column in the dtype that it has there."""

    def __init__(self, frame: pd.DataFrame) -> None:
        self._frame = frame.set_axis([str(name) for name in frame.columns], axis=1)
        levels = [name for name in frame.index.names if isinstance(name, str)]
        self.index_names = [name for name in levels if name not in self._frame.columns]
        self.names, self.vectors = [*self._frame.columns, *self.index_names], {}

    def _column(self, name: str) -> pd.Series:
        if name in self.index_names:
            return pd.Series(self._frame.index.get_level_values(name))
        return self._frame[name]

    def dataset(self, request: Request) -> Dataset:
        require_rows(len(self._frame))
        fields, columns = [], {}
        for name, data_name in request.columns.items():
            dtype = request.dtypes.get(name)
            found, columns[name] = column_of(name, self._column(data_name), dtype)
            fields.append(found)
        if request.id_col is None:
            id_field, ids = index_ids(self._frame, request.reserved)
        else:
            check_ids(self._column(request.id_col), request.id_col)
            ids = plain_arrow(self._column(request.id_col), request.id_col, keep_decimals=True)
            id_field = field_of(request.id_title, ids)
        layout = Layout(fields, id_field)
        wire = layout.to_wire(columns, ids)
        rows = MemoryDataset(layout, len(wire), request.block_rows, request.seed, wire=wire)
        if request.id_col is None:
            return replace(rows, frame_ids=pd.Index(id_field.restore(wire[ID])))
        return rows.subset(wire) if len(wire) <= request.block_rows else rows
