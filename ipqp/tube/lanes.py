"""Short vectors of floats as values in compiled code.

LLVM vectorises only innermost loops, at half the width of AVX-512, and neither `exp` nor a search
for the largest entry. Written with `Lanes`, such loops keep their sums in registers. The vectors
are LLVM's own, so they compile for any processor. They take `+ - * /`, `abs`, `min` and `max`,
where the second operand may be a scalar.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils, codegen, config
from numba.extending import (
    lower_builtin,
    models,
    register_jitable,
    register_model,
    type_callable,
)

from ipqp.native.jit import KERNEL_OPTIONS
from ipqp.native.pointer import intrinsic

_FEATURES = config.CPU_FEATURES  # type: ignore[attr-defined]
if _FEATURES is None:
    _FEATURES = codegen.get_host_cpu_features()
BYTES = 128 if "+avx512f" in _FEATURES else 64  # Two registers, which hides their latency.
TAG_BITS = 11  # `tagged` tells this many bits' worth of positions apart.

# By precision: 2^r on [-1/2, 1/2], interpolated at Chebyshev nodes (errors 2e-7 and 6e-16).
POWERS_OF_TWO = {
    32: (1.0, 0.69314718056, 0.24022349038, 0.055503810138, 0.0096663685154, 0.0013381302545),
    64: (
        1.0,
        0.6931471805599462,
        0.24022650695910075,
        0.05550410866465167,
        0.009618129107618665,
        0.0013333558200794592,
        0.00015403530424776564,
        1.5252672924850722e-05,
        1.3215451633199157e-06,
        1.0205905413768813e-07,
        7.070977870963957e-09,
    ),
}
# `exp2` is zero below these. Smaller values would lead to subnormal products, which are slow.
SMALLEST_EXPONENT = {32: -40.0, 64: -80.0}
MANTISSA_BITS = {32: 23, 64: 52}
RECIPROCAL_BITS = 0x7EF311C7  # Minus the bits of a float32 x, these are the bits of about 1 / x.
FUSE = ("contract",)  # Having a flag also keeps Numba from adding "reassoc", which breaks `exp2`.

inlined = register_jitable(**KERNEL_OPTIONS, forceinline=True)


class Lanes(types.Type):
    """The Numba type of `BYTES` bytes of `dtype`."""

    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        self.count = BYTES * 8 // dtype.bitwidth
        super().__init__(f"Lanes({dtype})")


@register_model(Lanes)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Lanes) -> None:
        element = manager.lookup(kind.dtype).get_value_type()
        super().__init__(manager, kind, ir.VectorType(element, kind.count))


class _Emitter:
    """Writes the instructions of one operation on lanes of one type."""

    def __init__(self, context: Any, builder: Any, kind: Lanes) -> None:
        self.context, self.builder, self.kind = context, builder, kind
        self.bits = kind.dtype.bitwidth
        self.reals = context.get_value_type(kind)
        self.integers = ir.VectorType(ir.IntType(self.bits), kind.count)

    def indices(self, values: Any) -> Any:
        return ir.Constant(ir.VectorType(cgutils.int32_t, len(values)), list(values))

    def real(self, value: float) -> Any:
        return ir.Constant(self.reals, [value] * self.kind.count)

    def integer(self, value: int) -> Any:
        return ir.Constant(self.integers, [value] * self.kind.count)

    def spread(self, scalar: Any) -> Any:
        empty = ir.Constant(ir.VectorType(scalar.type, self.kind.count), ir.Undefined)
        first = self.builder.insert_element(empty, scalar, cgutils.int32_t(0))
        return self.builder.shuffle_vector(first, empty, self.indices([0] * self.kind.count))

    def lanes(self, value: Any, kind: Any) -> Any:
        if isinstance(kind, Lanes):
            return value
        return self.spread(self.context.cast(self.builder, value, kind, self.kind.dtype))

    def address(self, kind: Any, array: Any, position: Any) -> Any:
        data = self.context.make_array(kind)(self.context, self.builder, array).data
        return self.builder.bitcast(self.builder.gep(data, [position]), self.reals.as_pointer())

    def to_bits(self, value: Any) -> Any:
        return self.builder.bitcast(value, self.integers)

    def from_bits(self, value: Any) -> Any:
        return self.builder.bitcast(value, self.reals)

    def add(self, a: Any, b: Any) -> Any:
        return self.builder.fadd(a, b, flags=FUSE)

    def sub(self, a: Any, b: Any) -> Any:
        return self.builder.fsub(a, b, flags=FUSE)

    def mul(self, a: Any, b: Any) -> Any:
        return self.builder.fmul(a, b, flags=FUSE)

    def truediv(self, a: Any, b: Any) -> Any:
        return self.builder.fdiv(a, b, flags=FUSE)

    def max(self, a: Any, b: Any) -> Any:
        return self.builder.select(self.builder.fcmp_ordered(">", a, b), a, b)

    def min(self, a: Any, b: Any) -> Any:
        return self.builder.select(self.builder.fcmp_ordered("<", a, b), a, b)

    def abs(self, a: Any) -> Any:
        unsigned = self.integer((1 << self.bits - 1) - 1)
        return self.from_bits(self.builder.and_(self.to_bits(a), unsigned))

    def exp2(self, t: Any) -> Any:
        # Adding `shift` rounds t to an integer k, and leaves k in the low bits of the sum.
        builder, mantissa = self.builder, MANTISSA_BITS[self.bits]
        shift = self.real(1.5 * 2.0**mantissa)
        shifted = self.add(t, shift)
        r = self.sub(t, self.sub(shifted, shift))
        square, halves = self.mul(r, r), []  # Even and odd terms apart halve the latency.
        for first in range(2):
            *coefficients, value = (self.real(c) for c in POWERS_OF_TWO[self.bits][first::2])
            for coefficient in reversed(coefficients):
                value = self.add(self.mul(value, square), coefficient)
            halves.append(value)
        value = self.add(self.mul(halves[1], r), halves[0])
        exponent = builder.shl(self.to_bits(shifted), self.integer(mantissa))
        value = self.from_bits(builder.add(self.to_bits(value), exponent))
        matters = builder.fcmp_ordered(">", t, self.real(SMALLEST_EXPONENT[self.bits]))
        return builder.select(matters, value, self.real(0.0))

    def reciprocal(self, a: Any) -> Any:
        return self.from_bits(self.builder.sub(self.integer(RECIPROCAL_BITS), self.to_bits(a)))


def _define(function: Callable[..., Any], unary: bool = False) -> None:
    """Make `function`, in compiled code, the `_Emitter` method of the same name."""

    def one(a: Any) -> Any:
        return a if isinstance(a, Lanes) else None

    def two(a: Any, b: Any) -> Any:
        return one(a) if b == a or isinstance(b, types.Number) else None

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        emit = _Emitter(context, builder, signature.return_type)
        return getattr(emit, function.__name__)(*map(emit.lanes, values, signature.args))

    type_callable(function)(lambda context: one if unary else two)
    for rest in [()] if unary else [(Lanes,), (types.Number,)]:
        lower_builtin(function, Lanes, *rest)(generate)


def exp2(t: Any) -> Any:
    """2^t, for t up to a few. It is zero where t is NaN."""
    raise NotImplementedError("only compiled code has lanes")


def reciprocal(a: Any) -> Any:
    """1 / a to within an eighth, for positive float32 lanes. Far quicker than a division."""
    raise NotImplementedError("only compiled code has lanes")


for _function in (operator.add, operator.sub, operator.mul, operator.truediv, min, max):
    _define(_function)
for _unary in (abs, exp2, reciprocal):
    _define(_unary, unary=True)


@intrinsic
def width(typing_context: Any, array: Any) -> Any:
    """How many entries of `array` make one vector."""
    count = Lanes(array.dtype).count
    return types.intp(array), lambda context, *_: context.get_constant(types.intp, count)


@intrinsic
def filled(typing_context: Any, array: Any, value: Any) -> Any:
    """Lanes of `array`'s precision that all hold `value`."""
    kind = Lanes(array.dtype)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _Emitter(context, builder, kind).lanes(values[1], value)

    return kind(array, value), generate


