"""A numba intrinsic for the CPU's prefetch instruction."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic


def _emit_prefetch(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
    pointer, word = builder.inttoptr(arguments[0], ir.IntType(8).as_pointer()), ir.IntType(32)
    function_type = ir.FunctionType(ir.VoidType(), [pointer.type, word, word, word])
    function = builder.module.declare_intrinsic("llvm.prefetch.p0", fnty=function_type)
    builder.call(function, [pointer, word(0), word(3), word(1)])  # For reading, into every level of the data cache.


prefetch_address: Any = intrinsic(lambda _, address: (types.void(types.intp), _emit_prefetch))
"""Start loading the cache line at an integer address. This changes no value, and cannot fault."""
