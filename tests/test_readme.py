import re

import pandas as pd
import pytest

import spark_featimp as sfi
from spark_featimp.models.readers.registry import REGISTERED
from tests.conftest import ROOT
from tests.models.families import fitted

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]


def test_the_readmes_example_runs(spark, tmp_path, monkeypatch, capsys):
    model, X, y = fitted("xgboost", "regression")
    df = spark.createDataFrame(X.assign(price=y, listing_id=range(len(X))))
    example = re.search(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)[1]
    monkeypatch.chdir(tmp_path)
    exec(example, {"model": model, "df": df})
    assert "listing_id" in capsys.readouterr().out
    assert sfi.load_results("out").ranking["feature"][0] == "size"
    assert len(list(tmp_path.glob("out/*/report.html"))) == 1


def test_the_example_reader_gives_its_model_a_fast_path(spark):
    page, names = (ROOT / "docs" / "architecture.md").read_text(), {"__name__": "__main__"}
    exec(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1], names)
    people = pd.DataFrame({"age": [30.0, 50.0], "debt": [4.0, 1.0]})
    try:
        result = sfi.shap_values(names["Scorecard"](), people, background=people)
        assert result.made.path == "linear"
        assert result.table["mean"].tolist() == pytest.approx([20, 7.5])
    finally:
        del REGISTERED[names["Scorecard"]]


def anchors(page):
    headings = re.findall(r"^#+ (.+)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files_and_headings(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists(), file
        assert not anchor or anchor in anchors(target), f"{file}#{anchor}"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_modules_that_a_page_names_exist(page):
    for name in re.findall(r"`(\w+/[\w/]+\.py)`", page.read_text()):
        assert (ROOT / name).exists() or (ROOT / "spark_featimp" / name).exists(), name
