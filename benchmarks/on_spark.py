"""The public API on `local[2]`, from Parquet to Parquet, against peers on the same two cores."""

from functools import partial

import numpy as np
import pandas as pd
from sklearn.compose import make_column_transformer
from sklearn.linear_model import Ridge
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


def our_shap(bench, model, path, **options):
    return sfi.shap_values(model, bench.read(path), id_col="key", **options).write(bench.output())


def our_permutation(bench, model, path, **options):
    options = {"scoring": scoring_for(model), "n_repeats": 10, "id_col": "key"} | options
    result = sfi.permutation_importance(model, bench.read(path), "label", **options)
    result.write(bench.output())
    return result.table.set_index("feature")["mean"]


def our_pdp(bench, model, path, **options):
    result = sfi.partial_dependence(
        model, bench.read(path), grid="uniform", id_col="key", **options
    )
    result.write(bench.output())
    return result.table


def tree_shap(bench, effort, workload):
    model, features, rows = workload.boosted, list(workload.X), workload.rows(effort.rows(500_000))
    path, small = bench.save(rows), bench.save(rows[:6_000], "small")
    values = sfi.load_results(our_shap(bench, model, small)).shap.to_shap().values
    peers = shap_peers(model)
    for peer in peers.values():
        theirs = pd.read_parquet(bench.shap_in_udf(bench.save(rows[:200], "few"), peer, features))
        require_equal(values[:200], theirs.sort_values("key").filter(like="shap"))

    seconds = effort.seconds(lambda: our_shap(bench, model, path), lambda: bench.floor(path))
    result = Comparison("tree SHAP, boosted, Parquet to Parquet", len(rows), seconds, 4, 10)
    paths = {len(rows): path, 6_000: small, 12_000: bench.save(rows[:12_000], "double")}

    def in_udf(peer, n_rows):
        bench.shap_in_udf(paths[n_rows], peer, features)

    for name, peer in peers.items():
        fewest = None if name == "woodelf" else 6_000
        timed = effort.peer_seconds(partial(in_udf, peer), len(rows), fewest)
        result.beside(f"{name} in mapInPandas", *timed)
    return result


def against_scikit_learn(bench, effort, work, model, rows, bars, *, with_pdp=False):
    """A model that was fitted on an array gets one, which scikit-learn is faster on."""
    fewest = effort.rows(SCIKIT_LEARN_ROWS)
    sample = rows[: 2 * fewest]
    X, y = sample.drop(columns=["label", "key"]), sample["label"]
    features, is_named = list(X), hasattr(model, "feature_names_in_")
    X, options = (X, {}) if is_named else (X.to_numpy(), {"feature_cols": features})
    path, small = bench.save(rows), bench.save(sample[:1_000], "small")

    def compare(name, ours, theirs):
        seconds = effort.seconds(lambda: ours(bench, model, path, **options))
        result = Comparison(f"{name}, {work}", len(rows), seconds, *bars)
        return result.beside("scikit-learn", *effort.peer_seconds(theirs, len(rows), fewest))

    expected = scikit_learn_permutation(model, X[:1_000], y[:1_000])
    require_equal(our_permutation(bench, model, small, **options)[features], expected)
    yield compare(
        "permutation", our_permutation, lambda n: scikit_learn_permutation(model, X[:n], y[:n])
    )
    if with_pdp:
        curves = our_pdp(bench, model, small, **options).query("not is_missing")
        require_equal(curves["mean"], np.concatenate(scikit_learn_pdp(model, X[:1_000])))
        yield compare("PDP", our_pdp, lambda n: scikit_learn_pdp(model, X[:n]))


def run(bench, effort, workload):
    yield tree_shap(bench, effort, workload)
    million = workload.rows(effort.rows(1_000_000))
    yield from against_scikit_learn(bench, effort, "boosted", workload.boosted, million, (10, 30))
    yield from against_scikit_learn(
        bench, effort, "fully grown forest", workload.forest(10), million, (5, 10)
    )

    wide = generated(effort.rows(1_000_000), 100, seed=len(workload.X))
    linear = Ridge().fit(wide.iloc[:10_000, :100].to_numpy(), wide["label"][:10_000])
    yield from against_scikit_learn(
        bench, effort, "linear, 100 features", linear, wide, (2, 10), with_pdp=True
    )
    # No row repeats, which we would predict only once.
    few = workload.rows(min(effort.rows(40_000), len(workload.X))).fillna(workload.X.mean())
    yield from against_scikit_learn(
        bench, effort, "black box", workload.network(), few, (1, 2), with_pdp=True
    )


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
        seconds = effort.seconds(partial(method, bench, pipeline, source))
        result = Comparison(f"{name}, one-hot pipeline", len(data), seconds, 0.5)
        seconds = effort.seconds(partial(method, bench, trees, ready, **options))
        yield result.beside("the same trees on encoded columns", seconds)


def spark_ml_forest(bench, effort):
    """Beside a loop that shuffles one column, transforms and evaluates."""
    from pyspark.ml.evaluation import RegressionEvaluator

    rows, n_repeats = generated(effort.rows(100_000), 20), 5
    path, features = bench.save(rows), list(rows)[:20]
    model = spark_forest(20, n_trees=50, depth=8).fit(
        bench.read(bench.save(rows[:10_000], "train"))
    )
    evaluator = RegressionEvaluator(metricName="r2")
    # The loop gets its shuffled column for free, in a file, and the one that we use first.
    shuffled = bench.save(
        rows.assign(x0=rows["x0"].to_numpy()[first_shuffle(len(rows))]), "shuffled"
    )

    def one_step(data):
        return evaluator.evaluate(model.transform(bench.read(data).repartition(2)))

    ours = our_permutation(bench, model, path, n_repeats=1)["x0"]
    require_equal(ours, one_step(path) - one_step(shuffled), 1e-9)
    # A copy, so that reading the model is timed too: the first call's reading is kept.
    seconds = effort.seconds(
        lambda: our_permutation(bench, model.copy(), path, n_repeats=n_repeats)
    )
    result = Comparison("permutation, Spark ML forest", len(rows), seconds, 10)
    loop = effort.seconds(lambda: one_step(shuffled)) * (1 + len(features) * n_repeats)
    yield result.beside("a loop over transform (one step timed)", loop)
