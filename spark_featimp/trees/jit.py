"""Compile kernels, and supply the few machine operations that numba has no name for."""

from __future__ import annotations

import hashlib
import math
import os
from collections.abc import Callable
from functools import cache
from importlib import resources
from pathlib import Path
from typing import Any

import numba
import numba.extending
import numpy as np
from llvmlite import ir

# No fastmath flag that changes NaN, a division or the order of a sum: ties must stay ties.
# Kernels are serial, since Spark owns the cores.
_OPTIONS: dict[str, Any] = {
    "error_model": "numpy",
    "fastmath": {"contract", "nsz"},
    "nogil": True,
    "no_cfunc_wrapper": True,
}

LANES = 16
"""How many codes `lanes_in_range` compares at once."""


intrinsic: Any = numba.extending.intrinsic  # its stubs do not drop the first argument


def kernel(function: Callable[..., Any]) -> Any:
    """Compile a function on first use, and keep its machine code on disk where that is possible.

    A kernel may use functions and constants from its own file and from `trees/`. A change to any
    other file would not renew its machine code.

    In a named tuple that comes from Python, a field whose type varies, such as `codes`, must
    stand last. numba 0.57 overlooks the first fields when it picks the compiled form to call.
    """
    return _compiled(function, _OPTIONS)


def summing_kernel(function: Callable[..., Any]) -> Any:
    """Compile a kernel that may sum floats in any order, so that its sums run in vectors.

    The same input gives the same sum each time, but its last bits may differ between processors.
    """
    return _compiled(function, _OPTIONS | {"fastmath": {"reassoc", *_OPTIONS["fastmath"]}})


def _compiled(function: Callable[..., Any], options: dict[str, Any]) -> Any:
    source = function.__code__.co_filename
    # For a module in a zip, numba finds out only at the first call that it cannot write.
    if not os.path.isfile(source):
        return numba.njit(**options)(function)
    try:
        # numba watches only the kernel's own file, but it names the cache's files after this.
        function.__qualname__ += f"_{_cache_key(source)}"
        return numba.njit(cache=True, **options)(function)
    except (RuntimeError, OSError):  # nowhere to write
        return numba.njit(**options)(function)


@cache
def _cache_key(source: str) -> str:
    """Hash what a kernel in the file `source` is compiled from: that, `trees/` and the options."""
    files = [file for file in resources.files(__package__).iterdir() if file.name.endswith(".py")]
    settings = [getattr(numba.config, name) for name in ("BOUNDSCHECK", "OPT")]
    digest = hashlib.sha256(repr(settings).encode())
    for file in [Path(source), *sorted(files, key=lambda file: file.name)]:
        digest.update(file.read_bytes())
    return digest.hexdigest()[:12]


def inlined(function: Callable[..., Any]) -> Any:
    """Compile a function into the kernels that call it. Python cannot call it.

    It counts no references to its arrays, since that would halve a kernel's speed. So it must
    neither allocate an array nor return one, not even inside a tuple.
    """
    options: dict[str, Any] = {"no_cpython_wrapper": True, "forceinline": True, "_nrt": False}
    return numba.njit(**options, **_OPTIONS)(function)


