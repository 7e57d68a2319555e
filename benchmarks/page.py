"""From the sections' results to performance.md, its chart, and sizing.md."""

import json
import platform
from importlib import metadata
from pathlib import Path

import jinja2
import psutil
from matplotlib.figure import Figure

_LIBRARIES = ("pyspark", "numba", "pandas", "scikit-learn", "shap", "woodelf-explainer")


def _with_ratio(row):
    """Adds the fastest peer, and how many times longer it takes."""
    if "peers" not in row:
        return row
    peer, (seconds, _) = min(row["peers"].items(), key=lambda item: item[1][0])
    return row | {"peer": peer, "ratio": seconds / row["seconds"]}


def _processor():
    lines = Path("/proc/cpuinfo").read_text().splitlines() if platform.system() == "Linux" else []
    names = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return next(names, platform.processor())


def _draw(sections, path):
    rows = sections["targets"][1:]
    figure = Figure(figsize=(9, 0.42 * len(rows) + 1.3), layout="constrained")
    axes = figure.subplots()
    for name, shift, colour in [("targets", -0.19, "#0072B2"), ("held_out", 0.19, "#E69F00")]:
        if ratios := [row["ratio"] for row in sections.get(name, [])[1:]]:
            label = "tuned on" if name == "targets" else "held out"
            shift = shift if "held_out" in sections else 0
            bars = axes.barh(
                [i + shift for i in range(len(rows))], ratios, 0.36, color=colour, label=label
            )
            axes.bar_label(bars, [f"{ratio:.3g}x" for ratio in ratios], padding=3, fontsize=8)
    axes.scatter(
        [row["must_reach"] for row in rows], range(len(rows)), 330, "black", "|", label="target"
    )
    axes.set_yticks(range(len(rows)), [row["work"] for row in rows])
    axes.set(xscale="log", xlim=(0.3, 500), xlabel="times as fast as the fastest peer (log scale)")
    axes.xaxis.set_major_formatter("{x:g}x")
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(loc="lower right", frameon=False, markerscale=0.5)
    path.parent.mkdir(exist_ok=True)
    figure.savefig(path, dpi=100)


def write(results, folder, all_sections):
    sections = {
        path.stem: [_with_ratio(row) for row in json.loads(path.read_text())]
        for path in results.glob("*.json")
    }
    import xgboost

    versions = {name: metadata.version(name) for name in _LIBRARIES} | {
        "xgboost": xgboost.__version__
    }
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters["count"] = "{:,.0f}".format
    environment.filters["figure"] = lambda value: (
        f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
    )
    machine = f"{psutil.cpu_count()} cores of an {_processor()}, Python {platform.python_version()}"
    if "targets" in sections:
        _draw(sections, folder / "images" / "speed.png")
    for name in [
        "performance.md",
        *(["sizing.md"] if {"targets", "others"} <= set(sections) else []),
    ]:
        text = environment.get_template(f"{name}.j2").render(
            machine=machine,
            versions=versions,
            unmeasured=[f"`{one}`" for one in all_sections if one not in sections],
            **sections,
        )
        (folder / name).write_text(text)
    return folder / "performance.md"
