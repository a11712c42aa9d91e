"""Calls from one entry point to another by address, so that the callee is not compiled again."""

from collections.abc import Hashable
from typing import Any

from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from ipqp.native.jit import Unchecked


def address(function: Unchecked, key: Hashable) -> int:
    """Where the form that has already run under `key` lies in this process."""
    form = next(f for f in function.dispatcher.overloads.values() if f.entry_point is function[key])
    return int(form.library.get_pointer_to_function(form.fndesc.llvm_func_name))


@intrinsic
def call(typing_context: Any, where: Any, arguments: Any) -> Any:
    """Call the form at an `address`. It must take these very types, and return an integer."""
    kinds = tuple(arguments)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        convention = context.call_conv
        shape = convention.get_function_type(types.int64, kinds)
        callee = builder.inttoptr(values[0], shape.as_pointer())
        given = cgutils.unpack_tuple(builder, values[1])
        status, result = convention.call_function(builder, callee, types.int64, kinds, given)
        with builder.if_then(status.is_error, likely=False):
            convention.return_status_propagate(builder, status)
        return result

    return types.int64(types.int64, arguments), generate
