import re

import spark_featimp as sfi
from tests.conftest import ROOT
from tests.models.families import fitted


def test_the_readmes_example_runs(spark, tmp_path, monkeypatch, capsys):
    model, X, y = fitted("xgboost", "regression")
    df = spark.createDataFrame(X.assign(price=y, listing_id=range(len(X))))
    example = re.search(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)[1]
    monkeypatch.chdir(tmp_path)
    exec(example, {"model": model, "df": df})
    assert "listing_id" in capsys.readouterr().out
    assert sfi.load_results("out").ranking["feature"][0] == "size"
    assert len(list(tmp_path.glob("out/*/report.html"))) == 1


def test_links_between_pages_lead_somewhere():
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        for target in re.findall(r"\]\((?!http|#)([^)#]+)", page.read_text()):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"
