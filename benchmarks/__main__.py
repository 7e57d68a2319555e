"""python -m benchmarks [--quick] [--page-only] [SECTION ...]"""

import argparse
import os
import sys
import tempfile
import time
import traceback
import warnings
from functools import partial
from pathlib import Path

from benchmarks import (
    floors,
    on_spark,
    one_core,
    other_methods,
    overhead,
    page,
    passes,
    records,
    scale,
    width,
)
from benchmarks.measure import Effort
from benchmarks.recipes import CORES, Bench
from benchmarks.workloads import held_out, tuned_on
from spark_featimp.spark.session import get_session


def targets(workload, bench, effort):
    yield {"workload": workload().title}
    yield from one_core.targets(effort, workload())
    yield from on_spark.targets(bench, effort, workload())


def kernels(workload, _bench, effort):
    yield {"workload": workload().title}
    yield from one_core.kernels(effort, workload())


def slow_peers(workload, bench, effort):
    yield {"workload": workload().title}
    yield from on_spark.slow_peers(bench, effort, workload())


def others(bench, effort):
    once = Effort(1, effort.scale)
    for part in (on_spark.one_hot, on_spark.spark_ml_forest, other_methods.run):
        yield from part(bench, once)


SECTIONS = {
    "targets": partial(targets, tuned_on),
    "targets_held_out": partial(targets, held_out),
    "floors": partial(floors.run, floors.TUNED_ON),
    "floors_held_out": partial(floors.run, floors.HELD_OUT),
    "passes": passes.run,
    "kernels": partial(kernels, tuned_on),
    "kernels_held_out": partial(kernels, held_out),
    "slow_peers": partial(slow_peers, tuned_on),
    "slow_peers_held_out": partial(slow_peers, held_out),
    "others": others,
    "overhead": lambda bench, effort: overhead.run(bench, effort, tuned_on()),
    "width": width.run,
    "scale": scale.run,
}
QUICK_SECTIONS = ["targets"]


def measure(names, effort, results):
    """Measure sections into the folder `results`, and return the names of those that failed."""
    warnings.simplefilter("ignore")
    os.environ["PYSPARK_SUBMIT_ARGS"] = f"--master local[{CORES}] --driver-memory 4g pyspark-shell"
    failed = []
    for name in names:
        print(name, flush=True)
        start = time.perf_counter()
        with tempfile.TemporaryDirectory() as folder:
            try:
                rows = SECTIONS[name](Bench(get_session(), Path(folder)), effort)
                records.save_each(rows, results / f"{name}.json")
            except Exception:  # the other sections do not depend on this one
                traceback.print_exc()
                failed.append(name)
        print(f"  {name} took {(time.perf_counter() - start) / 60:.1f} minutes", flush=True)
    return failed


def main():
    parser = argparse.ArgumentParser(description="Time the product beside its peers.")
    parser.add_argument("sections", nargs="*", help=f"of {', '.join(SECTIONS)}; default: all")
    parser.add_argument(
        "--quick", action="store_true", help="single runs on fewer rows, written under out/"
    )
    parser.add_argument(
        "--page-only", action="store_true", help="write the pages from the saved results"
    )
    arguments = parser.parse_args()
    if unknown := set(arguments.sections) - set(SECTIONS):
        parser.error(f"no such section: {', '.join(sorted(unknown))}")
    effort = Effort(runs=1, scale=0.3) if arguments.quick else Effort()
    results = Path("out/bench-quick" if arguments.quick else "out/bench")
    results.mkdir(parents=True, exist_ok=True)
    names = arguments.sections or (QUICK_SECTIONS if arguments.quick else SECTIONS)
    failed = [] if arguments.page_only else measure(names, effort, results)
    print(f"Wrote {page.write(results, results if arguments.quick else Path('docs'), SECTIONS)}")
    if failed:
        sys.exit(f"These sections failed: {', '.join(failed)}")


if __name__ == "__main__":
    main()
