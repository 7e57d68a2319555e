"""Give kernels a vector of 64-bit words, which stays in registers and has `&`, `|` and `~`.

LLVM vectorises a plain loop over a few words only behind checks that its arrays do not overlap,
and stores every intermediate result. That takes three times as long. Nothing here checks bounds.
"""

from __future__ import annotations

import operator
from typing import Any

import numba
from llvmlite import ir
from numba.extending import lower_builtin, models, register_model, type_callable

from spark_featimp.trees.jit import intrinsic

VECTOR_WORDS = 16
_MACHINE_TYPE = ir.VectorType(ir.IntType(64), VECTOR_WORDS)


class _VectorType(numba.types.Type):
    """This is the vector's type in numba."""


_VECTOR = _VectorType("spark_featimp.vector")


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, _MACHINE_TYPE)


def _define(operation: Any, instruction: str, n_operands: int) -> None:
    """Have a Python operator on vectors compile to an LLVM instruction."""

    def typer(*operands: Any) -> Any:
        return _VECTOR if operands == (_VECTOR,) * n_operands else None

    def emit(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        return getattr(builder, instruction)(*args)

    unary, binary = (lambda a: typer(a)), (lambda a, b: typer(a, b))  # numba reads the signature
    type_callable(operation)(lambda _context: unary if n_operands == 1 else binary)
    lower_builtin(operation, *[_VECTOR] * n_operands)(emit)


_define(operator.and_, "and_", 2)
_define(operator.or_, "or_", 2)
_define(operator.invert, "not_", 1)


def _address(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    """Point to the vector at `flat[start]`, where the first two arguments are array and start."""
    data = context.make_array(signature.args[0])(context, builder, args[0]).data
    return builder.bitcast(builder.gep(data, [args[1]]), _MACHINE_TYPE.as_pointer())


@intrinsic
def load_words(_typing: Any, array: Any, start: Any) -> Any:
    """Return the vector that begins at `array.flat[start]`, in a contiguous array of words."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_address(context, builder, signature, args), align=8)

    return _VECTOR(array, numba.int64), emit


@intrinsic
def store_words(_typing: Any, array: Any, start: Any, vector: Any) -> Any:
    """Write a vector to `array.flat[start:]`, in a contiguous array of words."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        builder.store(args[2], _address(context, builder, signature, args), align=8)
        return context.get_dummy_value()

    return numba.void(array, numba.int64, _VECTOR), emit


@intrinsic
def full_words(_typing: Any) -> Any:
    """Return the vector with all bits set."""

    def emit(_context: Any, builder: Any, _signature: Any, _args: Any) -> Any:
        return builder.not_(_MACHINE_TYPE(None))

    return _VECTOR(), emit


@intrinsic
def nonzero_words(_typing: Any, vector: Any) -> Any:
    """Return bits, of which bit k says whether a vector's word k is not zero."""

    def emit(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        is_nonzero = builder.icmp_unsigned("!=", args[0], _MACHINE_TYPE(None))
        return builder.zext(builder.bitcast(is_nonzero, ir.IntType(VECTOR_WORDS)), ir.IntType(64))

    return numba.int64(_VECTOR), emit
