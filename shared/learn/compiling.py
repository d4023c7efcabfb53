"""How kernels are compiled: when their module is imported, without the GIL, and cached on disk."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
from numba import types

Function = TypeVar("Function", bound=Callable[..., Any])

# Reordering sums lets loops vectorise. The flags that assume finite values stay off,
# because a fit that blows up must be seen to.
OPTIONS = {"cache": True, "error_model": "numpy", "fastmath": {"reassoc", "contract", "nsz"}}

INTEGER = types.int64
REAL = types.float64
VECTOR = types.float64[::1]
MATRIX = types.float64[:, ::1]


def given(dtype: Any, dimensions: int = 1) -> Any:
    """The type of an array that a kernel only reads, so that mapped files are accepted too."""
    return types.Array(dtype, dimensions, "C", readonly=True)


def kernel(*signatures: tuple[Any, ...]) -> Callable[[Function], Function]:
    return cast("Callable[[Function], Function]", numba.njit(list(signatures), nogil=True, **OPTIONS))


def helper(function: Function) -> Function:
    """A part of kernels in the same file. (numba's cache does not notice changes in other files.)"""
    return cast("Function", numba.njit(inline="always", **OPTIONS)(function))
