"""The decorators that compile this package. None of them compiles anything at import."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba.extending import overload, register_jitable
from numpy.typing import NDArray

from ipqp.native.cache import Cache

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
KERNEL_OPTIONS = OPTIONS | {"_nrt": False}


def kernel(function: Function) -> Function:
    """Code that compiled code calls, and that allocates nothing. Python may call it too, slowly."""
    return cast(Function, register_jitable(**KERNEL_OPTIONS)(function))


def allocating(function: Function) -> Function:
    """Like `kernel`, for code that makes or returns arrays."""
    return cast(Function, register_jitable(**OPTIONS, _nrt=True)(function))


def entry(function: Function) -> Function:
    """Code that Python calls. It compiles on first use, is cached on disk and releases the GIL."""
    dispatcher = numba.njit(nogil=True, **OPTIONS)(function)
    dispatcher._cache = Cache(function)
    return cast(Function, dispatcher)


def implements(operation: Callable[..., Any], kind: type) -> Callable[[Function], Function]:
    """Make a kernel the body of `operation` where the first argument is the named tuple `kind`."""

    def register(function: Function) -> Function:
        def choose(first: Any, *rest: Any) -> Function | None:
            return function if getattr(first, "instance_class", None) is kind else None

        overload(operation, jit_options=KERNEL_OPTIONS, strict=False)(choose)
        return function

    return register
