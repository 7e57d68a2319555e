"""What a method is to the code that checks, plans, runs and shows it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal, Protocol

from spark_featimp.data.dataset import Dataset
from spark_featimp.data.roles import Roles
from spark_featimp.methods.blocks import Aggregation, Results
from spark_featimp.methods.context import PlanContext
from spark_featimp.methods.engine import Engine
from spark_featimp.models.predictor import Predictor
from spark_featimp.options import Options, RowOptions, RunOptions, as_list, sample_size
from spark_featimp.tables import MethodRecord, RowTable, Summary, Tables


@dataclass(frozen=True)
class Needs:
    """Says what a method must know about all rows before it can be planned."""

    features: Mapping[str, int] = field(default_factory=dict)
    """The features to profile, each with the most distinct values to keep count of."""
    columns: Sequence[str] = ()
    """Other columns to profile, such as the labels."""
    sample_rows: int = 0
    """The size of a seeded sample."""


class Passes(Protocol):
    """Runs aggregations for a method that makes its own passes."""

    def run(
        self,
        aggregation: Aggregation,
        title: str,
        *,
        dataset: Dataset | None = None,
        predictor: Predictor | None = None,
    ) -> Results:
        """Make one pass: by default, over the run's own rows and with its own model."""


class Method:
    """One way to explain a model.

    The class declares the method, and its class methods check a request for it. An instance is the
    method planned for one run. docs/architecture.md shows how to add one.
    """

    name: ClassVar[str]
    aliases: ClassVar[tuple[str, ...]] = ()
    """Other names that `methods` accepts."""
    label: ClassVar[str]
    """Its name in plots."""
    reading: ClassVar[str] = ""
    """How to read its chart, for the report."""
    options: ClassVar[type[Options]] = Options
    shared: ClassVar[frozenset[str]] = frozenset()
    """Which of `by`, `offset_col` and `query_col` it honours. It honours the run's other options,
    such as `weight_col`, by having them among its own."""
    summaries: ClassVar[tuple[Summary, ...]] = ()
    row_table: RowTable | None = None
    ranks_by: ClassVar[Literal["score", "use"] | None] = None
    """For a method that writes `importance`: whether that measures score, or the model's use."""

    record: MethodRecord
    cost: str | None = None
    """How long `compute` takes, in words, if it does work that no pass's estimate covers."""
    calls_model: bool = False
    """Whether one of its aggregations does, so that the model's size is checked before the work."""

    def __init__(self, options: Any, context: PlanContext) -> None:
        raise NotImplementedError

    @classmethod
    def honours(cls, option: str) -> bool:
        """Tell whether one of the run's shared options has its meaning for this method."""
        return option in cls.shared or option in cls.options.__struct_fields__

    @classmethod
    def roles(cls, options: Any, run: RunOptions) -> Roles:
        """Return the columns that it uses besides the features."""
        return Roles(
            labels=tuple(as_list(run.label_col)),
            id=run.id_col,
            segment=run.by if cls.honours("by") else None,
            query=run.query_col if cls.honours("query_col") else None,
            weight=options.weight_col if cls.honours("weight_col") else None,
            offset=run.offset_col if cls.honours("offset_col") else None,
        )

    @classmethod
    def check_options(cls, options: Any, roles: Roles) -> None:
        """Make the checks that need neither model nor data."""

    @classmethod
    def fitted_model(cls, given: Any, options: Any, run: RunOptions, engine: Engine) -> Any:
        """Return the model to explain. Only a method that refits can start from an unfitted one."""
        return given

    @classmethod
    def is_default(cls, options: Any, context: PlanContext) -> bool:
        """Tell whether `explain` runs it when the user names no methods."""
        return False

    @classmethod
    def check_model(cls, options: Any, context: PlanContext) -> None:
        """Make the checks that need the model, before the data is profiled."""

    @classmethod
    def needs(cls, options: Any, context: PlanContext) -> Needs:
        """Say what the profile of the data must hold."""
        return Needs()

    @classmethod
    def plan(cls, options: Any, context: PlanContext) -> list[Method]:
        """Plan the work. Each part gets its own name in the run's record."""
        return [cls(options, context)]

    @classmethod
    def unit(cls, metric: str, output_unit: str) -> str:
        """Say what its importance is measured in, given the words for its metric and output."""
        return metric

    def compute(self, passes: Passes) -> Tables:
        """Return its small tables, from as many passes as it needs, or from none."""
        raise NotImplementedError

    def identity(self) -> Any:
        """Return a digest of any input that the options do not show, for a resumed run."""
        return None


class OnePassMethod(Method, Aggregation):
    """A method that is one aggregation. All such methods of a run share a pass over the rows."""

    shared = frozenset({"by", "offset_col"})
    column_roles: Roles
    n_rows: int
    """Fewer than the data has, if it runs on a sample."""

    def _plan_rows(self, options: RowOptions, context: PlanContext) -> list[str]:
        """Settle which rows it runs on, and return a line for the record if they are a sample."""
        self.n_rows = sample_size(options.max_samples, context.n_rows)
        self.column_roles, self._segments = context.roles, context.segments
        note = f"computed on a seeded sample of {self.n_rows:,} rows (max_samples)"
        return [note] if self.n_rows < context.n_rows else []

    def _segments_in(self, results: Results) -> list[str | None]:
        """Return the segments that the keys of `results` start with. A sample may lack some."""
        found = {key[0] for key in results}
        return [segment for segment in self._segments if segment in found]

    def tables(self, results: Results) -> Tables:
        """Turn the finished results into its small tables."""
        raise NotImplementedError
