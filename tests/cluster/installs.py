"""Copies of the package outside the checkout, and interpreters that cannot see the checkout."""

import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

from tests.conftest import ROOT

LIBRARIES = sysconfig.get_path("purelib")


def run(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
    return done.stdout


def copy_package(folder):
    ignore = shutil.ignore_patterns("__pycache__")
    return shutil.copytree(ROOT / "spark_featimp", folder / "spark_featimp", ignore=ignore)


def zip_package(folder):
    source = copy_package(folder / "source").parent
    return Path(shutil.make_archive(folder / "spark_featimp", "zip", source))


def python_without_the_package(folder):
    """A new environment that borrows this one's libraries, but not its editable install."""
    run(sys.executable, "-m", "venv", "--without-pip", folder)
    (packages,) = folder.glob("lib/*/site-packages")
    (packages / "libraries.pth").write_text(LIBRARIES)
    return folder / "bin/python"
