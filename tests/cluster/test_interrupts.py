"""Ctrl-C, as a real signal to a process of our own."""

import signal
import sys

import pytest

from tests.cluster import platforms, scenarios
from tests.cluster.test_failures import WHILE_PERMUTING, WHILE_WRITING_SHAP, command_line
from tests.conftest import ROOT

pytestmark = pytest.mark.slow

# Spark is interrupted in one way while it sends rows to the driver, and in another while it writes.
PROGRAM = f"""
import sys
sys.path.insert(0, {str(ROOT)!r})
from pathlib import Path
from tests.cluster import platforms, scenarios

for name, when in (("collecting", {WHILE_PERMUTING!r}), ("writing", {WHILE_WRITING_SHAP!r})):
    (folder := Path(name).absolute()).mkdir()
    model = scenarios.Saboteur(folder)
    model.arm("hang", when)
    try:
        scenarios.explain(model, scenarios.rows(), folder / "out")
    except KeyboardInterrupt:
        spark = scenarios.session()
        jobs = spark.sparkContext.statusTracker().getActiveJobsIds
        platforms.wait_until(lambda: not jobs(), "the job's end")
        print("interrupted while", name, "and the session counts", spark.range(7).count())
"""


def interrupt_once_it_hangs(driver, folder, log):
    model = scenarios.Saboteur(folder)
    platforms.wait_until(lambda: model.has_struck or driver.poll() is not None, "the model")
    assert driver.poll() is None, log.read_text()
    driver.send_signal(signal.SIGINT)


def test_python_gets_a_keyboard_interrupt_and_keeps_its_session(tmp_path):
    log = tmp_path / "log"
    with platforms.running([sys.executable, "-c", PROGRAM], log) as driver:
        for name in ("collecting", "writing"):
            interrupt_once_it_hangs(driver, tmp_path / name, log)
        assert driver.wait(300) == 0, log.read_text()
    for name in ("collecting", "writing"):
        assert f"interrupted while {name} and the session counts 7" in log.read_text()


def test_the_command_line_names_the_folder_to_resume(tmp_path):
    model, log = scenarios.Saboteur(tmp_path), tmp_path / "log"
    model.arm("hang", WHILE_WRITING_SHAP)
    with platforms.running(command_line(tmp_path, model), log) as driver:
        interrupt_once_it_hangs(driver, tmp_path, log)
        assert driver.wait(300) == 1
    (run,) = (tmp_path / "out").iterdir()
    assert log.read_text().endswith(f"repeat the command with --resume {run}\n")
    assert "Traceback" not in log.read_text()
    assert (run / "_staging/permutation/done.json").exists()
