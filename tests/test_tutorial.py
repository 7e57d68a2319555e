"""The tutorial's code runs, and prints what the page shows."""

import re

import matplotlib.pyplot as plt
import pytest
import sklearn

from tests.conftest import ROOT

PAGE = (ROOT / "docs" / "tutorial.md").read_text(encoding="utf-8")
STEP = re.compile(r"```python\n(.*?)```\n(?:\n```text\n(.*?)```)?", re.DOTALL)
NUMBER = re.compile(r"-?\d+\.\d+")
# Other versions fit slightly different trees, for which only the page's conclusions must hold.
IS_THE_PAGES_VERSION = sklearn.__version__.startswith(re.search(r"scikit-learn (\S+);", PAGE)[1])


def test_the_tutorial_prints_and_draws_what_it_shows(spark, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    names = {}
    for code, shown in STEP.findall(PAGE):
        exec(code, names)
        printed = capsys.readouterr().out
        assert bool(printed) == bool(shown)
        if IS_THE_PAGES_VERSION:
            assert NUMBER.sub("#", printed).split() == NUMBER.sub("#", shown).split()
            assert numbers(printed) == pytest.approx(numbers(shown), abs=0.002)
    plt.close("all")

    result, top = names["result"], names["table"].iloc[0]
    assert top["feature"] == "int_rate" and top["mean"] == pytest.approx(0.21, abs=0.03)
    assert result.warning is None and len(result.prune) >= 5
    assert numbers(printed) == pytest.approx(numbers(shown), abs=0.015)  # the two AUCs
    pictures = set(re.findall(r"\(images/(.+?)\)", PAGE))
    assert pictures and pictures == {path.name for path in tmp_path.glob("*.png")}


def numbers(text):
    return [float(number) for number in NUMBER.findall(text)]
