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
    """Gives every result a small pandas table, and the means to write, report and log it.

    Showing a result whose work is still to come starts no Spark job.

    Attributes
    ----------
    table : pandas.DataFrame
        The method's summary. docs/outputs.md describes its columns.
    info : RunRecord
        The run's model, options and versions. Its `caveats` name the options that a method could
        not honour, and its `sampling` lists every sample and approximation.
    made : MethodRecord
        How one method's numbers were made: `path`, `n_rows`, `scale`, `sampling` and
        `not_honoured`. An `Explanation` has one for each method, in `info.methods`.
    path : str or None
        The run's folder, once it is written.

    Examples
    --------
    >>> import spark_featimp as sfi
    >>> from sklearn.datasets import load_diabetes
    >>> from sklearn.tree import DecisionTreeRegressor
    >>> X, y = load_diabetes(return_X_y=True, as_frame=True)
    >>> model = DecisionTreeRegressor(max_depth=2, random_state=0).fit(X, y)
    >>> result = sfi.impurity_importance(model)
    >>> result.info.model, result.path
    ('DecisionTreeRegressor', None)
    >>> result.write("runs") == result.path
    True
    """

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
        """Write the run's tables as Parquet, to a new folder under `output`.

        Parameters
        ----------
        output : str or path
            A folder or URI. On a cluster, the executors must reach it to write per-row tables.

        Returns
        -------
        str
            The new folder.
        """
        return self.run.write(output).uri

    def report(self, path: PathLike | None = None, *, rows: bool = False) -> str:
        """Write the run's report, which is one HTML file that works offline.

        By default it holds no id and no row: dots are pooled, and rare categories and segments are
        left out.

        Parameters
        ----------
        path : str or path, optional
            A file, folder or URI. By default, `report.html` in the run's folder, so a result that
            was not written needs a path.
        rows : bool, default=False
            Whether to include whole sampled rows, their ids and their ICE curves.

        Returns
        -------
        str
            The path of the file.
        """
        from spark_featimp.report.page import write_report

        return write_report(self.run, path, rows=rows)

    def log_to_mlflow(self, *, rows: bool = False, experiment: str | None = None) -> str:
        """Attach the small tables and the report to the active MLflow run, or to a new one.

        Parameters
        ----------
        rows : bool, default=False
            Whether to include whole sampled rows, their ids and their ICE curves.
        experiment : str, optional
            The name of an experiment in which to make a new run.

        Returns
        -------
        str
            The id of the MLflow run.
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
    """Holds impurity, permutation or drop-column importance.

    Attributes
    ----------
    table : pandas.DataFrame
        A row for each metric, feature and segment, most important first, with `mean`, `std`,
        `share`, `rank` and, for a drop in score, `ci_low` and `ci_high`.
    repeats : pandas.DataFrame
        The `baseline_score`, `score` and `importance` of each repeat.
    plot : ImportancePlots
        Bars, repeats and segments.

    Examples
    --------
    >>> import spark_featimp as sfi
    >>> from sklearn.datasets import load_diabetes
    >>> from sklearn.linear_model import Ridge
    >>> X, y = load_diabetes(return_X_y=True, as_frame=True)
    >>> model = Ridge(alpha=0.1).fit(X, y)
    >>> result = sfi.permutation_importance(model, X, y, features=["bmi"], n_repeats=2)
    >>> result.repeats[["repeat", "baseline_score", "score", "importance"]].round(2)
       repeat  baseline_score  score  importance
    0       0            0.51   0.30        0.21
    1       1            0.51   0.31        0.20
    """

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
    """Holds partial dependence and ICE curves.

    Attributes
    ----------
    table : pandas.DataFrame
        A row for each feature, output, grid point and segment, with the `mean` and `variance` of
        the predictions. If only pairs were asked for, it is `table_2d`.
    table_2d : pandas.DataFrame
        A row for each pair, output, point of the pair's grid and segment.
    ice : pyspark.sql.DataFrame
        A row for each kept row, feature and output, with an array of `predictions` in grid order.
    plot : DependencePlots
        Curves, segments, heatmaps and surfaces.

    Examples
    --------
    >>> import pandas as pd
    >>> import spark_featimp as sfi
    >>> plots = pd.DataFrame({"width": [1.0, 1, 3, 3], "depth": [2.0, 4, 2, 4]})
    >>> def area(rows):
    ...     return rows["width"] * rows["depth"]
    >>> result = sfi.partial_dependence(area, plots, "width", feature_cols=list(plots))
    >>> result.ice.orderBy("row_id").first()["predictions"]
    [2.0, 6.0]
    """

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
    """Holds accumulated local effects.

    Attributes
    ----------
    table : pandas.DataFrame
        A row for each feature, output, grid point and segment, with the `effect`, and with the
        `n_rows` of the interval that ends at the point.
    plot : AlePlots
        The curves.

    Examples
    --------
    >>> import pandas as pd
    >>> import spark_featimp as sfi
    >>> plots = pd.DataFrame({"width": [1.0, 1, 3, 3], "depth": [2.0, 4, 2, 4]})
    >>> def area(rows):
    ...     return rows["width"] * rows["depth"]
    >>> result = sfi.accumulated_local_effects(area, plots, "width", feature_cols=list(plots))
    >>> result.plot.curves().get_xlabel()
    'width'
    """

    table_name = "ale"

    @property
    def plot(self) -> AlePlots:
        from spark_featimp.plots.dependence import AlePlots

        return AlePlots(self.run, self.method)


class InteractionStrengthResult(Result):
    """Holds Friedman's H for pairs of features.

    Attributes
    ----------
    table : pandas.DataFrame
        A row for each pair, output and segment. `h` is relative to the pair's own effect, and
        `strength` is in the prediction's units.
    plot : InteractionStrengthPlots
        The ranked pairs.

    Examples
    --------
    >>> import pandas as pd
    >>> import spark_featimp as sfi
    >>> plots = pd.DataFrame({"width": [1.0, 1, 3, 3], "depth": [2.0, 4, 2, 4]})
    >>> def fence(rows):
    ...     return 2 * rows["width"] + 2 * rows["depth"]
    >>> result = sfi.interaction_strength(fence, plots, feature_cols=list(plots))
    >>> result.table["h"].round(2).tolist()
    [0.0]
    """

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
    """Holds SHAP interaction values.

    Attributes
    ----------
    table : pandas.DataFrame
        A row for each pair, output and segment, with `mean_abs`, `mean` and `rank`.
    values : pyspark.sql.DataFrame
        A row for each row, output and feature. Its struct `interactions` has a field per feature.
    background : BackgroundRecord or None
        The background's `origin`, `n_rows` and `digest`. Path-dependent values have none.
    background_rows : pyarrow.Table of shape (n_background_rows, n_features)
        The background itself.
    plot : ShapInteractionPlots
        The ranked pairs.

    Examples
    --------
    >>> import pandas as pd
    >>> import spark_featimp as sfi
    >>> plots = pd.DataFrame({"width": [1.0, 1, 3, 3], "depth": [2.0, 4, 2, 4]})
    >>> def area(rows):
    ...     return rows["width"] * rows["depth"]
    >>> result = sfi.shap_interactions(area, plots, background=plots, feature_cols=list(plots))
    >>> line = result.values.where("row_id = 0 AND feature = 'width'").first()
    >>> round(line["interactions"]["width"], 2), round(line["interactions"]["depth"], 2)
    (-3.0, 0.5)
    """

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
    """Holds the SHAP values of every row.

    Attributes
    ----------
    table : pandas.DataFrame
        Each feature's mean absolute value, for each output and segment.
    values : pyspark.sql.DataFrame
        A row for each row and output, with `base_value`, `prediction`, and the structs `shap` and
        `value`, which have a field per feature.
    sample : pyarrow.Table
        A seeded sample of `values`, of up to 10,000 rows of the data.
    scale : str
        What the values add up to, such as "prediction", "log_odds" or "probability".
    background : BackgroundRecord or None
        The background's `origin`, `n_rows` and `digest`. Path-dependent values have none.
    background_rows : pyarrow.Table of shape (n_background_rows, n_features)
        The background itself.
    plot : ShapPlots
        Plots of all rows, and of single ones.

    Examples
    --------
    >>> import spark_featimp as sfi
    >>> from sklearn.datasets import load_diabetes
    >>> from sklearn.linear_model import Ridge
    >>> X, y = load_diabetes(return_X_y=True, as_frame=True)
    >>> model = Ridge(alpha=0.1).fit(X, y)
    >>> result = sfi.shap_values(model, X, background=X)
    >>> reasons = result.top_reasons(2).where("row_id = 0").orderBy("rank").toPandas()
    >>> reasons[["rank", "feature", "shap"]].round(1)
       rank feature  shap
    0     1     bmi  30.2
    1     2     sex -10.5
    >>> result.to_shap().shape
    (442, 10)
    """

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
        """Return the values with a row for each row, output and feature.

        Returns
        -------
        pyspark.sql.DataFrame
            The row id, `output`, `base_value`, `prediction`, `feature` and `shap`, with the
            feature's value in `value` if it is a number, and otherwise in `category`.
        """
        from spark_featimp.spark import shap_views

        return shap_views.long(self.values)

    def top_reasons(self, k: int = 3) -> DataFrame:
        """Return each row's `k` contributions of largest size, with their feature values.

        It is refused if the background was drawn from the explained rows, since a row's reasons
        would then depend on which other rows happened to be explained with it.

        Parameters
        ----------
        k : int, default=3
            How many features to give for each row and output.

        Returns
        -------
        pyspark.sql.DataFrame
            The columns of `long`, and `rank`.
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
        """Return the values of one row of the data, whether or not it is in the sample.

        Parameters
        ----------
        row_id : scalar or tuple
            The row's value in `id_col`, or its label in a pandas frame's index.

        Returns
        -------
        pyarrow.Table
            The columns of `values`, with a row for each output.
        """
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

        Returns
        -------
        shap.Explanation of shape (n_rows, n_features) or (n_rows, n_features, n_outputs)
            Its `instance_names` are the row ids as text.
        """
        return as_explanation(self.sample, self.info.outputs)


def _near_ids(wanted: Any, ids: list[Any]) -> str:
    if isinstance(wanted, int | float) and isinstance(ids[0], int | float):
        nearest = heapq.nsmallest(3, ids, key=lambda known: abs(known - wanted))
        return f" (did you mean {listing(nearest)}?)"
    return near_matches(str(wanted), map(str, ids))
