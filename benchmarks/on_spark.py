"""The public API on `local[2]`, from Parquet to Parquet, against peers on the same two cores."""

from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from xgboost import XGBRegressor

import spark_featimp as sfi
from benchmarks.measure import SCIKIT_LEARN_ROWS, Comparison, require_equal
from benchmarks.one_core import shap_peers
from benchmarks.recipes import (
    first_shuffle,
    scikit_learn_pdp,
    scikit_learn_permutation,
    scoring_for,
)
from benchmarks.workloads import generated, spark_forest
from examples import flights

_LEAST_WARM_UP_ROWS = 12_500  # the driver writes SHAP values of up to 10,000 rows without Spark


def stored_shap(run, n_rows):
    """Read the SHAP values of the first rows from a run's folder, as (rows, features)."""
    table = pq.read_table(Path(run) / "shap_values", filters=[("key", "<", n_rows)])
    return table.sort_by("key").select(["shap"]).flatten().to_pandas().to_numpy()


def our_shap(bench, model, path, **options):
    return sfi.shap_values(model, bench.read(path), id_col="key", **options).write(bench.output())


def our_permutation(bench, model, path, **options):
    options = {"scoring": scoring_for(model), "n_repeats": 10, "id_col": "key"} | options
    result = sfi.permutation_importance(model, bench.read(path), "label", **options)
    result.write(bench.output())
    return result.table.set_index("feature")["mean"]


def our_pdp(bench, model, path, **options):
    options = {"grid": "uniform", "id_col": "key"} | options
    result = sfi.partial_dependence(model, bench.read(path), **options)
    result.write(bench.output())
    return result.table


def our_explain(bench, model, path):
    """Run the default methods, and return the run's folder."""
    output = Path(bench.output())
    sfi.explain(model, bench.read(path), "label", id_col="key", output=output)
    return next(output.iterdir())


