"""Data, models and jobs that every driver and worker of these tests can import."""

import os
import signal
import time
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import pyarrow.parquet as pq

import spark_featimp as sfi

FEATURES = ["a", "b", "c"]
N_ROWS = 10_500  # more than the driver's sample of SHAP values, so that Spark writes the table


def rows(n_rows=N_ROWS, seed=0):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(rng.normal(size=(n_rows, 3)).round(2), columns=FEATURES)
    frame["y"] = Formula().predict(frame) + rng.normal(size=n_rows).round(2)
    return frame.assign(id=np.arange(n_rows), group=np.where(frame["c"] > 0, "up", "down"))


def small_blocks():
    """Several blocks from few rows, so that the data stays in Spark and is shuffled."""
    return mock.patch("spark_featimp.data.dataset.MOST_BLOCK_ROWS", 4_000)


def session():
    from spark_featimp.spark.session import get_session

    return get_session()


def on_worker():
    from pyspark import TaskContext

    return TaskContext.get() is not None


class Formula:
    """A black box."""

    feature_names_in_ = np.array(FEATURES, object)

    def predict(self, frame):
        return (3 * frame["a"] + frame["a"] * frame["b"]).to_numpy()


class Saboteur(Formula):
    """Once `when` matches a file in `folder`, one first attempt does what `folder/fault` says."""

    def __init__(self, folder):
        self.folder = Path(folder)

    def arm(self, fault, when="fault"):
        (self.folder / "fault").write_text(f"{fault} {when}")

    @property
    def has_struck(self):
        return (self.folder / "struck").exists()

    @property
    def victim(self):
        """The stage and the partition of the task that was struck."""
        return tuple(map(int, (self.folder / "struck").read_text().split()))

    def predict(self, frame):
        from pyspark import TaskContext

        task = TaskContext.get()
        if task and task.attemptNumber() == 0 and (fault := self._take_fault()):
            (self.folder / "struck").write_text(f"{task.stageId()} {task.partitionId()}")
            getattr(self, fault)()
        return super().predict(frame)

    def _take_fault(self):
        try:
            fault, when = (self.folder / "fault").read_text().split()
            if any(self.folder.glob(when)):
                (self.folder / "fault").rename(self.folder / "struck")  # only one worker can
                return fault
        except FileNotFoundError:
            return None

    def fail(self):
        raise ValueError("injected")

    def hang(self):
        time.sleep(600)

    def kill_worker(self):
        os.kill(os.getpid(), signal.SIGKILL)

    def kill_executor(self):
        import psutil

        java = next(one for one in psutil.Process().parents() if one.name() == "java")
        assert any("ExecutorBackend" in word for word in java.cmdline())
        java.kill()
        self.kill_worker()


class Heavy(Formula):
    """Notes in a file each process that unpickles it, and each task that asks it."""

    def __init__(self, n_bytes, folder):
        self.ballast, self.folder = np.random.default_rng(0).bytes(n_bytes), Path(folder)

    def __setstate__(self, state):
        vars(self).update(state)
        self._note("unpacked", os.getpid())

    def predict(self, frame):
        from pyspark import TaskContext

        if on_worker():
            self._note("asked", TaskContext.get().taskAttemptId())
        return super().predict(frame) + 0 * self.ballast[-1]

    def _note(self, name, value):
        with (self.folder / name).open("a") as file:
            print(value, file=file)


def black_box_methods():
    return {
        "permutation": {"n_repeats": 2},
        "shap": {"background": rows(3, seed=1)},
    }


def explain(model, data, output, methods=None, *, partitions=2, id_col="id", **options):
    """A run on a pandas frame handed to Spark in some partitions. Returns the run's folder."""
    frame = session().createDataFrame(data).repartition(partitions)
    with small_blocks():
        methods = methods or black_box_methods()
        sfi.explain(model, frame, "y", methods=methods, output=output, id_col=id_col, **options)
    return max(Path(output).iterdir())


def stored_tables(run):
    """Every table of a run but its record, in one order and with structs spread into columns."""
    tables = {}
    for folder in Path(run).iterdir():
        if folder.is_dir() and folder.name != "run":
            table = pq.read_table(folder).flatten().to_pandas()
            keys = [name for name in table if name in ("id", "row_id")]
            keys += [
                name
                for name in ("output", "feature", "feature_x", "feature_y")
                if keys and name in table
            ]
            if folder.name == "background":  # a set of rows, which come in their source's order
                keys = list(table)
            tables[folder.name] = table.sort_values(keys, ignore_index=True) if keys else table
    return tables


def assert_same_tables(run, expected_run):
    found, expected = stored_tables(run), stored_tables(expected_run)
    assert found.keys() == expected.keys()
    for name, table in expected.items():
        pd.testing.assert_frame_equal(found[name], table, rtol=1e-9, atol=1e-11, obj=name)


def assert_only_published_files(table):
    """Require a table's folder to hold the workers' numbered files, its marker, and no other."""
    marker, *parts = sorted(file.name for file in Path(table).iterdir())
    assert marker == "_SUCCESS"
    assert parts == [f"part-{number:05}.parquet" for number in range(len(parts))]


def leftovers(folder):
    """Staging folders, Spark's unfinished output, and our drafts and probes."""
    patterns = ("_staging*", "_temporary", "*.tmp", "*.probe")
    return [path for pattern in patterns for path in Path(folder).rglob(pattern)]
