"""The decorators that compile kernels with numba.

Kernels are serial, because `parallel=True` aborts the process when called from several threads.
Numba's cache misses edits to a callee in another file, so a kernel calls only its own file's helpers.
"""

import logging
from collections.abc import Callable
from functools import cache
from typing import Any, TypeVar, cast

import numba

_Function = TypeVar("_Function", bound=Callable[..., Any])

# Everything in fastmath except the promises that there is no NaN and no infinity.
_FAST_MATH = {"afn", "arcp", "contract", "nsz", "reassoc"}


def kernel(function: _Function) -> _Function:
    """Compile a function on its first call. The machine code is kept on disk, if any cache folder can be written."""
    compiled = numba.njit(nogil=True, fastmath=_FAST_MATH, error_model="numpy")(function)
    try:
        compiled.enable_caching()
    except RuntimeError:  # Numba found no folder that it can write.
        _warn_of_no_cache()
    return cast(_Function, compiled)


def inlined(function: _Function) -> _Function:
    """Compile a helper into the kernels that call it, where passing it arrays would cost more than its work."""
    return cast(_Function, numba.njit(inline="always")(function))


@cache
def _warn_of_no_cache() -> None:
    logging.getLogger("sonostream").warning(
        "No cache folder can be written, so every start compiles the kernels again. "
        "To avoid the wait, set NUMBA_CACHE_DIR to a folder of your own."
    )