def warm_up_rows(rows):
    """Return enough of the rows to warm up the code that all of them will run."""
    return rows[: max(len(rows) // 4, _LEAST_WARM_UP_ROWS)]


def tree_shap(bench, effort, workload):
    model, features, rows = workload.boosted, list(workload.X), workload.rows(effort.rows(500_000))
    path, few = bench.save(rows), bench.save(rows[:200], "few")
    run = our_shap(bench, model, bench.save(warm_up_rows(rows), "warm"))
    values, peers = stored_shap(run, 200), shap_peers(model)
    for peer in peers.values():
        theirs = pd.read_parquet(bench.shap_in_udf(few, peer, features))
        require_equal(values, theirs.sort_values("key").filter(like="shap"))

    timing = effort.time(lambda: our_shap(bench, model, path))
    result = Comparison("tree SHAP, boosted, Parquet to Parquet", len(rows), timing, 8, 12)
    samples = 200, effort.rows(6_000)
    paths = {n_rows: bench.save(rows[:n_rows], str(n_rows)) for n_rows in samples}

    def in_udf(peer, n_rows):
        bench.shap_in_udf(paths.get(n_rows, path), peer, features)

    for name, peer in peers.items():
        own_samples = None if name == "woodelf" else samples
        timing = effort.time_peer(partial(in_udf, peer), len(rows), own_samples)
        result.beside(f"{name} in mapInPandas", timing)
    return result


def against_scikit_learn(bench, effort, work, model, rows, bars, *, with_pdp=False, id_col="key"):
    """Compare permutation importance, and perhaps PDP, with scikit-learn's.

    A model that was fitted on an array gets one, which scikit-learn is faster on.
    """
    samples = effort.scikit_learn_samples
    X, y = rows[: samples[1]].drop(columns=["label", "key"]), rows["label"][: samples[1]]
    features, is_named = list(X), hasattr(model, "feature_names_in_")
    X, options = (X, {}) if is_named else (X.to_numpy(), {"feature_cols": features})
    small = bench.save(rows[:1_000], "small")
    rows = rows if id_col else rows.drop(columns="key")
    path, warm = bench.save(rows), bench.save(warm_up_rows(rows), "warm")

    def compare(name, method, theirs):
        peer = effort.time_peer(theirs, len(rows), samples)
        ours = partial(method, bench, model, id_col=id_col, **options)
        timing = effort.time(partial(ours, path), partial(ours, warm))
        return Comparison(f"{name}, {work}", len(rows), timing, *bars).beside("scikit-learn", peer)

    expected = scikit_learn_permutation(model, X[:1_000], y[:1_000])
    require_equal(our_permutation(bench, model, small, **options)[features], expected)
    if id_col is None:  # the rows are then in another order, so the shuffles differ too
        ours = our_permutation(bench, model, small, id_col=None, **options)
        require_equal(ours[features], expected, share=0.1)
    yield compare(
        "permutation", our_permutation, lambda n: scikit_learn_permutation(model, X[:n], y[:n])
    )
    if with_pdp:
        curves = our_pdp(bench, model, small, **options).query("not is_missing")
        require_equal(curves["mean"], np.concatenate(scikit_learn_pdp(model, X[:1_000])))
        yield compare("PDP", our_pdp, lambda n: scikit_learn_pdp(model, X[:n]))


def targets(bench, effort, workload):
    compare, n_rows = partial(against_scikit_learn, bench, effort), effort.rows(1_000_000)
    yield tree_shap(bench, effort, workload)
    narrow, work = workload.narrow, "boosted, 9 features, no id_col"
    yield from compare(work, narrow.boosted, narrow.rows(n_rows), (12, 20), id_col=None)
    wide = generated(n_rows, workload.linear_features, seed=len(workload.X))
    linear = clone(workload.linear).fit(wide.iloc[:10_000, :-2].to_numpy(), wide["label"][:10_000])
    yield from compare("linear", linear, wide, (7, 15), with_pdp=True)


def slow_peers(bench, effort, workload):
    compare = partial(against_scikit_learn, bench, effort)
    million = workload.rows(effort.rows(1_000_000))
    yield from compare("boosted", workload.boosted, million, (10, 30))
    yield from compare("fully grown forest", workload.forest(10), million, (5, 10))
    few = million[: effort.rows(SCIKIT_LEARN_ROWS)].fillna(workload.X.mean())
    yield from compare("black box", workload.network(), few, (1, 2), with_pdp=True)


def one_hot(bench, effort):
    """The same trees behind an encoder and on columns that are encoded already."""
    data = flights.load().rename(columns={"flight_id": "key", flights.LABEL: "label"})
    data, inputs = data[: effort.rows(300_000)], [*flights.NUMERIC, "carrier", "origin"]
    encoder = make_column_transformer(
        (OneHotEncoder(sparse_output=False), inputs[-2:]), remainder="passthrough"
    ).set_output(transform="pandas")
    encoded = encoder.fit_transform(data[inputs])
    trees = XGBRegressor(n_estimators=100, max_depth=6).fit(
        encoded[:50_000], data["label"][:50_000]
    )
    pipeline = make_pipeline(encoder, trees)
    source, ready = bench.save(data), bench.save(encoded.join(data[["key", "label"]]), "ready")
    groups = {
        name: [
            c
            for c in encoded
            if c.partition("__")[2] == name or c.startswith(f"onehotencoder__{name}_")
        ]
        for name in inputs
    }
    ours = our_permutation(bench, pipeline, source)
    require_equal(ours, our_permutation(bench, trees, ready, features=groups)[ours.index], 1e-9)

    for name, method, options in [
        ("SHAP", our_shap, {}),
        ("permutation", our_permutation, {"features": groups}),
    ]:
        timing = effort.time(partial(method, bench, pipeline, source))
        result = Comparison(f"{name}, one-hot pipeline", len(data), timing, 0.5)
        timing = effort.time(partial(method, bench, trees, ready, **options))
        yield result.beside("the same trees on encoded columns", timing)


def spark_ml_forest(bench, effort):
    """Beside a loop that shuffles one column, transforms and evaluates."""
    rows, n_repeats = generated(effort.rows(100_000), 20), 5
    path, features = bench.save(rows), list(rows)[:20]
    model = spark_forest(20, n_trees=50, depth=8).fit(
        bench.read(bench.save(rows[:10_000], "train"))
    )
    # The loop gets its shuffled column for free, in a file, and the one that we use first.
    shuffled = bench.save(
        rows.assign(x0=rows["x0"].to_numpy()[first_shuffle(len(rows))]), "shuffled"
    )

    loop = partial(bench.evaluate_in_loop, model)
    ours = our_permutation(bench, model, path, n_repeats=1)["x0"]
    require_equal(ours, loop(path, 1) - loop(shuffled, 1), 1e-9)
    # A copy, so that reading the model is timed too: the first call's reading is kept.
    timing = effort.time(lambda: our_permutation(bench, model.copy(), path, n_repeats=n_repeats))
    result = Comparison("permutation, Spark ML forest", len(rows), timing, 10)
    n_steps = 1 + len(features) * n_repeats
    peer = effort.time_peer(partial(loop, shuffled), n_steps, (1, 11), "steps")
    yield result.beside("a loop over transform", peer)
