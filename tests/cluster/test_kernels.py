"""Compiled kernels where nothing can be written."""

import os
import sys

import pytest

from tests.cluster import installs

MODULE = """
from spark_featimp.trees.jit import count_bits, kernel

@kernel
def bits(word):
    return count_bits(word)
"""


def read_only(folder):
    # Permissions do not stop root, but a file in the way of a folder stops everybody.
    (folder / "spark_featimp/__pycache__").touch()
    return folder


def zipped(folder):
    archive = folder.parent / "package.zip"
    installs.run(sys.executable, "-m", "zipfile", "-c", archive, folder / "spark_featimp")
    return archive


def writable(folder):
    return folder


@pytest.mark.parametrize("install", [read_only, zipped, writable])
def test_a_kernel_compiles_without_a_home(tmp_path, install):
    package = installs.copy_package(tmp_path / "source")
    (package / "example.py").write_text(MODULE)
    place, home = install(package.parent), tmp_path / "home"
    home.touch()
    environment = {"PYTHONPATH": str(place), "HOME": str(home), "PATH": os.environ["PATH"]}
    program = "from spark_featimp import example; print(example.bits(0b10110))"
    assert installs.run(sys.executable, "-c", program, cwd=tmp_path, env=environment) == "3\n"
    assert any(tmp_path.rglob("*.nbi")) == (install is writable)
