"""The benchmark's arithmetic and wording, on a clock that the tests set."""

import math

import numpy as np
import pandas as pd
import pytest

from benchmarks import page, records
from benchmarks.measure import Comparison, Effort, Multiple, Ratio, Timing
from benchmarks.workloads import Table


@pytest.fixture
def peer(monkeypatch):
    """Work that takes 2 seconds, and 1 more for every 100 rows."""
    clock = [0.0]
    monkeypatch.setattr("benchmarks.measure.time.perf_counter", lambda: clock[0])

    def work(n_rows):
        clock[0] += 2 + n_rows / 100

    return work


def comparison(ours, theirs, must_reach=1):
    result = Comparison("some work", 1_000, Timing.of(ours), must_reach)
    return result.beside("a peer", Timing.of(theirs))


def written(folder, **sections):
    for name, rows in sections.items():
        records.save_each(rows, folder / f"{name}.json")
    return page.write(folder, folder, ["targets", "floors", "passes"]).read_text()


def line_of_targets(folder, row):
    text = written(folder, targets=[{"workload": "some data"}, row])
    (line,) = (line for line in text.splitlines() if line.startswith("| some work"))
    return line


@pytest.mark.parametrize(
    ("samples", "scaled_from"),
    [((100, 600), "100 and 600 rows"), (None, None), ((100, 1_000), None)],
)
def test_a_peers_fixed_cost_is_counted_once(peer, samples, scaled_from):
    timing = Effort().time_peer(peer, 1_000, samples)
    assert (timing.seconds, timing.scaled_from) == (pytest.approx(12), scaled_from)


def test_a_scaled_time_carries_the_noise_of_both_its_samples(peer):
    timing = Effort().time_peer(peer, 1_100, (100, 600))  # twice 8 seconds, less 3
    assert timing.runs == [[3], [8]]
    assert timing.low == pytest.approx(2 * 8 * 0.85 - 3 * 1.15)
    assert timing.high == pytest.approx(2 * 8 * 1.15 - 3 * 0.85)


@pytest.mark.parametrize(("n_rows", "runs"), [(100, [3, 3, 3]), (1_400, [16])])
def test_every_run_is_kept_and_long_work_runs_once(peer, n_rows, runs):
    assert Effort().time(lambda: peer(n_rows)).runs == [runs]


@pytest.mark.parametrize(
    ("runs", "expected"),
    [([10], (10, 8.5, 11.5)), ([10, 10, 10], (10, 9.5, 10.5)), ([14, 8, 10], (10, 8, 14))],
)
def test_a_range_holds_all_runs_and_the_noise_allowance(runs, expected):
    timing = Timing.of(runs)
    assert (timing.seconds, timing.low, timing.high) == pytest.approx(expected)


def test_a_ratios_range_joins_the_extremes():
    assert comparison([1, 2, 4], [8, 10, 12]).ratio == (5, 2, 12)


def test_a_difference_within_noise_leaves_a_multiple_of_it_open():
    ratio = Ratio.of(Timing.of([1]), Timing.of([11]).minus(Timing.of([10])))
    assert (ratio.value, ratio.high, ratio.against_limit(3)) == (1, math.inf, "met within noise")


@pytest.mark.parametrize(
    ("ours", "theirs", "must_reach", "label", "cells"),
    [
        ([10], [12], 1, "level", ["**level** [0.887 to 1.62] with a peer", "1x, level"]),
        ([10] * 3, [12] * 3, 1, "1.2x", ["**1.2x** [1.09 to 1.33] a peer", "1x, met"]),
        ([9, 10, 13], [12] * 3, 1, "level", ["**level** [0.877 to 1.4] with a peer", "1x, level"]),
        (
            [10],
            [9],
            1,
            "level, missed",
            ["**level** [0.665 to 1.22] with a peer", "1x, **missed**"],
        ),
        ([10], [70], 8, "7x, missed", ["**7x** [5.17 to 9.47] a peer", "8x, **missed**"]),
        ([10], [90], 8, "9x", ["**9x** [6.65 to 12.2] a peer", "8x, met within noise"]),
    ],
)
def test_the_page_and_the_chart_claim_no_more_than_the_range_allows(
    tmp_path, ours, theirs, must_reach, label, cells
):
    row = comparison(ours, theirs, must_reach)
    assert page.bar_label(row) == label
    assert line_of_targets(tmp_path, row).split(" | ")[4:6] == cells


def test_the_fastest_peer_decides_and_a_scaled_one_is_marked(tmp_path, peer):
    row = comparison([2], [100], 8).beside("another", Effort().time_peer(peer, 1_000, (100, 600)))
    line = line_of_targets(tmp_path, row)
    assert "another (*scaled* from 100 and 600 rows)" in line
    assert line.count("scaled") == 1
    assert page.bar_label(row) == "6x, scaled, missed"


@pytest.mark.parametrize(
    ("seconds", "verdict"), [(5, "met"), (8, "met within noise"), (9.5, "**missed**")]
)
def test_a_limit_in_floors_is_a_ceiling(tmp_path, seconds, verdict):
    row = Multiple("SHAP", Timing.of([seconds]), Timing.of([10]), 0.9, 0.5)
    assert f"| 0.9, {verdict} | 0.5 |" in written(tmp_path, floors=[row])


def test_sections_without_results_are_left_off(tmp_path):
    text = written(tmp_path, floors=[Multiple("SHAP", Timing.of([1]), Timing.of([2]), 1)])
    assert "no figures on this page: `targets`, `passes`." in text
    assert [line for line in text.splitlines() if line.startswith(("## ", "!["))] == [
        "## Method",
        "## Wide tables, in floors",
    ]
    assert not (tmp_path / "sizing.md").exists()

    line_of_targets(tmp_path, comparison([1], [2]))
    assert "| some work | 2,000 | 83.3 |" in (tmp_path / "sizing.md").read_text()


def test_a_failure_keeps_the_rows_before_it(tmp_path):
    first = comparison([1, 2, 3], [4])

    def rows():
        yield first
        raise AssertionError("the values differ")

    with pytest.raises(AssertionError, match="values differ"):
        records.save_each(rows(), tmp_path / "targets.json")
    assert records.load(tmp_path / "targets.json") == [first]


def test_no_row_of_a_workload_repeats():
    X = pd.DataFrame({"a": [1.0, 2, 2, 5], "b": [np.nan, 3, 3, 4]})
    rows = Table(X, pd.Series(range(4)), {}).features(12)
    assert not rows.duplicated().any()
    np.testing.assert_allclose(rows, np.tile(X, (3, 1)), atol=0.1)
    pd.testing.assert_frame_equal(rows.iloc[[0, 1, 3]], X.iloc[[0, 1, 3]], check_exact=True)
