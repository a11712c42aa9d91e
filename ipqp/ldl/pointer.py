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


def _hint(*attributes: str) -> Any:
    """A call that gives LLVM these attributes for the function that it is in."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        for attribute in attributes:
            builder.function.attributes.add(attribute)
        return context.get_dummy_value()

    return intrinsic(lambda typing_context: (types.none(), generate))


# For a function whose loops turn only a few times: do not unroll or vectorise them.
short_loops = _hint("optsize", "noimplicitfloat", "noinline")
# For a small function that such a one calls, where it would otherwise stay a call.
inlined = _hint("alwaysinline")