@intrinsic
def load(typing_context: Any, array: Any, position: Any) -> Any:
    """The vector that starts at a flat position of a C-ordered array. Bounds are not checked."""
    kind = Lanes(array.dtype)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_Emitter(context, builder, kind).address(array, *values), align=1)

    return kind(array, types.intp), generate


@intrinsic
def store(typing_context: Any, array: Any, position: Any, lanes: Any) -> Any:
    """The inverse of `load`."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        address = _Emitter(context, builder, lanes).address(array, *values[:2])
        builder.store(values[2], address, align=1)
        return context.get_dummy_value()

    return types.none(array, types.intp, Lanes(array.dtype)), generate


@intrinsic
def tagged(typing_context: Any, lanes: Any, position: Any) -> Any:
    """Finite lanes with their positions in place of their last bits: `max` then finds both."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        emit = _Emitter(context, builder, lanes)
        first = emit.spread(builder.trunc(values[1], emit.integers.element))
        tags = builder.add(first, ir.Constant(emit.integers, list(range(lanes.count))))
        leading = builder.and_(emit.to_bits(values[0]), emit.integer(-1 << TAG_BITS))
        return emit.from_bits(builder.or_(leading, tags))

    return lanes(lanes, types.intp), generate


@intrinsic
def winner(typing_context: Any, lanes: Any) -> Any:
    """The position in the largest of some `tagged` lanes."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        emit, value = _Emitter(context, builder, lanes), values[0]
        while (half := value.type.count // 2) > 0:
            parts = (emit.indices(range(first, first + half)) for first in (0, half))
            value = emit.max(*[builder.shuffle_vector(value, value, part) for part in parts])
        bits = builder.bitcast(value, emit.integers.element)
        tag = builder.and_(bits, bits.type((1 << TAG_BITS) - 1))
        return builder.zext(tag, context.get_value_type(types.intp))

    return types.intp(lanes), generate


def aligned(shape: tuple[int, int], dtype: type) -> Any:
    """Like `np.empty`, starting on a cache line, so that no load straddles two."""
    size = shape[0] * shape[1] * np.dtype(dtype).itemsize
    raw = np.empty(size + BYTES, np.uint8)
    first = -raw.__array_interface__["data"][0] % BYTES
    return np.ndarray(shape, dtype, raw.data, first)
