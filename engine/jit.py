"""The one way that kernels are compiled.

Kernels are serial, because `parallel=True` aborts the process when called from several threads.
Numba's cache misses edits to a callee in another file, so a kernel calls only its own file's helpers.
"""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

_Function = TypeVar("_Function", bound=Callable[..., Any])

# Everything in fastmath except the promises that there is no NaN and no infinity.
_FAST = {"afn", "arcp", "contract", "nsz", "reassoc"}


def kernel(function: _Function) -> _Function:
    return cast(_Function, numba.njit(nogil=True, cache=True, fastmath=_FAST, error_model="numpy")(function))


def inlined(function: _Function) -> _Function:
    """A helper for kernels' inner loops, where a call that passes arrays would cost more than its work."""
    return cast(_Function, numba.njit(inline="always")(function))
