"""Compiles hot loops with numba."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

from numba import njit

Function = TypeVar("Function", bound=Callable[..., Any])


def compiled(function: Function, **options: Any) -> Function:
    """Compiles `function` on its first call, and keeps the result on disk where that is allowed."""
    try:
        return cast(Function, njit(cache=True, nogil=True, **options)(function))
    except RuntimeError:
        # Numba found no folder to write to, as in a read-only install with no home. Each process
        # then compiles again, unless $NUMBA_CACHE_DIR names a folder.
        return cast(Function, njit(nogil=True, **options)(function))
