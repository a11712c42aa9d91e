"""Vectors of LANES doubles, and a register-blocked matrix product made from them.

The dense blocks of a sparse factor are mostly too small to repay a BLAS call, and their products
must be scattered. These are LLVM's generic vectors, so they compile for any processor.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils, codegen
from numba.extending import models, register_model

from ipqp.native.cache import config
from ipqp.native.pointer import address, intrinsic

_FEATURES = config.CPU_FEATURES
if _FEATURES is None:
    _FEATURES = codegen.get_host_cpu_features()
LANES = 8 if "+avx512f" in _FEATURES else 4
# A tile of the product is TILE rows by LANES columns, which fills half of the vector registers.
TILE = 2 * LANES
# Fill decays geometrically along a chain. Cut off here, its products never become subnormal
# numbers, on which processors are a hundred times slower.
NEGLIGIBLE = 1e-120

_DOUBLE, _INT = ir.DoubleType(), ir.IntType(32)
_VECTOR = ir.VectorType(_DOUBLE, LANES)
FUSE = ("contract",)


class _Vector(types.Type):
    def __init__(self) -> None:
        super().__init__(name="ipqp.Vector")


@register_model(_Vector)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, _VECTOR)


_vector = _Vector()


def _slot(builder: Any, base: Any, offset: Any) -> Any:
    return builder.bitcast(builder.gep(base, [offset]), _VECTOR.as_pointer())


def broadcast(builder: Any, x: Any, vector: Any = _VECTOR) -> Any:
    """For code generators: x in every lane."""
    first = builder.insert_element(vector(ir.Undefined), x, _INT(0))
    return builder.shuffle_vector(first, first, ir.VectorType(_INT, vector.count)(None))


def _prefetch(builder: Any, base: Any, offset: Any) -> None:
    shape = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, _INT, _INT, _INT])
    function = cgutils.get_or_insert_function(builder.module, shape, "llvm.prefetch.p0")
    line = builder.bitcast(builder.gep(base, [offset]), cgutils.voidptr_t)
    builder.call(function, [line, _INT(0), _INT(2), _INT(1)])  # To read, soon, as data.


def _operation(signature: Any, build: Callable[..., Any]) -> Any:
    """The typing and the code of an intrinsic. `build` sees arrays as addresses."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pairs = zip(signature.args, values, strict=True)
        result = build(builder, *(address(context, builder, *pair) for pair in pairs))
        return context.get_dummy_value() if signature.return_type is types.none else result

    return signature, generate


@intrinsic
def to_boundary(typing_context: Any, source: Any) -> Any:
    """How many entries to skip so that whole vectors do not straddle cache lines."""

    def build(builder: Any, pointer: Any) -> Any:
        index = cgutils.intp_t
        position = builder.lshr(builder.ptrtoint(pointer, index), index(3))
        return builder.and_(builder.neg(position), index(LANES - 1))

    return _operation(types.intp(source), build)


@intrinsic
def load(typing_context: Any, source: Any, offset: Any) -> Any:
    """source[offset:offset + LANES]."""
    return _operation(_vector(source, types.intp), lambda b, p, i: b.load(_slot(b, p, i), align=8))


@intrinsic
def prefetch(typing_context: Any, source: Any, offset: Any) -> Any:
    """Start to bring source[offset] into cache. It need not exist."""
    return _operation(types.none(source, types.intp), _prefetch)


@intrinsic
def store(typing_context: Any, target: Any, offset: Any, v: Any) -> Any:
    """target[offset:offset + LANES] = v."""
    signature = types.none(target, types.intp, v)
    return _operation(signature, lambda b, p, i, v: b.store(v, _slot(b, p, i), align=8))


@intrinsic
def splat(typing_context: Any, x: Any) -> Any:
    """x in every lane."""
    return _operation(_vector(types.float64), broadcast)


@intrinsic
def minus_product(typing_context: Any, c: Any, u: Any, v: Any) -> Any:
    """c - u v."""
    return _operation(c(c, u, v), lambda b, c, u, v: b.fsub(c, b.fmul(u, v, "", FUSE), "", FUSE))


@intrinsic
def scaled(typing_context: Any, u: Any, v: Any) -> Any:
    """u v, or zero where that is NEGLIGIBLE."""

    def build(builder: Any, u: Any, v: Any) -> Any:
        w = builder.fmul(u, v)
        below = builder.fcmp_ordered("<", w, _VECTOR([NEGLIGIBLE] * LANES))
        above = builder.fcmp_ordered(">", w, _VECTOR([-NEGLIGIBLE] * LANES))
        return builder.select(builder.and_(below, above), _VECTOR(None), w)

    return _operation(u(u, v), build)


@intrinsic
def total(typing_context: Any, v: Any) -> Any:
    """The sum of the lanes."""

    def build(builder: Any, v: Any) -> Any:
        half = LANES
        while half := half // 2:
            partners = ir.VectorType(_INT, LANES)([lane ^ half for lane in range(LANES)])
            v = builder.fadd(v, builder.shuffle_vector(v, v, partners))
        return builder.extract_element(v, _INT(0))

    return _operation(types.float64(v), build)


@intrinsic
def add_to_lane(typing_context: Any, v: Any, lane: Any, x: Any) -> Any:
    """v, with x added to one lane."""

    def build(builder: Any, v: Any, lane: Any, x: Any) -> Any:
        numbers = _VECTOR([float(i) for i in range(LANES)])
        chosen = builder.fcmp_ordered("==", numbers, broadcast(builder, lane))
        return builder.select(chosen, builder.fadd(v, broadcast(builder, x)), v)

    return _operation(v(v, types.float64, types.float64), build)


@intrinsic
def tile_product(typing_context: Any, a: Any, stride: Any, b: Any, depth: Any, out: Any) -> Any:
    """out[TILE j + i] = the sum over k < depth of a[stride k + i] b[LANES k + j]."""

    def build(builder: Any, a: Any, stride: Any, b: Any, depth: Any, out: Any) -> None:
        index = stride.type
        sums = [cgutils.alloca_once_value(builder, _VECTOR(None)) for _ in range(2 * LANES)]
        with cgutils.for_range(builder, depth) as loop:
            column = builder.gep(a, [builder.mul(loop.index, stride)])
            row = builder.gep(b, [builder.mul(loop.index, index(LANES))])
            halves = [builder.load(_slot(builder, column, index(i)), align=8) for i in (0, LANES)]
            for i in range(0, TILE, 8):  # The next tile: too many streams for the hardware.
                _prefetch(builder, column, index(TILE + 7 + i))
            for j in range(LANES):
                factor = broadcast(builder, builder.load(builder.gep(row, [index(j)])))
                for half, cell in zip(halves, sums[2 * j : 2 * j + 2], strict=True):
                    term = builder.fmul(half, factor, flags=FUSE)
                    builder.store(builder.fadd(builder.load(cell), term, flags=FUSE), cell)
        for i, cell in enumerate(sums):
            builder.store(builder.load(cell), _slot(builder, out, index(i * LANES)), align=8)

    return _operation(types.none(a, types.intp, b, types.intp, out), build)
