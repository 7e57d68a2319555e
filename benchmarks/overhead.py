"""What a small job costs beside the floor: on a running Spark, and as a whole process."""

import os
import subprocess
import sys

import joblib
from sklearn.linear_model import Ridge

from benchmarks import on_spark
from benchmarks.measure import ONCE, Effort, Multiple

_FLOOR_PROGRAM = """
import sys
from spark_featimp.spark.session import get_session
rows = get_session().read.parquet(sys.argv[1])
rows.mapInPandas(lambda batches: batches, rows.schema).write.parquet(sys.argv[2])
"""


def run(bench, effort, workload):
    rows = workload.rows(1_000).fillna(0)
    path, often = bench.save(rows), Effort(runs=2 * effort.runs + 1)
    models = {"boosted": workload.boosted, "linear": Ridge().fit(rows.iloc[:, :-2], rows["label"])}

    def floor():
        bench.floor(path)

    methods = {
        "permutation": on_spark.our_permutation,
        "PDP": on_spark.our_pdp,
        "SHAP": on_spark.our_shap,
    }
    for kind, model in models.items():
        for name, method in methods.items():

            def work(method=method, model=model):
                method(bench, model, path)

            timings = often.time(work, work), often.time(floor, floor)
            yield Multiple(f"{name}, {kind}, running Spark", *timings, 4)

    joblib.dump(workload.boosted, saved := bench.folder / "model.joblib")

    def process(*arguments, **environment):
        subprocess.run(
            [sys.executable, *arguments],
            check=True,
            capture_output=True,
            env=os.environ | environment,
        )

    def ours(cache):
        flags = [
            f"--model={saved}",
            f"--data={path}",
            "--label-col=label",
            f"--output={bench.output()}",
        ]
        process("-m", "spark_featimp", "run", *flags, NUMBA_CACHE_DIR=str(bench.folder / cache))

    cold = ONCE.time(lambda: ours("compiled"))
    warm = effort.time(lambda: ours("compiled"))
    whole_floor = effort.time(lambda: process("-c", _FLOOR_PROGRAM, path, bench.output()))
    yield Multiple("all four methods and the report, whole process", warm, whole_floor, 2)
    yield Multiple("what the first compilation adds to that", cold.minus(warm), whole_floor, 2)
