"""One result class per method."""

from __future__ import annotations

import heapq
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from spark_featimp import tables
from spark_featimp.errors import OptionError, listing, near_matches
from spark_featimp.methods.dependence import ICE
from spark_featimp.methods.shap import SHAP_VALUES
from spark_featimp.methods.shap_interactions import VALUES
from spark_featimp.results.shap_export import as_explanation
from spark_featimp.runs import StoredRun, View, summary_schemas
from spark_featimp.spelling import id_text
from spark_featimp.storage import PathLike
from spark_featimp.tables import BackgroundRecord, MethodRecord, RunRecord, background_table_name

if TYPE_CHECKING:
    import shap

    from spark_featimp.plots.dependence import AlePlots, DependencePlots
    from spark_featimp.plots.importance import (
        ImportancePlots,
        InteractionStrengthPlots,
        ShapInteractionPlots,
    )
    from spark_featimp.plots.shap_values import ShapPlots
    from spark_featimp.spark.platform import DataFrame


_PENDING = "Nothing is computed yet. The work starts with .table, .write, a plot or a report."


class Result(View):
    """Every result has a small pandas `table`, and can be written, plotted and reported."""

    table_name: ClassVar[str]

    @cached_property
    def table(self) -> pd.DataFrame:
        return self._small(self.table_name)

    def _small(self, name: str) -> pd.DataFrame:
        table = self.run.table(name)
        if table is None:
            table = summary_schemas()[name].empty_table()
        if "method" in table.column_names and self.method:
            table = table.filter(pc.field("method") == self.method)
        return tables.to_pandas(table)

    def _rows(self, name: str) -> DataFrame:
        from spark_featimp.execution.planned_run import PlannedRun
        from spark_featimp.spark.session import get_session

        run, folder = self.run, self.run.folder
        if isinstance(run, PlannedRun) and not (folder and (folder / name).exists()):
            return run.lazy_rows(name)
        assert folder is not None
        return get_session().read.parquet(StoredRun(folder).row_folder(name).for_spark_reading)

    @property
    def info(self) -> RunRecord:
        """The `run` table: model, options, versions, and each method's path and sampling."""
        return self.run.record

    @property
    def made(self) -> MethodRecord:
        """How this method's numbers were made."""
        return self.info.methods[self.method]

    @property
    def path(self) -> str | None:
        """The run's folder, once it is written."""
        return None if self.run.folder is None else self.run.folder.uri

    def write(self, output: PathLike) -> str:
        """Write the run's tables to a new folder under `output`, and return that folder."""
        return self.run.write(output).uri

    def report(self, path: PathLike | None = None, *, rows: bool = False) -> str:
        """Write the run's report, one HTML file that works offline, and return its path.

        By default it is `report.html` in the run's folder, and holds no id and no row: dots are
        pooled, and rare categories and segments are left out. `rows=True` adds whole sampled rows,
        their ids and ICE curves.
        """
        from spark_featimp.report.page import write_report

        return write_report(self.run, path, rows=rows)

    def log_to_mlflow(self, *, rows: bool = False, experiment: str | None = None) -> str:
        """Attach the small tables and the report to the active MLflow run, or to a new one.

        They hold no id and no row unless `rows=True`, as for `report`.
        With `experiment`, the run is a new one in the experiment of that name. Returns its id.
        """
        from spark_featimp.report.tracking import log_run

        return log_run(self.run, rows=rows, experiment=experiment)

    def _repr_html_(self) -> str:
        from spark_featimp.report.notebook import table_view

        table = self._shown if self.run.is_computed else pd.DataFrame()
        return table_view(self._heading, table, self.info.advice, self._notes)

    @property
    def _notes(self) -> list[str]:
        return self.info.caveats + ([] if self.run.is_computed else [_PENDING])

    @property
    def _heading(self) -> str:
        return f"{type(self).__name__} of {self.info.model}"

    @property
    def _shown(self) -> pd.DataFrame:
        return self.table

    def __repr__(self) -> str:
        table = [self._shown.to_string(max_rows=40)] if self.run.is_computed else []
        return "\n".join([self._heading, *self._notes, *table])


class ImportanceResult(Result):
    """Impurity, permutation or drop-column importance."""

    table_name = "importance"

    @cached_property
    def repeats(self) -> pd.DataFrame:
        """The score and importance in each repeat."""
        return self._small("importance_repeats")

    @property
    def plot(self) -> ImportancePlots:
        from spark_featimp.plots.importance import ImportancePlots

        return ImportancePlots(self.run, self.method)


class DependenceResult(Result):
    """Partial dependence. `table` is the 1-D table, or the 2-D one if only pairs were asked for."""

    @cached_property
    def table(self) -> pd.DataFrame:
        return self._small("pdp" if self.method == "dependence" else "pdp_2d")

    @cached_property
    def table_2d(self) -> pd.DataFrame:
        return self._small("pdp_2d")

    @property
    def ice(self) -> DataFrame:
        """The stored ICE curves, in Spark."""
        return self._rows(ICE.name)

    @property
    def plot(self) -> DependencePlots:
        from spark_featimp.plots.dependence import DependencePlots

        return DependencePlots(self.run, self.method)


