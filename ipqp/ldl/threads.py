"""Threads for compiled code, started for one call and gone when it returns.

They come from CPython's portable thread functions, which need no GIL. With no pool and no shared
state, they are safe after a fork and under several callers.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from ipqp.ldl.pointer import Pointer, address, short_loops
from ipqp.native.jit import kernel

SPINS = 400_000  # About 0.2 ms: by then the awaited thread may be in need of this core.
NAP_MICROSECONDS = 50

_INT, _LONG, _ADDRESS = ir.IntType(32), ir.IntType(64), cgutils.voidptr_t
_C_LONG = ir.IntType(types.ulong.bitwidth)


def _call(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    shape = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, shape, name), arguments)


@intrinsic
def take(typing_context: Any, counter: Any) -> Any:
    """Add one to counter[0], atomically, and return what it was."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        cell = address(context, builder, counter, values[0])
        return builder.sext(builder.atomic_rmw("add", cell, _INT(1), "acq_rel"), _LONG)

    return types.int64(counter), generate


@intrinsic
def post(typing_context: Any, flag: Any, value: Any) -> Any:
    """Set flag[0]. A thread that `wait`s for it sees all that this one wrote before."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        builder.store_atomic(values[1], address(context, builder, flag, values[0]), "release", 4)
        return context.get_dummy_value()

    return types.none(flag, types.int32), generate


@intrinsic
def _peek(typing_context: Any, flag: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load_atomic(address(context, builder, flag, values[0]), "acquire", 4)

    return types.int32(flag), generate


@intrinsic
def _nap(typing_context: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        lock = _call(builder, "PyThread_allocate_lock", _ADDRESS)
        with builder.if_then(cgutils.is_not_null(builder, lock)):
            for timeout in (0, NAP_MICROSECONDS):  # The second attempt can only time out.
                _call(builder, "PyThread_acquire_lock_timed", _INT, lock, _LONG(timeout), _INT(0))
            _call(builder, "PyThread_release_lock", ir.VoidType(), lock)
            _call(builder, "PyThread_free_lock", ir.VoidType(), lock)
        return context.get_dummy_value()

    return types.none(), generate


@kernel
def wait(flag: Pointer, value: int) -> None:
    """Return once flag[0] is at least `value`."""
    if _peek(flag) < value:
        _spin(flag, value)


@kernel
def _spin(flag: Pointer, value: int) -> None:
    short_loops()
    spins = 0
    while _peek(flag) < value:
        spins += 1
        if spins > SPINS:
            _nap()


def starter(function: Callable[..., None]) -> Any:
    """`start(count, *arguments)`, which runs a kernel on new threads and says how many it got.

    The arguments stay in the caller's frame, so it must not return before the threads are done.
    """

    def declare(typing_context: Any, count: Any, *arguments: Any) -> Any:
        kind = typing_context.resolve_value_type(function)
        call_signature = kind.get_call_type(typing_context, arguments, {})
        bundle = types.StarArgTuple.from_types(arguments)

        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            call, convention = context.get_function(kind, call_signature), context.call_conv
            context.add_linking_libs(getattr(call, "libs", ()))
            stored = cgutils.alloca_once_value(builder, values[1])

            def define(shape: Any, name: str) -> tuple[Any, Any]:
                new = ir.Function(builder.module, shape, builder.module.get_unique_name(name))
                new.linkage = "internal"
                return new, ir.IRBuilder(new.append_basic_block())

            # A kernel can be called only from a function with Numba's convention.
            body, inner = define(convention.get_function_type(types.none, [types.voidptr]), "body")
            given = inner.bitcast(convention.get_arguments(body)[0], stored.type)
            call(inner, cgutils.unpack_tuple(inner, inner.load(given)))
            convention.return_native_none(inner)
            main, outer = define(ir.FunctionType(ir.VoidType(), [_ADDRESS]), "thread")
            convention.call_function(outer, body, types.none, [types.voidptr], main.args)
            outer.ret_void()

            pointers = [builder.bitcast(pointer, _ADDRESS) for pointer in (main, stored)]
            started = cgutils.alloca_once_value(builder, _LONG(0))
            with cgutils.for_range(builder, values[0]):
                identity = _call(builder, "PyThread_start_new_thread", _C_LONG, *pointers)
                with builder.if_then(builder.icmp_signed("!=", identity, _C_LONG(-1))):
                    builder.store(builder.add(builder.load(started), _LONG(1)), started)
            return builder.load(started)

        return types.int64(types.int64, bundle), generate

    return intrinsic(declare)
