"""Compiling kernels."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic

# numba's cache fails, at import or at the first call, when the package is zipped or read-only.
_CAN_CACHE = os.access(Path(__file__).parent, os.W_OK)
# Serial, because Spark already runs a task on each core.
_OPTIONS: dict[str, Any] = {"cache": _CAN_CACHE, "nogil": True, "error_model": "numpy"}
_LEAN_OPTIONS: dict[str, Any] = {**_OPTIONS, "_nrt": False}


def kernel(function: Callable[..., Any]) -> Any:
    return numba.njit(**_OPTIONS)(function)


def lean_kernel(function: Callable[..., Any]) -> Any:
    """Allocates nothing, so it can do without reference counts, which would cost more than its inner loops."""
    return numba.njit(**_LEAN_OPTIONS)(function)


def inlined(function: Callable[..., Any]) -> Any:
    """For helpers of inner loops, where a call would cost a reference count for each array."""
    return numba.njit(inline="always")(function)


def _prefetch(_typing: Any, array: Any, position: Any) -> Any:
    """Ask the processor to start loading `array[position]`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
        address = builder.bitcast(builder.gep(data, [arguments[1]]), cgutils.voidptr_t)
        int32 = ir.IntType(32)
        declaration = ir.FunctionType(ir.VoidType(), [address.type, int32, int32, int32])
        function = cgutils.get_or_insert_function(builder.module, declaration, "llvm.prefetch.p0")
        builder.call(function, [address, int32(0), int32(3), int32(1)])

    return numba.void(array, position), generate


def _reinterpret(result: Any) -> Any:
    def generate(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        return builder.bitcast(arguments[0], context.get_value_type(result))

    return intrinsic(lambda _typing, number: (result(number), generate))


prefetch: Any = intrinsic(_prefetch)
bits_of, float_of = _reinterpret(numba.int32), _reinterpret(numba.float32)
