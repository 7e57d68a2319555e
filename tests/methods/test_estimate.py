"""The estimate that a run states, and the stop before a very long default run."""

import re
import time

import numpy as np
import pandas as pd
import pytest

import spark_featimp as sfi
from spark_featimp.execution.estimate import state_estimate
from spark_featimp.execution.prepare import prepare
from spark_featimp.methods.engine import Engine
from spark_featimp.options import RunOptions
from spark_featimp.parsing import parse

ROWS = pd.DataFrame(np.random.default_rng(0).normal(size=(5_000, 9)), columns=[*"abcdefghy"])


def slow(frame):
    time.sleep(2e-4 * len(frame))
    return frame["a"]


def planned(**options):
    options = {"label_col": "y", "feature_cols": [*"abcdefgh"], **options}
    return prepare(slow, ROWS, parse(RunOptions, options, "the test"), Engine(2))


def test_a_long_default_run_stops_and_its_advice_is_accepted():
    with pytest.raises(sfi.LimitError, match=r"shap: about \d+ hours.*in methods") as stopped:
        planned()
    suggested = int(re.search(r"max_samples=(\d+)", str(stopped.value))[1])
    plan = planned(max_samples=suggested)
    assert 600 < plan.estimated_seconds(plan.methods) < 3_600


def test_methods_that_were_named_run_however_long_and_say_so(capsys):
    plan = planned(methods=["shap"])
    state_estimate(plan, plan.methods)
    assert re.fullmatch(r"Estimated time: about \d+ hours on 2 cores.\n", capsys.readouterr().err)
