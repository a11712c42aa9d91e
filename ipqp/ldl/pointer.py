"""Bare addresses for inner loops.

Indexing a Numba array by a signed integer tests for wrap-around, and passing one takes seven
words. Sparse algorithms do little else, so they run and compile faster on addresses.
"""

from collections.abc import Callable
from typing import Any, cast

import numba
import numpy as np
from numba import extending, types
from numba.np.arrayobj import populate_array
from numpy.typing import NDArray

Indices = NDArray[np.int32]
Pointer = NDArray[Any]
# Numba's own annotation would have every caller pass the typing context.
intrinsic: Any = extending.intrinsic
config: Any = numba.config  # Its attributes are made at run time.
# An index as a 64-bit integer, so that a kernel is compiled for that type alone.
wide: Callable[[Any], int] = cast(Any, np.int64)


def address(context: Any, builder: Any, kind: Any, value: Any) -> Any:
    """For code generators: the address in an array, or any other value as it is."""
    if isinstance(kind, types.Array):
        return context.make_array(kind)(context, builder, value).data
    return value


@intrinsic
def at(typing_context: Any, array: Any, offset: Any) -> Any:
    """`array.ravel()[offset:]` without a length, for a contiguous array or another such address.

    It does not keep the array alive, so use it on arguments only. With NUMBA_BOUNDSCHECK=1 the
    length is kept, and every access is checked.
    """
    checked = bool(config.BOUNDSCHECK)
    result = types.Array(array.dtype, 1, "C") if checked else types.CPointer(array.dtype)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        base, skip = values
        if isinstance(array, types.CPointer):
            return builder.gep(base, [skip])
        whole = context.make_array(array)(context, builder, base)
        address = builder.gep(whole.data, [skip])
        if not checked:
            return address
        view = context.make_array(result)(context, builder)
        length = builder.sub(whole.nitems, skip)
        populate_array(view, address, [length], [whole.itemsize], whole.itemsize, None)
        return view._getvalue()

    return result(array, types.intp), generate


@intrinsic
def short_loops(typing_context: Any) -> Any:
    """Tell LLVM not to unroll or vectorise this function's loops, which turn only a few times."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        for attribute in ("optsize", "noimplicitfloat", "noinline"):
            builder.function.attributes.add(attribute)
        return context.get_dummy_value()

    return types.none(), generate
