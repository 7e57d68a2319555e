import html
import warnings

import matplotlib.pyplot as plt
import pytest
from fontTools.fontBuilder import FontBuilder
from fontTools.pens.ttGlyphPen import TTGlyphPen
from matplotlib import font_manager
from matplotlib.text import Text

import spark_featimp as sfi
from spark_featimp.plots import canvas, fonts
from spark_featimp.plots.style import short_labels
from tests.plots.data import CLASSES, HANGUL, LONG, MATH, SCRIPT
from tests.plots.drawn import legend_names, row_names

LOW = CLASSES[0]
PLOTS = {
    "methods": lambda r, **ax: r.plot.methods(**ax),
    "bar": lambda r, **ax: r.impurity.plot.bar(**ax),
    "repeats": lambda r, **ax: r.permutation.plot.repeats(segment="<u>$south$</u>", **ax),
    "segments": lambda r, **ax: r.permutation.plot.segments(**ax),
    "curves": lambda r, **ax: r.dependence.plot.curves(LONG, output=LOW, **ax),
    "curve segments": lambda r, **ax: r.dependence.plot.segments(SCRIPT, output=LOW, **ax),
    "pair heatmap": lambda r, **ax: r.dependence.plot.heatmap(output=LOW, **ax),
    "surface": lambda r, **ax: r.dependence.plot.surface(output=LOW, **ax),
    "ale": lambda r, **ax: r.ale.plot.curves(MATH, **ax),
    "strength": lambda r, **ax: r.interaction_strength.plot.bar(output=LOW, **ax),
    "shap pairs": lambda r, **ax: r.shap_interactions.plot.bar(output=LOW, **ax),
    "beeswarm": lambda r, **ax: r.shap.plot.beeswarm(output=LOW, **ax),
    "heatmap": lambda r, **ax: r.shap.plot.heatmap(output=LOW, **ax),
    "scatter": lambda r, **ax: r.shap.plot.scatter(HANGUL, color=MATH, output=LOW, **ax),
    "row bar": lambda r, **ax: r.shap.plot.bar("<row 1>", output=LOW, **ax),
    "waterfall": lambda r, **ax: r.shap.plot.waterfall("<row 1>", output=LOW, **ax),
}


@pytest.mark.filterwarnings("ignore:Glyph")  # the machine may have no font for Hangul
@pytest.mark.filterwarnings("error:constrained_layout")
@pytest.mark.parametrize("name", PLOTS)
def test_hostile_names_are_drawn_as_text_on_the_given_axes(hostile, name):
    is_flat = name != "surface"
    figure = plt.figure(figsize=(9, 5), dpi=40, layout="constrained" if is_flat else None)
    ax = figure.add_subplot(projection=None if is_flat else "3d")
    assert PLOTS[name](hostile.result, ax=ax) is ax
    assert plt.get_fignums() == [figure.number]
    figure.canvas.draw()  # these names are broken formulas, which would raise
    assert not any("$" in text.get_text().replace(r"\$", "") for text in figure.findobj(Text))


def test_names_are_kept_whole_or_cut_in_the_middle(hostile):
    ax = hostile.result.permutation.plot.segments()
    assert sorted(legend_names(ax)) == ["<u>$south$</u>", "_north"]
    assert {MATH, HANGUL, f"{LONG[:20]}…{LONG[-19:]}"} <= set(row_names(ax))


def test_long_names_that_differ_only_in_the_middle_stay_apart():
    names = [f"{'a ' * 25}{middle}{' z' * 25}" for middle in "xy"]
    assert [label.replace("\n", " ") for label in short_labels(names)] == names


