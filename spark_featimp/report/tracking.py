"""Attaching a run's small tables and report to an MLflow run."""

from __future__ import annotations

import tempfile
from contextlib import nullcontext
from pathlib import Path

import pyarrow.parquet as pq

from spark_featimp import tables
from spark_featimp.errors import SetupError
from spark_featimp.report.page import FILE_NAME, write_report
from spark_featimp.results.runs import RUN_TABLE, Run, new_run_id


def log_run(run: Run, *, rows: bool) -> str:
    """Under `spark_featimp/<run id>/`, so that several results can share one MLflow run."""
    try:
        import mlflow
        from mlflow.exceptions import MlflowException
    except ImportError:
        raise SetupError("MLflow is not installed. Run: pip install mlflow-skinny") from None

    with tempfile.TemporaryDirectory() as folder:
        small = {name: run.table(name) for name in tables.SUMMARIES}
        for name, table in (small | {RUN_TABLE: run.record.to_table()}).items():
            if table is not None:
                pq.write_table(table, Path(folder, f"{name}.parquet"))
        write_report(run, Path(folder, FILE_NAME), rows=rows)
        try:
            active = mlflow.active_run()
            with nullcontext(active) if active else mlflow.start_run() as tracked:
                mlflow.log_artifacts(folder, f"spark_featimp/{run.record.run_id or new_run_id()}")
                return str(tracked.info.run_id)
        except (MlflowException, OSError) as error:
            raise SetupError(
                f"MLflow did not take the files: {error} Check MLFLOW_TRACKING_URI, and the "
                "experiment."
            ) from None
