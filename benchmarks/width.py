"""Each main method on each case of `width_cases`, through the API and the command line."""

import subprocess
import sys
from contextlib import suppress
from functools import partial

import joblib
import numpy as np
from sklearn.base import is_classifier
from sklearn.metrics import log_loss, r2_score

import spark_featimp as sfi
from benchmarks import on_spark, recipes, width_peers
from benchmarks.measure import ONCE, Timing, require_equal
from benchmarks.width_cases import TRAIN_ROWS, cases

_CLEAR_SHARE = 0.7  # of its bar: a time below this is not repeated, as noise cannot decide it


def predicted(bench, case, model, X, method="predict"):
    if not case.is_spark_ml:
        return getattr(model, method)(X)
    return model.transform(bench.spark.createDataFrame(X)).toPandas()["prediction"].to_numpy()


def compare_values(bench, case, model, rows, shap_peer):
    """Permutation and PDP of one feature against the model's own predictions; SHAP against the
    peer's, as closely as their two definitions allow."""
    X, y, path = rows.iloc[:, :-2], rows["label"], bench.save(rows, "few")
    predict = partial(predicted, bench, case, model)
    has_classes = not case.is_spark_ml and is_classifier(model)
    method = "predict_proba" if has_classes else "predict"

    def score(rows):
        predictions = predict(rows, method)
        return -log_loss(y, predictions) if has_classes else r2_score(y, predictions)

    shuffled = X.assign(x1=X["x1"].to_numpy()[recipes.first_shuffle(len(X))])
    ours = on_spark.our_permutation(bench, model, path, features=["x1"], n_repeats=1)
    require_equal(ours, score(X) - score(shuffled))

    curve = on_spark.our_pdp(bench, model, path, features=["x1"], custom_values={"x1": [0.5]})
    require_equal(curve["mean"], predict(X.assign(x1=0.5), method).mean(axis=0))

    is_of_trees = not case.name.startswith(("linear", "black box"))
    options = {} if is_of_trees else {"background": X[:100]}
    values = sfi.shap_values(model, X[:20], **options).to_shap().values
    # A sampled peer is noisy, and the levels of a one-hot column are one player for us only.
    share = 0.1 if case.name.startswith(("black box", "one-hot")) else 1e-4
    require_equal(values, np.asarray(shap_peer(X[:20])), share)


def command_line(bench, case, model, path):
    if case.is_spark_ml:
        model.write().overwrite().save(saved := str(bench.folder / "model"))
    else:
        joblib.dump(model, saved := bench.folder / "model.joblib")
    flags = {"model": saved, "data": path, "label-col": "label", "id-col": "key"}
    line = [f"--{key}={value}" for key, value in (flags | {"output": bench.output()}).items()]
    line = [sys.executable, "-m", "spark_featimp", "run", "--no-report", *line]
    return ONCE.time(lambda: subprocess.run(line, check=True, capture_output=True))


def without_bars(bench, case, model, train, path):
    seconds = {}
    with suppress(sfi.ModelError):  # not a tree model
        seconds["impurity"] = ONCE.time(lambda: sfi.impurity_importance(model))
    seconds["drop_column"] = ONCE.time(
        lambda: sfi.drop_column_importance(
            case.estimator, train, bench.read(path), "label", features=["x1"], id_col="key"
        )
    )
    return seconds


def run_case(bench, effort, case):
    train, rows = case.rows(TRAIN_ROWS, seed=1), case.rows(effort.rows(case.n_rows))
    model, path, shap_rows = case.fitted(bench, train), bench.save(rows), rows[: case.shap_rows]
    shap_path = bench.save(shap_rows, "shap") if case.shap_rows else path
    peer_name, shap_peer = width_peers.shap_peer_of(case, model, rows.iloc[:100, :-2])
    compare_values(bench, case, model, rows[:300], shap_peer)

    def cell(ours, data, floor, peer):
        def work():  # a copy of a Spark ML model is read anew, as any other is at each call
            ours(bench, model.copy() if case.is_spark_ml else model, data)

        name, theirs = peer
        times = [ONCE.time(work).seconds]
        if times[0] > _CLEAR_SHARE * max(theirs.seconds, 2 * floor.seconds):
            times += [ONCE.time(work).seconds for _ in range(effort.runs - 1)]
        return {"ours": Timing.of(times), "floor": floor, "peer": name, "theirs": theirs}

    if case.warms_up:
        bench.floor(few := bench.save(on_spark.warm_up_rows(rows), "few"))
        on_spark.our_permutation(bench, model, few)
        on_spark.our_pdp(bench, model, few)
        on_spark.our_shap(bench, model, bench.save(on_spark.warm_up_rows(shap_rows), "few"))
    floor = shap_floor = effort.time(lambda: bench.floor(path))
    if case.shap_rows:
        shap_floor = effort.time(lambda: bench.floor(shap_path))
    permutation = partial(on_spark.our_permutation, n_repeats=width_peers.N_REPEATS)
    asked = bench, case, model, rows, path
    shap_time = width_peers.time_shap(case, model, peer_name, shap_peer, shap_rows.iloc[:, :-2])
    some = shap_rows if case.name == "base" else shap_rows[:100_000]
    return {
        "case": case.name,
        "rows": len(rows),
        "shap_rows": len(shap_rows),
        "permutation": cell(permutation, path, floor, width_peers.time_permutation(*asked)),
        "pdp": cell(on_spark.our_pdp, path, floor, width_peers.time_pdp(*asked)),
        "shap": cell(on_spark.our_shap, shap_path, shap_floor, shap_time),
        **without_bars(bench, case, model, train, path),
        "command_line": command_line(bench, case, model, bench.save(some, "few")),
        "command_line_rows": len(some),
    }


def run(bench, effort):
    for case in cases():
        yield run_case(bench, effort, case)
