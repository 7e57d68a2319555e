"""One thing at a time varied from a base case, through the API and the command line."""

import subprocess
import sys
import time
from dataclasses import dataclass
from functools import partial

import joblib
import pandas as pd
import shap
from catboost import CatBoostRegressor
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestRegressor
from sklearn.linear_model import Ridge
from sklearn.neural_network import MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from threadpoolctl import threadpool_limits
from woodelf.pdp import woodelf_pdp
from xgboost import XGBClassifier, XGBRegressor

from benchmarks import on_spark, recipes
from benchmarks.measure import Effort
from benchmarks.one_core import shap_peers
from benchmarks.workloads import generated

ONCE = Effort(runs=1)
BASE_ROWS = 200_000


def boosted(depth=6, n_trees=100, kind=XGBRegressor):
    return kind(n_estimators=n_trees, max_depth=depth, n_jobs=1, max_bin=64)


def one_hot():
    encoder = make_column_transformer(
        (OneHotEncoder(sparse_output=False), ["x0"]), remainder="passthrough"
    )
    return make_pipeline(encoder, boosted())


@dataclass
class Case:
    name: str
    model: object
    n_rows: int = BASE_ROWS
    n_features: int = 20
    shap_rows: int | None = None
    """Fewer, where SHAP on all rows would take minutes."""
    suits_woodelf: bool = True


def cases():
    catboost = CatBoostRegressor(100, thread_count=1, verbose=0, allow_writing_files=False)
    return [
        Case("base", boosted()),
        Case("1,000 rows", boosted(), n_rows=1_000),
        Case("1,000,000 rows", boosted(), n_rows=1_000_000),
        Case("10 features", boosted(), n_features=10),
        Case("100 features", boosted(), n_features=100),
        Case("1,000 features", boosted(), n_rows=20_000, n_features=1_000),
        Case("depth 3", boosted(3)),
        Case("depth 12", boosted(12, 20), shap_rows=20_000, suits_woodelf=False),
        Case(
            "fully grown forest",
            RandomForestRegressor(5, random_state=0),
            shap_rows=20_000,
            suits_woodelf=False,
        ),
        Case("CatBoost", catboost, suits_woodelf=False),
        Case("5 classes", boosted(6, 20, XGBClassifier), suits_woodelf=False),
        Case("one-hot pipeline, 30 levels", one_hot(), suits_woodelf=False),
        Case("Spark ML forest", None, shap_rows=50_000),
        Case("linear", Ridge(), suits_woodelf=False),
        Case(
            "black box",
            MLPRegressor(max_iter=20),
            n_rows=50_000,
            shap_rows=500,
            suits_woodelf=False,
        ),
    ]


def prepared(bench, effort, case):
    rows = generated(max(effort.rows(case.n_rows), 8_000), case.n_features)
    if "one-hot" in case.name:
        rows["x0"] = pd.qcut(rows["x0"], 30, labels=False).astype(str)
    if "classes" in case.name:
        rows["label"] = pd.qcut(rows["label"], 5, labels=False)
    train = rows[:8_000]
    if case.model is None:
        model = on_spark.fit_spark_forest(bench, train)
    else:
        model = case.model.fit(train.iloc[:, :-2], train["label"])
    return model, rows[: effort.rows(case.n_rows)]


def peer_seconds(work, rows, n_rows, start):
    """Grows the rows until the fixed costs no longer matter, then scales to `n_rows`."""
    while True:
        seconds = ONCE.seconds(partial(work, rows[:start]))
        if seconds > 1.5 or start >= len(rows):
            return seconds * n_rows / min(start, len(rows))
        start *= 4 if seconds < 0.6 else 2


def shap_functions(case, model, X):
    if isinstance(model, Ridge):
        return {"shap": shap.LinearExplainer(model, X[:100]).shap_values}
    if isinstance(model, MLPRegressor):  # at its default budget, which is less exact than ours
        return {"shap": partial(shap.PermutationExplainer(model.predict, X[:100]), silent=True)}
    if hasattr(model, "steps"):
        woodelf = shap_peers(model[-1])["woodelf"]
        return {"woodelf": lambda rows: woodelf(pd.DataFrame(model[0].transform(rows)))}
    name = "woodelf" if case.suits_woodelf else "shap"
    return {name: shap_peers(model)[name]}


