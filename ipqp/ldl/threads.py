"""Threads for compiled code, started afresh for each call.

They come from CPython's portable thread functions, which need no GIL. With no pool and no shared
state, they are safe after a fork and under several callers.
"""

import struct
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from ipqp.native.hints import inlined
from ipqp.native.jit import kernel
from ipqp.native.pointer import Pointer, address, intrinsic

SPINS = 400_000  # About 0.2 ms: by then the awaited thread may be in need of this core.
NAP_MICROSECONDS = 50
# A team meets at a gate on the heap: three 32-bit counters, and the address of the arguments.
ENTERED, LEFT, HOLDERS, ARGUMENTS = 0, 1, 2, 4
CLOSED = 2**16  # Added to ENTERED when no work is left.

_INT, _LONG, _ADDRESS = ir.IntType(32), ir.IntType(64), cgutils.voidptr_t
_C_LONG = ir.IntType(8 * struct.calcsize("L"))


def _call(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    shape = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, shape, name), arguments)


def _cell(context: Any, builder: Any, kind: Any, values: Any) -> Any:
    return builder.gep(address(context, builder, kind, values[0]), [values[1]])


def _add(builder: Any, cell: Any, amount: Any) -> Any:
    return builder.atomic_rmw("add", cell, amount, "acq_rel")


def _drop(builder: Any, gate: Any) -> None:
    """Give up one hold on a gate. The last to do so frees it."""
    held = _add(builder, builder.gep(gate, [_INT(HOLDERS)]), _INT(-1))
    with builder.if_then(builder.icmp_signed("==", held, _INT(1))):
        _call(builder, "PyMem_RawFree", ir.VoidType(), builder.bitcast(gate, _ADDRESS))


@intrinsic
def add(typing_context: Any, counters: Any, index: Any, amount: Any) -> Any:
    """Add to counters[index], atomically, and return what it was."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        old = _add(builder, _cell(context, builder, counters, values), values[2])
        return builder.sext(old, _LONG)

    return types.int64(counters, types.intp, types.int32), generate


@intrinsic
def post(typing_context: Any, flags: Any, index: Any, value: Any) -> Any:
    """Set flags[index]. A thread that `wait`s for it sees all that this one wrote before."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        builder.store_atomic(values[2], _cell(context, builder, flags, values), "release", 4)
        return context.get_dummy_value()

    return types.none(flags, types.intp, types.int32), generate


@intrinsic
def _peek(typing_context: Any, flags: Any, index: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load_atomic(_cell(context, builder, flags, values), "acquire", 4)

    return types.int32(flags, types.intp), generate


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
def wait(flags: Pointer, index: int, value: int) -> None:
    """Return once flags[index] is at least `value`."""
    inlined()
    spins = 0
    while _peek(flags, index) < value:
        spins += 1
        if spins > SPINS:
            _nap()


def _helper(context: Any, module: Any, call: Any, stored: Any) -> Any:
    """The C function that a helper runs, given the gate."""

    def define(shape: Any, name: str) -> tuple[Any, Any]:
        new = ir.Function(module, shape, module.get_unique_name(name))
        new.linkage = "internal"
        return new, ir.IRBuilder(new.append_basic_block())

    # A kernel can be called only from a function with Numba's convention.
    convention = context.call_conv
    body, builder = define(convention.get_function_type(types.none, [types.voidptr]), "body")
    slot = builder.gep(convention.get_arguments(body)[0], [_INT(4 * ARGUMENTS)])
    arguments = builder.load(builder.load(builder.bitcast(slot, stored.as_pointer())))
    call(builder, cgutils.unpack_tuple(builder, arguments))
    convention.return_native_none(builder)

    main, builder = define(ir.FunctionType(ir.VoidType(), [_ADDRESS]), "helper")
    gate = builder.bitcast(main.args[0], _INT.as_pointer())
    earlier = _add(builder, builder.gep(gate, [_INT(ENTERED)]), _INT(1))
    with builder.if_then(builder.icmp_signed("<", earlier, _INT(CLOSED))):
        convention.call_function(builder, body, types.none, [types.voidptr], main.args)
        _add(builder, builder.gep(gate, [_INT(LEFT)]), _INT(1))
    _drop(builder, gate)
    builder.ret_void()
    return main


def _launch(builder: Any, main: Any, helpers: Any, stored: Any) -> Any:
    """Make a gate and start the helpers. Without memory the gate is null, and there are none."""
    size = cgutils.intp_t(4 * ARGUMENTS + 8)
    block = _call(builder, "PyMem_RawCalloc", _ADDRESS, cgutils.intp_t(1), size)
    gate = builder.bitcast(block, _INT.as_pointer())
    with builder.if_then(cgutils.is_not_null(builder, gate)):
        slot = builder.gep(gate, [_INT(ARGUMENTS)])
        builder.store(stored, builder.bitcast(slot, stored.type.as_pointer()))
        builder.store(builder.add(helpers, _INT(1)), builder.gep(gate, [_INT(HOLDERS)]))
        with cgutils.for_range(builder, helpers):
            code = builder.bitcast(main, _ADDRESS)
            identity = _call(builder, "PyThread_start_new_thread", _C_LONG, code, block)
            with builder.if_then(builder.icmp_signed("==", identity, _C_LONG(-1))):
                _drop(builder, gate)
    return gate


@intrinsic
def _exists(typing_context: Any, gate: Any) -> Any:
    return types.boolean(gate), lambda _, builder, __, values: cgutils.is_not_null(builder, *values)


@intrinsic
def _release(typing_context: Any, gate: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        _drop(builder, values[0])
        return context.get_dummy_value()

    return types.none(gate), generate


def team(function: Callable[..., None]) -> Callable[..., None]:
    """A kernel `run(threads, arguments)`: function(*arguments), on up to that many threads.

    The calls must share out the work among themselves, so that any one of them could do it all.
    On a busy machine a helper may start late. It then finds the gate closed, and delays nobody.
    """

    @intrinsic
    def start(typing_context: Any, helpers: Any, arguments: Any) -> Any:
        kind = typing_context.resolve_value_type(function)
        call_signature = kind.get_call_type(typing_context, tuple(arguments), {})

        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            call = context.get_function(kind, call_signature)
            context.add_linking_libs(getattr(call, "libs", ()))
            # These stay in the caller's frame, which outlives every helper that enters.
            stored = cgutils.alloca_once_value(builder, values[1])
            main = _helper(context, builder.module, call, stored.type)
            return _launch(builder, main, values[0], stored)

        return types.CPointer(types.int32)(types.int32, arguments), generate

    @kernel
    def run(threads: int, arguments: tuple[Any, ...]) -> None:
        if threads == 1:
            function(*arguments)
            return
        gate = start(threads - 1, arguments)
        function(*arguments)
        if _exists(gate):
            wait(gate, LEFT, add(gate, ENTERED, CLOSED))
            _release(gate)

    return run
