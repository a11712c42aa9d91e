"""A back end whose three operations are methods of a Python object.

Each kind of back end compiles the whole loop again. This one is compiled once for all whose work
dwarfs a call to Python, and lets them use threads, SciPy or other machines. An exception in a
method, Ctrl-C included, passes through the loop to its caller.

`numba.objmode` would do the same, but needs Numba's runtime and compiles again in every process.
"""

import itertools
import weakref
from typing import Any, NamedTuple, Protocol

import numpy as np
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from ipqp.kkt.interface import factor, multiply, solve
from ipqp.native.jit import Floats, implements, kernel

FACTOR, SOLVE, MULTIPLY = range(3)


class Host(Protocol):
    """The operations of `kkt.interface`. A method must not keep its argument."""

    def factor(self, d: Floats) -> bool: ...

    def solve(self, v: Floats) -> None: ...

    def multiply(self, x: Floats) -> Floats: ...


class Hosted(NamedTuple):
    ticket: int
    counter: Floats  # Arguments and results cross here. The host lives as long as this does.


_tickets = itertools.count()
_hosts: dict[int, tuple[Host, weakref.ref[Floats]]] = {}


def build(host: Host, size: int) -> Hosted:
    """`size` is the order of the system."""
    ticket, counter = next(_tickets), np.empty(size)
    _hosts[ticket] = host, weakref.ref(counter, lambda _, drop=_hosts.pop: drop(ticket))  # type: ignore[misc]
    return Hosted(ticket, counter)


def _serve(ticket: int, operation: int, size: int) -> bool:
    host, counter = _hosts[ticket]
    vector = counter()[:size]  # type: ignore[index]
    with np.errstate(all="ignore"):  # As in compiled code. The loop looks for NaN itself.
        if operation == FACTOR:
            return host.factor(vector)
        if operation == SOLVE:
            host.solve(vector)
        else:
            vector[:] = host.multiply(vector)
    return True


@intrinsic
def _call_serve(typing_context: Any, ticket: Any, operation: Any, size: Any) -> Any:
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
        truth = python.object_istrue(result)
        python.decref(result)
        python.gil_release(gil)
        return cgutils.is_true(builder, truth)

    return types.boolean(types.int64, types.int64, types.int64), generate


@kernel
def _ask(kkt: Hosted, operation: int, argument: Floats, result: Floats) -> bool:
    for k in range(len(argument)):
        kkt.counter[k] = argument[k]
    worked = _call_serve(kkt.ticket, operation, len(argument))  # type: ignore[call-arg]
    for k in range(len(result)):
        result[k] = kkt.counter[k]
    return worked


@implements(factor, Hosted)
def _factor(kkt: Hosted, d: Floats, exact: bool) -> bool:
    return _ask(kkt, np.int64(FACTOR), d, d[:0])


@implements(solve, Hosted)
def _solve(kkt: Hosted, v: Floats) -> None:
    _ask(kkt, np.int64(SOLVE), v, v)


@implements(multiply, Hosted)
def _multiply(kkt: Hosted, x: Floats, out: Floats) -> None:
    _ask(kkt, np.int64(MULTIPLY), x, out)
