"""Lets a back end call Python, to use threads or other machines.

An exception in the function, Ctrl-C included, passes through the loop to its caller.
`numba.objmode` would do the same, but needs Numba's runtime and compiles again in every process.
"""

import itertools
import weakref
from collections.abc import Callable
from typing import Any

from numba import types
from numba.core import cgutils

from ipqp.native.pointer import intrinsic

NO_TICKET = -1

_tickets = itertools.count()
_functions: dict[int, Callable[[int, int], None]] = {}


def register(function: Callable[[int, int], None], owner: Any) -> int:
    """A ticket for `call`, good while `owner` lives. The function must not refer to the owner."""
    ticket = next(_tickets)
    _functions[ticket] = function
    weakref.finalize(owner, _functions.pop, ticket)
    return ticket


def _serve(ticket: int, operation: int, count: int) -> None:
    _functions[ticket](operation, count)


@intrinsic
def call(typing_context: Any, ticket: Any, operation: Any, count: Any) -> Any:
    """Call the function that has this ticket with two integers."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        python = context.get_python_api(builder)
        gil = python.gil_ensure()
        serve = python.unserialize(python.serialize_object(_serve))
        arguments = [python.long_from_longlong(value) for value in values]
        result = python.call_function_objargs(serve, arguments)
        failed = cgutils.is_null(builder, result)
        for owned in (serve, *arguments):
            python.decref(owned)
        with builder.if_then(failed, likely=False):
            python.gil_release(gil)
            context.call_conv.return_exc(builder)
        python.decref(result)
        python.gil_release(gil)
        return context.get_dummy_value()

    return types.none(types.int64, types.int64, types.int64), generate