def aligned_empty(shape: tuple[int, ...], dtype: type) -> np.ndarray:
    """Allocate an array at the start of a cache line, so that no vector in it straddles two."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    memory = np.empty(size + 63, np.uint8)
    return memory[-memory.ctypes.data % 64 :][:size].view(dtype).reshape(shape)


@intrinsic
def trailing_zeros(_typing: Any, word: Any) -> Any:
    """Return the position of the lowest set bit of a 64-bit word, or 64 for zero."""

    def emit(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        return builder.cttz(args[0], ir.Constant(ir.IntType(1), 0))

    return numba.int64(word), emit


@intrinsic
def leading_zeros(_typing: Any, word: Any) -> Any:
    """Count the zeros above the highest set bit of a 64-bit word, which are 64 for zero."""

    def emit(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        return builder.ctlz(args[0], ir.Constant(ir.IntType(1), 0))

    return numba.uint64(word), emit


@intrinsic
def count_bits(_typing: Any, word: Any) -> Any:
    """Count the set bits of a 64-bit word."""

    def emit(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        return builder.ctpop(args[0])

    return numba.int64(word), emit


@intrinsic
def lanes_in_range(_typing: Any, codes: Any, start: Any, low: Any, count: Any) -> Any:
    """Test `LANES` codes at once, and return the answers as bits.

    Bit k says whether `low <= codes.flat[start + k] < low + count`. This is one vector comparison.
    LLVM does not find it in the plain loop, which is five times slower.
    """

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        code = ir.IntType(codes.dtype.bitwidth)
        vector = ir.VectorType(code, LANES)

        def repeated(value: Any) -> Any:
            first = builder.insert_element(
                vector(ir.Undefined), builder.trunc(value, code), ir.IntType(32)(0)
            )
            return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), LANES)(None))

        data = context.make_array(signature.args[0])(context, builder, args[0]).data
        address = builder.bitcast(builder.gep(data, [args[1]]), vector.as_pointer())
        shifted = builder.sub(builder.load(address, align=1), repeated(args[2]))
        inside = builder.icmp_unsigned("<", shifted, repeated(args[3]))
        return builder.zext(builder.bitcast(inside, ir.IntType(LANES)), ir.IntType(64))

    return numba.int64(codes, numba.int64, numba.int64, numba.int64), emit


@intrinsic
def differing_bytes(_typing: Any, array: Any, flags: Any, first: Any, second: Any) -> Any:
    """Compare two runs of 64 bytes where a third is set, and return the answers as bits.

    Bit k says whether `flat[flags + k]` is 255 and `flat[first + k] != flat[second + k]`. Each
    flag must be 0 or 255. LLVM does not find these few vector comparisons in the plain loop.
    """

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vector = ir.VectorType(ir.IntType(8), 64)
        data = context.make_array(signature.args[0])(context, builder, args[0]).data
        flag, a, b = (
            builder.load(builder.bitcast(builder.gep(data, [start]), vector.as_pointer()), align=1)
            for start in args[1:]
        )
        differing = builder.and_(flag, builder.xor(a, b))
        return builder.bitcast(builder.icmp_unsigned("!=", differing, vector(None)), ir.IntType(64))

    return numba.int64(array, numba.int64, numba.int64, numba.int64), emit


@intrinsic
def add_differences(_typing: Any, out: Any, start: Any, table: Any, first: Any, second: Any) -> Any:
    """Add `table[byte k of first] - table[byte k of second]` to `out[start + k]`, for k below 8.

    All are 64-bit integers, and the lowest byte is byte 0. Loads limit the plain loop, which needs
    twice as many.
    """

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        word = ir.IntType(64)
        vector = ir.VectorType(word, 8)

        def address(argument: int, offset: Any) -> Any:
            array = context.make_array(signature.args[argument])(context, builder, args[argument])
            return builder.gep(array.data, [offset])

        def looked_up(positions: Any) -> Any:
            found = vector(ir.Undefined)
            for k in range(8):
                position = builder.and_(builder.lshr(positions, word(8 * k)), word(255))
                found = builder.insert_element(found, builder.load(address(2, position)), word(k))
            return found

        change = builder.sub(looked_up(args[3]), looked_up(args[4]))
        target = builder.bitcast(address(0, args[1]), vector.as_pointer())
        builder.store(builder.add(builder.load(target, align=8), change), target, align=8)
        return context.get_dummy_value()

    return numba.void(out, numba.int64, table, numba.int64, numba.int64), emit


@intrinsic
def add_transposed(_typing: Any, out: Any, starts: Any, table: Any, lines: Any) -> Any:
    """Add four lines of `table`, transposed, to four runs of `out`.

    That is `out.flat[starts[i] + k] += table[lines[k], i]` for i and k below 4, on doubles, with
    a table of shape (lines, 4). It transposes in registers. Sixteen scalar stores take three times
    as long, and LLVM keeps them, since it cannot rule out that the arrays overlap.
    """

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        def address(argument: int, offset: Any) -> Any:
            array = context.make_array(signature.args[argument])(context, builder, args[argument])
            vector = ir.VectorType(ir.DoubleType(), 4)
            return builder.bitcast(builder.gep(array.data, [offset]), vector.as_pointer())

        def pick(first: Any, second: Any, lanes: list[int]) -> Any:
            return builder.shuffle_vector(first, second, ir.VectorType(ir.IntType(32), 4)(lanes))

        offsets = (
            builder.shl(builder.extract_value(args[3], k), ir.IntType(64)(2)) for k in range(4)
        )
        a, b, c, d = (builder.load(address(2, offset), align=8) for offset in offsets)
        for i in range(4):
            pairs = [i % 2, 4 + i % 2, 2 + i % 2, 6 + i % 2]
            halves = [0, 1, 4, 5] if i < 2 else [2, 3, 6, 7]
            column = pick(pick(a, b, pairs), pick(c, d, pairs), halves)
            target = address(0, builder.extract_value(args[1], i))
            builder.store(builder.fadd(builder.load(target, align=8), column), target, align=8)
        return context.get_dummy_value()

    four = numba.types.UniTuple(numba.int64, 4)
    return numba.void(out, four, table, four), emit
