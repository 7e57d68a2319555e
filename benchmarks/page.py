"""From the sections' results to performance.md, its chart, and sizing.md."""

import math
import platform
from contextlib import suppress
from importlib import metadata
from pathlib import Path

import jinja2
import psutil
from matplotlib.figure import Figure

from benchmarks import records
from benchmarks.measure import LEAST_NOISE, NOISE_OF_ONE_RUN, Comparison, Multiple, Ratio

_PEERS = ("scikit-learn", "shap", "shapiq", "woodelf-explainer")
_LIBRARIES = ("pyspark", "numba", "pandas", *_PEERS, "lightgbm", "xgboost", "xgboost-cpu")
_WITH_TARGETS = ("targets", "kernels", "slow_peers")


def _figure(value):
    return f"{value:,.0f}" if value >= 99.95 else f"{value:.3g}"


def _span(ratio):
    """Spell a ratio's range. A time that noise could bring to nothing leaves it open."""
    if math.isinf(ratio.high):
        return f"{_figure(ratio.low)} or more"
    return f"{_figure(ratio.low)} to {_figure(ratio.high)}"


def _speed_up(ratio):
    """Spell how many times as fast something is, with no figure if noise could account for it."""
    return "level" if ratio.is_level else f"{_figure(ratio.value)}x"


def bar_label(row):
    """Return the chart's words for a comparison with its fastest peer."""
    words = [_speed_up(row.ratio)]
    if row.peers[row.fastest].scaled_from:
        words.append("scaled")
    if row.verdict == "missed":
        words.append("missed")
    return ", ".join(words)


def _versions():
    installed = {}
    for name in _LIBRARIES:
        with suppress(metadata.PackageNotFoundError):
            installed[name] = metadata.version(name)
    return installed


def _processor():
    lines = Path("/proc/cpuinfo").read_text().splitlines() if platform.system() == "Linux" else []
    names = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return next(names, platform.processor())


def _draw(tuned, held_out, path):
    targets = {row.work: row.must_reach for row in [*tuned, *held_out]}
    places = {work: place for place, work in enumerate(targets)}
    figure = Figure(figsize=(9, 0.42 * len(places) + 1.5), layout="constrained")
    axes, shift = figure.subplots(), 0.19 if tuned and held_out else 0
    for label, rows, offset, colour in [
        ("tuned on", tuned, -shift, "#0072B2"),
        ("held out", held_out, shift, "#E69F00"),
    ]:
        if not rows:
            continue
        heights = [places[row.work] + offset for row in rows]
        values, lows, highs = zip(*(row.ratio for row in rows), strict=True)
        axes.barh(heights, values, 0.36, color=colour, label=label)
        axes.hlines(heights, lows, highs, "#444444", linewidth=1)
        for row, height in zip(rows, heights, strict=True):
            end = 1.06 * max(row.ratio.high, row.must_reach)
            axes.text(end, height, bar_label(row), va="center", fontsize=8)
    axes.scatter(
        [*targets.values()], [*places.values()], s=330, c="black", marker="|", label="target"
    )
    axes.set_yticks(range(len(places)), list(places))
    axes.set(xscale="log", xlim=(0.3, 500))
    axes.set_xlabel("times as fast as the fastest peer, with its range (log scale)")
    axes.xaxis.set_major_formatter("{x:g}x")
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside upper right", ncols=3, frameon=False, markerscale=0.5)
    path.parent.mkdir(exist_ok=True)
    figure.savefig(path, dpi=100)


def _targets(sections, suffix):
    """Gather one workload's comparisons from its sections, those on one core first."""
    rows = [row for name in _WITH_TARGETS for row in sections.get(name + suffix, [])]
    comparisons = [row for row in rows if isinstance(row, Comparison)]
    title = rows[0]["workload"] if rows else None
    return {"workload": title, "rows": sorted(comparisons, key=lambda row: row.n_cores)}


def _environment():
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters |= {
        "count": "{:,.0f}".format,
        "percent": "{:.0%}".format,
        "figure": _figure,
        "span": _span,
        "speed_up": _speed_up,
        "over": Ratio.of,
    }
    environment.tests["multiple"] = lambda row: isinstance(row, Multiple)
    return environment


def write(results, folder, all_sections):
    """Write the pages and the chart from the saved results, leaving out what has none."""
    sections = {path.stem: records.load(path) for path in results.glob("*.json")}
    tuned, held_out = _targets(sections, ""), _targets(sections, "_held_out")
    if tuned["rows"] or held_out["rows"]:
        _draw(tuned["rows"], held_out["rows"], folder / "images" / "speed.png")
    machine = f"{psutil.cpu_count()} cores of an {_processor()}, Python {platform.python_version()}"
    for name in ["performance.md", "sizing.md"] if tuned["rows"] else ["performance.md"]:
        text = (
            _environment()
            .get_template(f"{name}.j2")
            .render(
                {one: [] for one in all_sections} | sections,
                machine=machine,
                versions=_versions(),
                noise={"once": NOISE_OF_ONE_RUN, "least": LEAST_NOISE},
                unmeasured=[f"`{one}`" for one in all_sections if one not in sections],
                tuned=tuned,
                held_out=held_out,
            )
        )
        (folder / name).write_text(text)
    return folder / "performance.md"
