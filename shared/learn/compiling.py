"""How kernels are compiled: on first need, without the GIL, and cached on disk."""

from collections.abc import Callable
from functools import cached_property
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


class _Kernel:
    """Always all of its signatures, in one order, so that processes that compile at once write the same cache."""

    def __init__(self, function: Callable[..., Any], signatures: list[tuple[Any, ...]]) -> None:
        self.function, self.signatures = function, signatures

    @cached_property
    def compiled(self) -> Any:
        return numba.njit(self.signatures, nogil=True, **OPTIONS)(self.function)

    @property
    def _numba_type_(self) -> Any:
        """Lets one kernel call another."""
        return numba.typeof(self.compiled)

    def __call__(self, *arguments: Any) -> Any:
        return self.compiled(*arguments)


def kernel(*signatures: tuple[Any, ...]) -> Callable[[Function], Function]:
    def wrap(function: Function) -> Function:
        return cast("Function", _Kernel(function, list(signatures)))

    return wrap


class Formulas(dict[str, Any]):
    """Functions of one signature, by name, for kernels to call through a pointer."""

    def __init__(self, signature: Any) -> None:
        self.signature = signature
        self.sources: dict[str, Callable[..., None]] = {}

    def register(self, formula: Function) -> Function:
        self.sources[formula.__name__] = formula
        return formula

    def __missing__(self, name: str) -> Any:
        return self.setdefault(name, numba.cfunc(self.signature, **OPTIONS)(self.sources[name]))


def helper(function: Function) -> Function:
    """A part of kernels in the same file. (numba's cache does not notice changes in other files.)"""
    return cast("Function", numba.njit(inline="always", **OPTIONS)(function))
