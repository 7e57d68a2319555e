"""What a run pays for its passes over the data: many files, many columns, and the shuffle."""

from functools import partial
from pathlib import Path

import numpy as np
from sklearn.linear_model import Ridge
from sklearn.svm import SVR

from benchmarks.floors import compare_explain
from benchmarks.measure import ONCE, Multiple
from benchmarks.on_spark import our_explain, our_permutation, our_shap
from benchmarks.workloads import boosted, generated, many_classes

_FLAT = 1.25  # the most that the time per feature may grow by and still count as flat


def small_files(bench, effort):
    """Time what many files add to `explain`, beside what they add to one plain scan."""
    rows = generated(effort.rows(200_000), 10)
    X, n_files = rows.iloc[:, :-2], len(rows) // 100
    model = boosted(4, 50).fit(X[:10_000], rows["label"][:10_000])
    one, many = bench.save(rows), bench.folder / "files"
    many.mkdir()
    for number, positions in enumerate(np.array_split(np.arange(len(rows)), n_files)):
        bench.save(rows.iloc[positions], f"files/{number}")

    def scan(path):
        bench.read(path).write.format("noop").mode("overwrite").save()

    def added(work):
        return effort.time(partial(work, many)).minus(effort.time(partial(work, one)))

    compare_explain(our_explain(bench, model, many), model, X)
    scan(many)
    work = f"what {n_files:,} files add to `explain`, beside what they add to one scan"
    return Multiple(work, added(partial(our_explain, bench, model)), added(scan), 3)


def time_per_feature(bench, effort):
    """Time `explain` per feature on a very wide table, beside the same on a narrower one."""

    def per_feature(n_features):
        rows = generated(effort.rows(20_000), n_features)
        few = rows[: len(rows) // 4]
        model = Ridge().fit(few.iloc[:, :-2], few["label"])
        compare_explain(our_explain(bench, model, bench.save(few)), model, few.iloc[:, :-2])
        return effort.time(partial(our_explain, bench, model, bench.save(rows))).per(n_features)

    narrow, wide = per_feature(300), per_feature(2_000)
    return Multiple("`explain` per feature at 2,000 features, beside 300", wide, narrow, _FLAT)


def many_outputs(bench, effort):
    """Time SHAP for a model of very many features and several classes."""
    model, rows = many_classes(n_features=effort.rows(5_000))
    timing = ONCE.time(partial(our_shap, bench, model, bench.save(rows)))
    shape = (
        f"{model.n_features_in_:,} features x {len(model.classes_)} classes x {len(rows):,} rows"
    )
    return {"shape": shape, "timing": timing}


def _shuffled_bytes(spark):
    """Return the bytes that the session's tasks have written to shuffles so far."""
    context = spark.sparkContext._jsc.sc()
    context.listenerBus().waitUntilEmpty()
    return context.statusStore().executorSummary("driver").totalShuffleWrite()


def slow_model(bench, effort):
    """Count the bytes that permutation importance shuffles for a model without a fast path."""
    rows = generated(effort.rows(400_000), 10)
    model = SVR().fit(rows.iloc[:100, :-2], rows["label"][:100])
    path, before = bench.save(rows), _shuffled_bytes(bench.spark)
    timing = ONCE.time(partial(our_permutation, bench, model, path, n_repeats=3))
    return {
        "n_rows": len(rows),
        "timing": timing,
        "shuffled_bytes": _shuffled_bytes(bench.spark) - before,
        "file_bytes": Path(path).stat().st_size,
        "most": 2,
    }


def run(bench, effort):
    for part in (small_files, time_per_feature, slow_model, many_outputs):
        yield part(bench, effort)
