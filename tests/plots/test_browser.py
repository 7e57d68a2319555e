"""The pages in real headless Chromium, with the network blocked."""

import os
import shutil
from importlib.util import find_spec
from pathlib import Path

import pytest

import spark_featimp as sfi
from tests.plots.data import CLASSES, HANGUL, LONG, MATH, SCRIPT

ACROSS, UP = ".additive-force-array-xlabel", ".additive-force-array-ylabel"
AREAS = ".force-bar-array-area-pos"


@pytest.fixture(scope="module")
def browser():
    path = next(filter(None, map(shutil.which, ["chromium", "chromium-browser"])), None)
    if path is None or find_spec("playwright") is None:
        stop = pytest.fail if os.environ.get("REQUIRE_BROWSER") == "1" else pytest.skip
        stop("The report was not tested in a browser: that needs chromium and playwright.")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)


@pytest.fixture
def visit(browser):
    """Opens a file. Afterwards, nothing may have gone wrong or reached for the network."""
    context, problems = browser.new_context(offline=True), []
    page = context.new_page()
    page.on("console", lambda line: line.type == "error" and problems.append(line.text))
    page.on("pageerror", lambda error: problems.append(error.stack))
    page.on("dialog", lambda dialog: (problems.append(dialog.message), dialog.dismiss()))
    page.on("request", lambda sent: sent.url.startswith("http") and problems.append(sent.url))

    def open_file(path):
        page.goto(Path(path).as_uri())
        return page

    yield open_file
    injected = [frame.evaluate("window.hacked ?? document.images.length") for frame in page.frames]
    context.close()
    assert problems == []
    assert not any(injected)


def see(place, selector, text):
    place.locator(selector).filter(has_text=text).first.wait_for(state="attached")


def outline(page):
    return page.locator(AREAS).first.get_attribute("d")


def test_search_switch_class_and_work_the_force_plot(hostile, visit, tmp_path):
    page = visit(hostile.result.report(tmp_path, rows=True))
    see(page, "#overview .ytick", "</b> &amp; %{x}")
    see(page, "#overview .ytick", HANGUL)
    see(page, "#leaders", MATH)

    page.fill("#search", "</SCRIPT>")
    assert page.locator(".feature:visible .name").all_text_contents() == [SCRIPT]
    see(page, ".feature:visible .xtick", "<i>red</i>")

    page.select_option("#output", label=CLASSES[1])
    page.uncheck("#centered")
    see(page, "#beeswarm .xtitle", f"probability of {CLASSES[1]}")
    drawn = page.locator(".feature:visible .curve").evaluate("plot => plot.data[3].y")
    column = list(hostile.model.classes_).index(CLASSES[1])
    green = hostile.model.predict_proba(hostile.X.assign(**{SCRIPT: "$green$"}))[:, column]
    assert drawn[0] == pytest.approx(green.mean(), abs=1e-4)

    page.fill("#search", "주행")
    assert page.locator(".feature:visible .name").all_text_contents() == [HANGUL]
    page.select_option("#row", index=2)
    see(page, "#rows .force-bar-labels", "cost $\\frac{a$")

    by_similarity = outline(page)
    page.select_option(ACROSS, MATH)
    assert outline(page) != by_similarity
    assert page.locator(AREAS).count() == 5
    page.select_option(UP, MATH)
    assert page.locator(AREAS).count() == 1
    page.locator("#stacked svg").hover()
    see(page, "#stacked .pos-values, #stacked .neg-values", MATH)


def test_stacked_forces_leave_out_missing_values_and_do_not_order_categories(
    hostile, visit, tmp_path
):
    page = visit(hostile.result.shap.plot.force(output=CLASSES[0]).save(tmp_path / "force.html"))
    see(page, f"{ACROSS} option:disabled", "</script>")
    see(page, f"{ACROSS} option:disabled", LONG[:20])
    page.select_option(ACROSS, HANGUL)
    assert "NaN" not in outline(page)
    page.select_option(ACROSS, "original sample ordering")
    assert outline(page).count(",") == 2 * len(hostile.frame)


def test_a_force_plot_shows_in_a_notebook_with_the_models_probability(churn, visit, tmp_path):
    cell = churn.result.shap.plot.force(3, link="logit")._repr_html_()
    (tmp_path / "notebook.html").write_text(f'<meta charset="utf-8">{cell}', "utf-8")
    frame = visit(tmp_path / "notebook.html").frame_locator("iframe")
    see(frame, "text[font-weight=bold]", f"{churn.model.predict_proba(churn.X)[3, 1]:.2f}")


def test_reports_with_few_parts_open_cleanly(houses, churn, visit, tmp_path):
    page = visit(sfi.impurity_importance(houses.model).report(tmp_path / "impurity.html"))
    assert page.locator(".js-plotly-plot").count() == 2
    page = visit(churn.result.report(tmp_path / "bare.html"))
    see(page, ".feature .ytitle", "probability of 1")
    assert page.locator("#row-section").is_hidden()


def test_the_default_page_draws_its_pooled_dots(houses, visit, tmp_path):
    page = visit(houses.result.report(tmp_path))
    see(page, ".feature .scatter .legendtext", "middle")
    assert page.locator("#beeswarm .point").count() == houses.X.size
    assert (
        page.locator(".feature .plot.scatter").first.locator(".scatterlayer .point").count() == 300
    )
