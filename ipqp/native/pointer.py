"""Bare addresses for inner loops.

Indexing a Numba array by a signed integer tests for wrap-around, and passing one takes seven
words. Sparse algorithms do little else, so they run and compile faster on addresses.
"""

from collections.abc import Callable
from typing import Any, cast

import numpy as np
from numba import extending, types
from numba.np.arrayobj import populate_array
from numpy.typing import NDArray

from ipqp.native.cache import config

Indices = NDArray[np.int32]
Pointer = NDArray[Any]
# Numba's own annotation would have every caller pass the typing context.
intrinsic: Any = extending.intrinsic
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
def singles(typing_context: Any, doubles: Any) -> Any:
    """The memory at an address from `at`, as twice as many single-precision numbers."""
    checked = isinstance(doubles, types.Array)
    result = doubles.copy(dtype=types.float32) if checked else types.CPointer(types.float32)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        kind = context.get_value_type(types.CPointer(types.float32))
        first = builder.bitcast(address(context, builder, doubles, values[0]), kind)
        if not checked:
            return first
        count = context.make_array(doubles)(context, builder, values[0]).nitems
        view = context.make_array(result)(context, builder)
        populate_array(
            view, first, [builder.add(count, count)], [count.type(4)], count.type(4), None
        )
        return view._getvalue()

    return result(doubles), generate
