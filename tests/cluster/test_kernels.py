"""Kernels compile where nothing can be written, and their cache is never stale."""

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


CALLER = """
from spark_featimp.trees.jit import count_bits, kernel
from spark_featimp.trees.parts import OFFSET, scaled

@kernel
def answer(word):
    return scaled(count_bits(word)) + OFFSET + 1000 * (1 / (word - word) > 0)
"""
PARTS = """
from spark_featimp.trees.jit import inlined

OFFSET = 100

@inlined
def scaled(number):
    return 2 * number
"""
ASK = """
from spark_featimp.example import answer
try:
    print(answer(0b10110), "cached" if answer.stats.cache_hits else "compiled")
except ZeroDivisionError:
    print("raised")
"""
EDITS = [
    ("trees/parts.py", "OFFSET = 100", "OFFSET = 200", "1206 compiled"),
    ("trees/parts.py", "2 * number", "3 * number", "1209 compiled"),
    ("trees/jit.py", "ctpop(args[0])", "ctpop(builder.not_(args[0]))", "1383 compiled"),
    ("example.py", "1000", "2000", "2383 compiled"),
    ("trees/jit.py", '"error_model": "numpy"', '"error_model": "python"', "raised"),
]


def test_editing_a_constant_a_function_an_intrinsic_or_an_option_renews_the_cache(tmp_path):
    package = installs.copy_package(tmp_path)
    (package / "example.py").write_text(CALLER)
    (package / "trees/parts.py").write_text(PARTS)
    environment = {"PYTHONPATH": str(tmp_path), "PATH": os.environ["PATH"]}

    def ask():
        # Python's own bytecode cache would miss an edit that keeps a file's size and date.
        return installs.run(sys.executable, "-B", "-c", ASK, cwd=tmp_path, env=environment).strip()

    assert [ask(), ask()] == ["1106 compiled", "1106 cached"]
    for name, old, new, expected in EDITS:
        file, before = package / name, (package / name).stat()
        file.write_text(file.read_text().replace(old, new))
        os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
        assert ask() == expected, new
