"""The one way that kernels are compiled.

Kernels are serial, because `parallel=True` aborts the process when called from several threads.
Numba's cache misses edits to a callee in another file, so a kernel calls only its own file's helpers.
"""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
from llvmlite import ir
from numba.extending import intrinsic

_Function = TypeVar("_Function", bound=Callable[..., Any])

# Everything in fastmath except the promises that there is no NaN and no infinity.
_FAST = {"afn", "arcp", "contract", "nsz", "reassoc"}


def kernel(function: _Function) -> _Function:
    return cast(_Function, numba.njit(nogil=True, cache=True, fastmath=_FAST, error_model="numpy")(function))


def inlined(function: _Function) -> _Function:
    """A helper for kernels' inner loops, where a call that passes arrays would cost more than its work."""
    return cast(_Function, numba.njit(inline="always")(function))


@intrinsic
def prefetch(typing_context: Any, address: Any) -> tuple[Any, Callable[..., None]]:
    """Inside a kernel: start loading the cache line at this address, which is about to be written."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        pointer, word = ir.IntType(8).as_pointer(), ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [pointer, word, word, word])
        function = builder.module.declare_intrinsic("llvm.prefetch", fnty=kind)
        builder.call(function, [builder.inttoptr(arguments[0], pointer), word(1), word(3), word(1)])

    return numba.void(numba.int64), emit
