"""Attaches a run's small tables and report to an MLflow run."""

from __future__ import annotations

import tempfile
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any

import pyarrow.parquet as pq

from spark_featimp.errors import SetupError
from spark_featimp.report.page import write_report
from spark_featimp.report.privacy import AnonymousRun
from spark_featimp.runs import REPORT_FILE, RUN_TABLE, Run, new_run_id, summary_schemas


def log_run(run: Run, *, rows: bool, experiment: str | None) -> str:
    """Log a run's small tables and report to MLflow, and return the MLflow run's id.

    They go under `spark_featimp/<run id>/`, so that several results can share one MLflow run.
    """
    try:
        import mlflow
        from mlflow.exceptions import MlflowException
    except ImportError:
        raise SetupError("MLflow is not installed. Run: pip install mlflow-skinny") from None

    with tempfile.TemporaryDirectory() as folder:
        shown = run if rows else AnonymousRun(run)
        small = {name: shown.table(name) for name in summary_schemas()}
        for name, table in (small | {RUN_TABLE: shown.record.to_table()}).items():
            if table is not None:
                pq.write_table(table, Path(folder, f"{name}.parquet"))
        write_report(run, Path(folder, REPORT_FILE), rows=rows)
        try:
            with _tracked_run(experiment) as tracked:
                mlflow.log_artifacts(folder, f"spark_featimp/{run.record.run_id or new_run_id()}")
                return str(tracked.info.run_id)
        except (MlflowException, OSError) as error:
            raise SetupError(
                f"MLflow did not take the files: {error} Check MLFLOW_TRACKING_URI, and name "
                "an experiment (--mlflow-experiment on the command line)."
            ) from None


def _tracked_run(experiment: str | None) -> AbstractContextManager[Any]:
    import mlflow

    active = mlflow.active_run()
    if experiment is None:
        return nullcontext(active) if active else mlflow.start_run()
    # `set_experiment` would redirect the caller's own later runs.
    found = mlflow.get_experiment_by_name(experiment)
    number = found.experiment_id if found else mlflow.create_experiment(experiment)
    return mlflow.start_run(experiment_id=number, nested=active is not None)
