"""Time and peak memory as rows, width and executors grow. Each run is a process of its own."""

import json
import os
import subprocess
import sys
import time
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

import joblib
import psutil
import pyspark
from sklearn.neural_network import MLPRegressor

from benchmarks.measure import Timing
from benchmarks.workloads import boosted, generated, many_classes

_PROGRAM = """
import json, sys, time
import spark_featimp as sfi
from spark_featimp.spark.session import get_session
model, options = sfi.load_model(sys.argv[1]), json.loads(sys.argv[3])
rows = get_session().read.parquet(sys.argv[2])
if options.pop("warm_up", False):
    sfi.explain(model, rows.limit(200), "label", id_col="key", **options)
start = time.perf_counter()
sfi.explain(model, rows, "label", id_col="key", **options)
print(time.perf_counter() - start)
"""


def _kind(process):
    if process.name() == "java":
        return "JVM"
    return "worker" if "pyspark.daemon" in process.cmdline() else "other"


def watched(bench, work, model, path, submit="", **options):
    """The seconds that `explain` takes, and the peak resident memory of each kind of process."""
    joblib.dump(model, saved := bench.folder / "model.joblib")
    line = [
        sys.executable,
        "-c",
        _PROGRAM,
        saved,
        path,
        json.dumps({"output": bench.output(), **options}),
    ]
    environment = os.environ | {
        "PYSPARK_PYTHON": sys.executable,
        "PYSPARK_SUBMIT_ARGS": f"{submit} pyspark-shell",
        "SPARK_HOME": str(Path(pyspark.__file__).parent),  # local-cluster starts executors from it
        "SPARK_SCALA_VERSION": "2.13",
    }
    child, peaks = psutil.Popen(line, stdout=subprocess.PIPE, env=environment), defaultdict(int)
    while child.poll() is None:
        with suppress(psutil.Error):
            for process in [child, *child.children(recursive=True)]:
                kind = "driver" if process is child else _kind(process)
                peaks[kind] = max(peaks[kind], process.memory_info().rss // 1_000_000)
        time.sleep(0.25)
    if child.returncode:
        raise RuntimeError(f"{work} failed")
    return {"work": work, "timing": Timing.of([float(child.stdout.read().split()[-1])]), **peaks}


def run(bench, effort):
    train = generated(10_000, 10)
    model = boosted(4, 50).fit(train.iloc[:, :10], train["label"])
    n_rows, folder = effort.rows(1_000_000), bench.folder / "parts"
    folder.mkdir()
    for part in range(10):
        rows = generated(n_rows, 10, seed=part)
        bench.save(rows.assign(key=rows["key"] + part * n_rows), f"parts/{part}")
        if part in (0, 9):
            yield watched(bench, f"explain, {(part + 1) * n_rows:,} rows", model, folder)

    model, wide = many_classes()
    methods = {
        "permutation": {"n_repeats": 2},
        "dependence": {"grid_resolution": 5, "ice_rows": 10},
        "shap": {},
    }
    yield watched(
        bench,
        f"5,000 features, 10 classes, {len(wide):,} rows",
        model,
        bench.save(wide),
        methods=methods,
    )

    rows = generated(effort.rows(10_000), 500)
    model = boosted(4, 50).fit(rows.iloc[:2_000, :-2], rows["label"][:2_000])
    methods = {"dependence": {"grid_resolution": 100, "ice_rows": "all"}}
    work = f"ICE of 500 features x 100 points, all {len(rows):,} rows"
    yield watched(bench, work, model, bench.save(rows), methods=methods)
    yield from executors(bench, effort)


def executors(bench, effort):
    """Few rows and much computing: on two cores, one executor's JVM would have a core to itself."""
    rows = generated(effort.rows(6_000), 20)
    network = MLPRegressor(hidden_layer_sizes=(128, 64), max_iter=20, random_state=0)
    model = network.fit(rows.iloc[:, :-2], rows["label"])
    for n_executors in (1, 2):
        submit = f"--master local-cluster[{n_executors},1,1024]"
        submit += f" --conf spark.default.parallelism={n_executors}"
        work = f"SHAP of a network, {len(rows):,} rows, {n_executors} executor(s)"
        yield watched(bench, work, model, bench.save(rows), submit, methods=["shap"], warm_up=True)
