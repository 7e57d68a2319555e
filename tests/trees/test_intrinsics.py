"""Each LLVM intrinsic gives what its plain twin gives."""

import numba
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from spark_featimp.trees import jit, vectors


@numba.njit
def trailing_zeros(word):
    return jit.trailing_zeros(word)


@numba.njit
def leading_zeros(word):
    return jit.leading_zeros(word)


@numba.njit
def combine_vectors(words, starts):
    a, b = vectors.load_words(words, starts[0]), vectors.load_words(words, starts[1])
    vectors.store_words(words, starts[2], a & ~b | b & ~a & vectors.full_words())
    return vectors.nonzero_words(a)


@numba.njit
def count_bits(word):
    return jit.count_bits(word)


@numba.njit
def lanes_in_range(codes, start, low, count):
    return jit.lanes_in_range(codes, start, low, count)


@numba.njit
def differing_bytes(array, flags, first, second):
    return jit.differing_bytes(array, flags, first, second)


@numba.njit
def add_differences(out, start, table, first, second):
    jit.add_differences(out, start, table, first, second)


@numba.njit
def add_transposed(out, starts, table, lines):
    jit.add_transposed(out, starts, table, lines)


@pytest.fixture
def random():
    return np.random.default_rng(0)


@pytest.fixture(params=[np.int64, np.uint64])
def words(request, random):
    """Return zero, all ones, each single bit, and random words with each number of low zeros."""
    shifts = np.arange(64, dtype=np.uint64)
    edges = np.array([0, 2**63 - 1, 2**64 - 1], np.uint64)
    shifted = random.integers(2**64, size=(4, 64), dtype=np.uint64) << shifts
    return np.concatenate([edges, np.uint64(1) << shifts, *shifted]).view(request.param)


def digits(word):
    """Spell the 64 bits of a word, the lowest first."""
    return f"{int(word) % 2**64:064b}"[::-1]


def set_bits(word):
    return [k for k, digit in enumerate(digits(word)) if digit == "1"]


def test_trailing_zeros(words):
    for word in words:
        assert trailing_zeros(word) == min(set_bits(word), default=64)


def test_leading_zeros(words):
    for word in [*words, *~words]:
        assert leading_zeros(word) == 63 - max(set_bits(word), default=-1)


@pytest.mark.parametrize("starts", [(0, 16, 32), (3, 41, 44), (7, 7, 0)])
def test_vectors_of_words(starts, random):
    words = random.choice([0, 0, -1, 1, 1 << 32, -(1 << 63), *random.integers(1 << 63, size=4)], 60)
    expected = words.copy()
    a, b, result = (expected[start : start + vectors.VECTOR_WORDS] for start in starts)
    nonzero, result[:] = np.flatnonzero(a).tolist(), a ^ b
    assert set_bits(combine_vectors(words, starts)) == nonzero
    assert_array_equal(words, expected)


def test_count_bits(words):
    for word in words:
        assert count_bits(word) == len(set_bits(word))


@pytest.mark.parametrize("dtype", [np.uint16, np.uint32])
def test_lanes_in_range(dtype, random):
    most = int(np.iinfo(dtype).max)
    # A signed comparison would go wrong at the middle, and a subtraction at either end.
    edges = [0, 1, 2, most // 2, most // 2 + 1, most - 1, most]
    codes = random.choice([*edges, *random.integers(most, size=5)], (2, 3, jit.LANES)).astype(dtype)
    ranges = [(low, end - low) for low in edges for end in edges if end >= low] + [(1, most)]
    for start in range(codes.size - jit.LANES + 1):
        lanes = codes.ravel()[start : start + jit.LANES].astype(np.int64)
        for low, count in ranges:
            expected = np.flatnonzero((low <= lanes) & (lanes < low + count)).tolist()
            assert set_bits(lanes_in_range(codes, start, low, count)) == expected


@pytest.mark.parametrize("flagged", [0, 0.5, 1])
def test_differing_bytes(flagged, random):
    array = random.choice([0, 1, 127, 128, 255], (3, 100)).astype(np.uint8)
    array[0] = 255 * (random.random(100) < flagged)
    flat = array.ravel()
    edges = [(0, 100, 100), (36, 100, 236)]  # a run against itself, and the array's last run
    for starts in [*edges, *random.integers([0, 100, 100], [37, 237, 237], (100, 3))]:
        flags, first, second = (flat[start : start + 64] for start in starts)
        expected = np.flatnonzero((flags != 0) & (first != second)).tolist()
        assert set_bits(differing_bytes(array, *starts)) == expected


@pytest.mark.parametrize("start", [0, 3, 12])
def test_add_differences(start, random):
    out, table = random.integers(-(2**60), 2**60, 20), random.integers(-(2**60), 2**60, 256)
    first, second = positions = random.choice([0, 1, 77, 127, 128, 255], (2, 8)).astype(np.uint8)
    expected = out.copy()
    expected[start : start + 8] += table[first] - table[second]
    add_differences(out, start, table, *positions.view(np.int64)[:, 0])
    assert_array_equal(out, expected)


@pytest.mark.parametrize("starts", [(0, 4, 8, 12), (23, 1, 14, 7), (5, 9, 9, 9), (0, 1, 2, 3)])
@pytest.mark.parametrize("lines", [(0, 1, 2, 3), (5, 0, 4, 2), (1, 1, 1, 1)])
def test_add_transposed(starts, lines, random):
    out, table = random.normal(size=(3, 9)), random.normal(size=(6, 4))
    table[2] = np.nan, np.inf, -0.0, 5e-324
    expected = out.flatten()
    for i, start in enumerate(starts):
        expected[start : start + 4] += table[list(lines), i]
    add_transposed(out, starts, table, lines)
    assert_array_equal(out.ravel(), expected)


def test_every_intrinsic_has_a_twin():
    kind = type(jit.count_bits)
    names = [name for name, value in vars(jit).items() if isinstance(value, kind)]
    assert [name for name in names if f"test_{name}" not in globals()] == []
