"""The docstrings are the Python reference, so they must be complete and their examples true."""

import doctest
import inspect
import runpy

import matplotlib.pyplot as plt
import pytest

import spark_featimp as sfi
from spark_featimp.models.readers.registry import REGISTERED
from tests.conftest import ROOT

SCRIPT = runpy.run_path(str(ROOT / "docs" / "make_reference.py"))
FUNCTIONS, RESULTS, PLOTS = SCRIPT["FUNCTIONS"], SCRIPT["RESULTS"], SCRIPT["PLOTS"]
METHODS = [method for kind in RESULTS + PLOTS for method in SCRIPT["methods_of"](kind)]


def each(objects):
    return pytest.mark.parametrize("public", objects, ids=lambda one: one.__qualname__)


def documented(public, section):
    """By name, the type that a section of the docstring gives."""
    entries = SCRIPT["entries"](SCRIPT["sections"](public).get(section, ""))
    assert all(meaning for _, _, meaning in entries)
    return {name: kind for names, kind, _ in entries for name in names.split(", ")}


@each(FUNCTIONS + METHODS)
def test_every_parameter_and_the_return_value_are_documented(public):
    parameters = [name for name in inspect.signature(public).parameters if name != "self"]
    assert sorted(documented(public, "Parameters")) == sorted(parameters)
    assert documented(public, "Returns")


@each(FUNCTIONS + METHODS)
def test_documented_defaults_are_the_real_ones(public):
    parameters = inspect.signature(public).parameters
    for name, kind in documented(public, "Parameters").items():
        default = parameters[name].default
        if kind and default is not inspect.Parameter.empty:
            ending = "optional" if default is None else f"default={default!r}".replace("'", '"')
            assert kind.endswith(ending), name


@each(RESULTS)
def test_every_attribute_of_a_result_is_documented(public):
    members = inspect.getmembers(public, lambda member: not inspect.isfunction(member))
    attributes = {name for name, _ in members if not name.startswith("_")} - {"table_name"}
    own = set(documented(public, "Attributes"))
    assert own <= attributes <= own | set(documented(RESULTS[0], "Attributes"))


@pytest.fixture
def clean_state(tmp_path, monkeypatch):
    """Examples may write files, register readers and open figures."""
    monkeypatch.chdir(tmp_path)
    known = set(REGISTERED)
    yield
    for added in set(REGISTERED) - known:
        del REGISTERED[added]
    plt.close("all")


@each([*FUNCTIONS, *RESULTS, sfi.FeatimpError])
def test_the_example_prints_what_it_says(public, spark, clean_state):
    text, names = SCRIPT["sections"](public)["Examples"], {"__name__": "__main__"}
    example = doctest.DocTestParser().get_doctest(text, names, public.__name__, None, 0)
    outcome = doctest.DocTestRunner(optionflags=doctest.NORMALIZE_WHITESPACE).run(example)
    assert outcome.attempted and not outcome.failed


def test_the_python_reference_is_current():
    page = (ROOT / "docs" / "python.md").read_text(encoding="utf-8")
    assert page == SCRIPT["python_reference"](), "run python docs/make_reference.py"
