"""python -m benchmarks [--quick] [SECTION ...]"""

import argparse
import json
import os
import tempfile
import warnings
from dataclasses import asdict, is_dataclass
from functools import cache
from pathlib import Path

from benchmarks import on_spark, one_core, other_methods, overhead, page, scale, width, workloads
from benchmarks.measure import Effort
from benchmarks.recipes import CORES, Bench
from spark_featimp.spark.session import get_session

tuned_on, held_out = cache(workloads.tuned_on), cache(workloads.held_out)


def targets(bench, effort, workload):
    yield {"workload": workload.title}
    yield from one_core.run(effort, workload)
    yield from on_spark.run(bench, effort, workload)


def others(bench, effort):
    once = Effort(1, effort.scale)
    for part in (on_spark.one_hot, on_spark.spark_ml_forest, other_methods.run):
        yield from part(bench, once)


SECTIONS = {
    "targets": lambda bench, effort: targets(bench, effort, tuned_on()),
    "held_out": lambda bench, effort: targets(bench, effort, held_out()),
    "others": others,
    "overhead": lambda bench, effort: overhead.run(bench, effort, tuned_on()),
    "width": width.run,
    "scale": scale.run,
}
QUICK_SECTIONS = ["targets"]


def main():
    parser = argparse.ArgumentParser(description="Time the product beside its peers.")
    parser.add_argument("sections", nargs="*", help=f"of {', '.join(SECTIONS)}; default: all")
    parser.add_argument(
        "--quick", action="store_true", help="single runs on fewer rows, written under out/"
    )
    arguments = parser.parse_args()
    effort = Effort(runs=1, scale=0.3) if arguments.quick else Effort()
    results = Path("out/bench-quick" if arguments.quick else "out/bench")
    results.mkdir(parents=True, exist_ok=True)
    warnings.simplefilter("ignore")
    os.environ["PYSPARK_SUBMIT_ARGS"] = f"--master local[{CORES}] --driver-memory 4g pyspark-shell"
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(get_session(), Path(folder))
        for name in arguments.sections or (QUICK_SECTIONS if arguments.quick else SECTIONS):
            print(name, flush=True)
            rows = [
                asdict(row) if is_dataclass(row) else row for row in SECTIONS[name](bench, effort)
            ]
            (results / f"{name}.json").write_text(json.dumps(rows, indent=1))
    print(f"Wrote {page.write(results, results if arguments.quick else Path('docs'), SECTIONS)}")


main()