class AleResult(Result):
    table_name = "ale"

    @property
    def plot(self) -> AlePlots:
        from spark_featimp.plots.dependence import AlePlots

        return AlePlots(self.run, self.method)


class InteractionStrengthResult(Result):
    table_name = "interaction_strength"

    @property
    def plot(self) -> InteractionStrengthPlots:
        from spark_featimp.plots.importance import InteractionStrengthPlots

        return InteractionStrengthPlots(self.run, self.method)


class ShapleyResult(Result):
    """What SHAP values and SHAP interactions share: they may be measured against a background."""

    @property
    def background(self) -> BackgroundRecord | None:
        """The background's origin, number of rows and digest; None if the run holds none."""
        return self.made.background

    @property
    def background_rows(self) -> pa.Table:
        """The background itself, in the model's columns."""
        if self.background is None:
            raise OptionError(
                "This result holds no background: its values are path-dependent, or it was stored "
                "in format 1. Run it again with background=."
            )
        return self.run.table(background_table_name(self.method, self.info.methods))

    @property
    def _heading(self) -> str:
        if (used := self.background) is None:
            return super()._heading
        rows = f"{used.n_rows:,} {'sampled' if used.origin == 'sample' else 'given'} rows"
        return f"{super()._heading}, against background {used.digest} ({rows})"


class ShapInteractionResult(ShapleyResult):
    table_name = "shap_interactions"

    @property
    def values(self) -> DataFrame:
        """Each row's matrix, one line per row of this Spark table."""
        return self._rows(VALUES.name)

    @property
    def plot(self) -> ShapInteractionPlots:
        from spark_featimp.plots.importance import ShapInteractionPlots

        return ShapInteractionPlots(self.run, self.method)


class ShapResult(ShapleyResult):
    """SHAP values. `table` holds each feature's mean absolute value over all rows."""

    table_name = "importance"

    @property
    def values(self) -> DataFrame:
        """One row per row and output, in Spark."""
        return self._rows(SHAP_VALUES.name)

    @property
    def scale(self) -> str | None:
        return self.made.scale

    @property
    def plot(self) -> ShapPlots:
        from spark_featimp.plots.shap_values import ShapPlots

        return ShapPlots(self.run, self.row)

    def long(self) -> DataFrame:
        """One row per row, output and feature, in Spark."""
        from spark_featimp.spark import shap_views

        return shap_views.long(self.values)

    def top_reasons(self, k: int = 3) -> DataFrame:
        """Return each row's `k` contributions of largest size, with their values, in Spark.

        It is refused if the background was drawn from the explained rows, since a row's reasons
        would then depend on which other rows happened to be explained with it.
        """
        from spark_featimp.spark import shap_views

        if self.background is not None and self.background.origin == "sample":
            raise OptionError(
                "top_reasons needs a background that you chose, and these values are measured "
                "against a sample of the explained rows themselves. Run SHAP again with background "
                "set to rows that stand for the whole population, such as a sample of the "
                "training data."
            )
        if not isinstance(k, int | np.integer) or k < 1:
            raise OptionError(f"k is {k!r}. It must be a whole number of at least 1.")
        return shap_views.top_reasons(self.values, int(k))

    @property
    def sample(self) -> pa.Table:
        """A seeded sample of `values`: by output, then in row order."""
        sample = self.run.table("shap_sample")
        assert sample is not None
        return sample

    def row(self, row_id: Any) -> pa.Table:
        """One row of the data, by its id: a line of `values` for each output."""
        row_id = row_id.item() if isinstance(row_id, np.number) else row_id
        if pa.types.is_string(self.sample.schema.types[0]):
            row_id = id_text(row_id)
        try:
            wanted = pa.scalar(row_id).cast(self.sample.schema.types[0])
            found = self.sample.filter(pc.equal(self.sample.column(0), wanted))
            found = found if len(found) else self.run.row(SHAP_VALUES.name, wanted.as_py())
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError, pa.ArrowTypeError, OverflowError):
            found = self.sample.slice(0, 0)
        if not len(found):
            ids = pc.unique(self.sample.column(0)).to_pylist()
            raise OptionError(
                f"No row has {self.info.id_col} {row_id!r}{_near_ids(row_id, ids)}. Ids look like "
                f"{ids[0]!r}."
            )
        return found.take(
            pc.sort_indices(pc.index_in(found["output"], pa.array(self.info.outputs)))
        )

    def to_shap(self) -> shap.Explanation:
        """Return the sample (all rows, up to 10,000) for shap's own plots.

        Its shape is (rows, features[, outputs]), and its `instance_names` are the row ids as text.
        """
        return as_explanation(self.sample, self.info.outputs)


def _near_ids(wanted: Any, ids: list[Any]) -> str:
    if isinstance(wanted, int | float) and isinstance(ids[0], int | float):
        nearest = heapq.nsmallest(3, ids, key=lambda known: abs(known - wanted))
        return f" (did you mean {listing(nearest)}?)"
    return near_matches(str(wanted), map(str, ids))
