"""How kernels are compiled, and the few machine operations that numba has no name for."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import Any

import numba
import numba.extending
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
    """Compile on first use, and keep the machine code on disk where that is possible."""
    # For a module in a zip, numba finds out only at the first call that it cannot write.
    is_file = os.path.isfile(function.__code__.co_filename)
    try:
        return numba.njit(cache=is_file, **_OPTIONS)(function)
    except (RuntimeError, OSError):  # nowhere to write
        return numba.njit(**_OPTIONS)(function)


def step(function: Callable[..., Any]) -> Any:
    """A part of a kernel, called from compiled code only."""
    # Steps allocate nothing. Counting references to their arrays would halve a kernel's speed.
    inlined: dict[str, Any] = {"no_cpython_wrapper": True, "forceinline": True, "_nrt": False}
    return numba.njit(**inlined, **_OPTIONS)(function)


@intrinsic
def trailing_zeros(_typing: Any, word: Any) -> Any:
    """The position of the lowest set bit of a 64-bit word; 64 for zero."""

    def emit(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        return builder.cttz(args[0], ir.Constant(ir.IntType(1), 0))

    return numba.int64(word), emit


@intrinsic
def count_bits(_typing: Any, word: Any) -> Any:
    """How many bits of a 64-bit word are set."""

    def emit(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        return builder.ctpop(args[0])

    return numba.int64(word), emit


@intrinsic
def lanes_in_range(_typing: Any, codes: Any, start: Any, low: Any, count: Any) -> Any:
    """Bit k says whether `low <= codes.flat[start + k] < low + count`, for k below `LANES`.

    One vector comparison. LLVM does not find it in the plain loop, which is five times slower.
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
