"""The decorators that compile this package. None of them compiles anything at import."""

from collections.abc import Callable, Hashable
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba import types
from numba.extending import overload, register_jitable
from numpy.typing import NDArray

from ipqp.native.cache import Cache
from ipqp.native.pipeline import CompactCompiler, EntryCompiler, KernelCompiler

Function = TypeVar("Function", bound=Callable[..., Any])
Floats = NDArray[np.float64]
Ints = NDArray[np.int64]

# Any further fastmath flag would let LLVM drop tests for NaN and infinity.
OPTIONS: dict[str, Any] = {
    "fastmath": {"reassoc", "contract"},
    "error_model": "numpy",
    "no_cfunc_wrapper": True,
}
# Without Numba's runtime, passing or slicing an array costs no atomic reference count, and there
# is much less code to optimise. The price: such code cannot allocate, and it may return a view
# only inside a tuple and only to another kernel: a caller that counts references would free it.
KERNEL_OPTIONS: Any = OPTIONS | {
    "_nrt": False,
    "no_rewrites": True,
    "pipeline_class": KernelCompiler,
}


def kernel(function: Function) -> Function:
    """Code that compiled code calls, and that allocates nothing. Python may call it too, slowly."""
    return cast(Function, register_jitable(**KERNEL_OPTIONS)(function))


def _dispatcher(function: Callable[..., Any], options: dict[str, Any], compiler: type) -> Any:
    options = options | {"nogil": True, "pipeline_class": compiler}
    dispatcher: Any = numba.njit(**options)(function)
    dispatcher._cache = Cache(function)
    return dispatcher


def entry(function: Function) -> Function:
    """Code that Python calls. It compiles on first use, is cached on disk and releases the GIL."""
    return cast(Function, _dispatcher(function, OPTIONS, EntryCompiler))


def _plain(value: Any) -> Any:
    """The Numba type of a value, with every array taken as writable and C-contiguous."""
    if isinstance(value, np.ndarray):
        return types.Array(numba.from_dtype(value.dtype), value.ndim, "C")
    if isinstance(value, tuple):
        return types.BaseTuple.from_types([_plain(v) for v in value], type(value))
    return numba.typeof(value)


class Unchecked(dict[Hashable, Callable[..., Any]]):
    """An entry point without Numba's dispatch, which takes longer than a tiny solve.

    `function[key](*arguments)` runs the form compiled for the first arguments seen with that key.
    The caller vouches that later ones have the same types, and that all arrays are C-contiguous.
    Read-only arrays need no form of their own. Like a kernel, the function cannot allocate.
    """

    compiler: type = EntryCompiler

    def __init__(self, function: Callable[..., Any]) -> None:
        self.dispatcher = _dispatcher(function, KERNEL_OPTIONS, self.compiler)

    def __missing__(self, key: Hashable) -> Callable[..., Any]:
        def first_call(*arguments: Any) -> Any:
            self[key] = self.dispatcher.compile(tuple(_plain(a) for a in arguments))
            return self[key](*arguments)

        return first_call


class Compact(Unchecked):
    """The same, with no loop unrolled. That compiles sooner, and suits loops that may be short."""

    compiler = CompactCompiler


def implements(operation: Callable[..., Any], kind: type) -> Callable[[Function], Function]:
    """Make a kernel the body of `operation` where the first argument is the named tuple `kind`."""

    def register(function: Function) -> Function:
        def choose(first: Any, *rest: Any) -> Function | None:
            return function if getattr(first, "instance_class", None) is kind else None

        overload(operation, jit_options=KERNEL_OPTIONS, strict=False)(choose)
        return function

    return register