def write_font(path, character):
    pen = TTGlyphPen(None)
    pen.moveTo((0, 0)), pen.lineTo((400, 700)), pen.lineTo((800, 0)), pen.closePath()
    builder, names = FontBuilder(1000, isTTF=True), [".notdef", "triangle"]
    builder.setupGlyphOrder(names)
    builder.setupCharacterMap({ord(character): "triangle"})
    builder.setupGlyf(dict.fromkeys(names, pen.glyph()))
    builder.setupHorizontalMetrics(dict.fromkeys(names, (900, 0)))
    builder.setupHorizontalHeader(ascent=800, descent=-200)
    builder.setupNameTable({"familyName": "Late Sans", "styleName": "Regular"})
    builder.setupOS2()
    builder.setupPost()
    builder.save(path)


def test_a_font_that_matplotlib_has_not_listed_supplies_an_absent_letter(tmp_path, monkeypatch):
    write_font(path := str(tmp_path / "late.ttf"), "주")
    manager = font_manager.fontManager
    monkeypatch.setattr(manager, "ttflist", [f for f in manager.ttflist if f.name == "DejaVu Sans"])
    monkeypatch.setattr(font_manager, "findSystemFonts", lambda: [path])
    monkeypatch.setattr(fonts, "_fonts", fonts._fonts.__wrapped__)
    monkeypatch.setattr(fonts, "_family_with", fonts._family_with.__wrapped__)
    ax = canvas.finish(canvas.axes_with_rows(None, ["a 주"]), "주")
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "Glyph")
        ax.figure.canvas.draw()
    assert ax.get_yticklabels()[0].get_fontfamily()[-1] == "Late Sans"


@pytest.mark.parametrize(
    ("draw", "message"),
    [
        (lambda r: r.dependence.plot.curves("Room"), "no feature 'Room' .did you mean 'rooms'"),
        (lambda r: r.shap.plot.scatter("size", color="agee"), "did you mean 'age'"),
        (lambda r: r.dependence.plot.curves(), "Name one"),
        (lambda r: r.dependence.plot.heatmap("size", "age"), "no feature 'age'"),
        (lambda r: r.dependence.plot.surface(ax=plt.gca()), 'projection="3d"'),
        (lambda r: r.shap.plot.waterfall(300), "row_id 300 .did you mean 299, 298, 297"),
        (lambda r: r.shap.plot.waterfall("first"), "Ids look like 0"),
        (lambda r: r.shap.plot.bar(1, segment="any"), "segment applies to the mean over rows"),
        (lambda r: r.shap.plot.waterfall(1, link="logit"), "binary classifier's log-odds"),
        (lambda r: r.shap.plot.beeswarm(max_display=0), "max_display is 0"),
        (lambda r: r.permutation.plot.bar(metric="R2"), "did you mean 'r2'"),
        (lambda r: r.permutation.plot.bar(segment="bath"), "did you mean 'Bath'"),
        (lambda r: r.impurity.plot.repeats(), "has no repeats"),
        (lambda r: r.impurity.plot.segments(), "has no segments"),
    ],
)
def test_a_wrong_choice_names_the_right_ones(houses, draw, message):
    with pytest.raises(sfi.OptionError, match=message):
        draw(houses.result)


def test_unknown_classes_and_text_ids_get_near_matches(hostile):
    plot = hostile.result.shap.plot
    with pytest.raises(sfi.OptionError, match="Pick one with output="):
        plot.beeswarm()
    with pytest.raises(sfi.OptionError, match="did you mean '<b>mid</b>'"):
        plot.beeswarm(output="<b>mid")
    with pytest.raises(sfi.OptionError, match="did you mean '<row 17>'"):
        plot.force("row 17")


def test_the_notebook_view_has_a_bar_in_normalized_and_no_markup_from_names(hostile):
    view = hostile.result.permutation._repr_html_()
    assert "<img" not in view
    assert SCRIPT in html.unescape(view)
    assert view.count("linear-gradient") == len(hostile.result.permutation.table)
    assert " 100.0%,transparent" in view
    for result in (hostile.result, hostile.result.dependence, hostile.result.shap_interactions):
        assert "<table" in result._repr_html_()
