"""No kernel indexes outside an array. numba checks that only when it is told to.

The intrinsics of `jit.py` and `vectors.py` use pointers, which these checks do not see.
"""

import os
import sys

import pytest

from tests.cluster import installs
from tests.conftest import ROOT

# The split's decision is inlined into the kernel. Its table is a view of a longer array, so
# reading past the end is harmless where nothing checks it.
OVERRUN = """
import numpy as np
from spark_featimp.trees.ensemble import Tree
from spark_featimp.trees.flatten import flatten
from spark_featimp.trees.predict import predict

columns = [1, -1, -1], [2, -1, -1], [0] * 3, [0.0] * 3, [False] * 3, [2, 1, 1], [0.0, 1.0, 2.0]
tree = Tree(*map(np.array, columns), categories={0: [1]})
ensemble = flatten([tree], base=[0], player_of_column=[0], n_players=1)
ensemble.category_table = ensemble.category_table[:1]
try:
    predict(ensemble, ensemble.encode([np.ones(1)], 1))
    print("unnoticed")
except IndexError:
    print("caught")
"""


def python(*arguments, cache, checks):
    settings = {"NUMBA_BOUNDSCHECK": str(int(checks)), "NUMBA_CACHE_DIR": str(cache)}
    return installs.run(sys.executable, *arguments, cwd=ROOT, env=os.environ | settings)


def test_bounds_checks_catch_an_overrun_even_after_an_unchecked_run_filled_the_cache(tmp_path):
    assert python("-c", OVERRUN, cache=tmp_path, checks=False) == "unnoticed\n"
    assert python("-c", OVERRUN, cache=tmp_path, checks=True) == "caught\n"


@pytest.mark.slow
def test_the_kernel_tests_pass_with_bounds_checks(tmp_path):
    tests = "tests/trees/test_kernels.py", "tests/trees/test_masks.py"
    python("-m", "pytest", "-q", "-p", "no:cacheprovider", *tests, cache=tmp_path, checks=True)