@threadpool_limits.wrap(limits=1)
def best_peers(case, model, rows, n_shap_rows):
    """From memory, and with a one-core peer's time halved: no peer pays for Spark or files."""
    if case.model is None:
        return {}
    X, y, n_rows = rows.iloc[:, :-2], rows["label"], len(rows)
    if case.n_features > 100:  # scikit-learn takes minutes on any number of rows; time 20 features
        sample, many = X[:2_000], case.n_features * n_rows / 2_000 / recipes.CORES
        permutation = ONCE.seconds(lambda: [model.predict(sample) for _ in range(5)]) * many
    else:
        permutation = peer_seconds(
            lambda part: recipes.scikit_learn_permutation(model, part, y[: len(part)], 5),
            X,
            n_rows,
            8_000,
        )
    peers = {"permutation": ("scikit-learn", permutation)}
    if case.suits_woodelf:
        pdp = peer_seconds(
            lambda part: woodelf_pdp(model, part, k=20, verbose=False), X, n_rows, 50_000
        )
        peers["PDP"] = "woodelf", pdp / recipes.CORES
    else:
        peers["PDP"] = (
            "scikit-learn",
            peer_seconds(partial(recipes.scikit_learn_pdp, model), X, n_rows, 4_000),
        )
    for name, explain in shap_functions(case, model, X).items():
        explain(X[:2])
        seconds = peer_seconds(explain, X, n_shap_rows, 50_000 if name == "woodelf" else 32)
        peers["SHAP"] = name, seconds / recipes.CORES
    return peers


def command_line(bench, model, path, methods):
    if hasattr(model, "stages"):
        model.write().overwrite().save(saved := str(bench.folder / "model"))
    else:
        joblib.dump(model, saved := bench.folder / "model.joblib")
    flags = {
        "model": saved,
        "data": path,
        "label-col": "label",
        "id-col": "key",
        "methods": methods,
    }
    line = [f"--{key}={value}" for key, value in (flags | {"output": bench.output()}).items()]
    start = time.perf_counter()
    subprocess.run(
        [sys.executable, "-m", "spark_featimp", "run", "--no-report", *line],
        check=True,
        capture_output=True,
    )
    return time.perf_counter() - start


def run_case(bench, effort, case):
    model, rows = prepared(bench, effort, case)
    path, shap_rows = bench.save(rows), rows[: case.shap_rows]
    shap_path = bench.save(shap_rows, "shap") if case.shap_rows else path
    on_spark.our_permutation(bench, model, bench.save(rows[:100], "few"), n_repeats=1)  # imports
    floor = ONCE.seconds(lambda: bench.floor(path))
    peers = best_peers(case, model, rows, len(shap_rows))
    for method, work, n_rows in [
        (
            "permutation",
            lambda: on_spark.our_permutation(bench, model, path, n_repeats=5),
            len(rows),
        ),
        ("PDP", lambda: on_spark.our_pdp(bench, model, path), len(rows)),
        ("SHAP", lambda: on_spark.our_shap(bench, model, shap_path), len(shap_rows)),
    ]:
        own_floor = floor if n_rows == len(rows) else ONCE.seconds(lambda: bench.floor(shap_path))
        peer, peer_time = peers.get(method, ("none", None))
        yield {
            "case": case.name,
            "method": method,
            "rows": n_rows,
            "seconds": ONCE.seconds(work),
            "floor": own_floor,
            "peer": peer,
            "peer_seconds": peer_time,
        }
    seconds = command_line(bench, model, shap_path, "permutation,dependence,shap")
    yield {"case": case.name, "method": "command line", "rows": len(shap_rows), "seconds": seconds}


def run(bench, effort):
    for case in cases():
        for row in run_case(bench, effort, case):
            print(" ", row, flush=True)
            yield row
