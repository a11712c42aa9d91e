"""Calls that tell LLVM something about the function that they are in."""

from typing import Any

from llvmlite import ir
from numba import types

from ipqp.native.pointer import intrinsic


def _hint(*attributes: str, disjoint: bool = False) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        for attribute in attributes:
            builder.function.attributes.add(attribute)
        for argument in builder.function.args if disjoint else ():
            if str(getattr(argument.type, "pointee", "")) in ("double", "float", "i32"):
                argument.add_attribute("noalias")
        return context.get_dummy_value()

    return intrinsic(lambda typing_context: (types.none(), generate))


# Its loops turn only a few times: do not unroll or vectorise them.
short_loops = _hint("optsize", "noimplicitfloat", "noinline")
# It is small, and must not stay a call.
inlined = _hint("alwaysinline")
# Nothing that it writes through one array argument is touched through another, so its loops can be
# vectorised with no tests for overlap.
vector_loops = _hint("noinline", disjoint=True)
inlined_vector_loop = _hint("alwaysinline", disjoint=True)


@intrinsic
def larger(typing_context: Any, a: Any, b: Any) -> Any:
    """`max` for a running maximum, which it lets LLVM vectorise. A NaN may be lost."""

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> Any:
        flags = ("nnan", "nsz")
        return builder.select(builder.fcmp_ordered(">", *values, flags=flags), *values, flags=flags)

    return types.float64(types.float64, types.float64), generate


@intrinsic
def pick(typing_context: Any, condition: Any, a: Any, b: Any) -> Any:
    """`a if condition else b` with no branch, which could keep a loop from being vectorised."""
    kind = typing_context.unify_types(types.unliteral(a), types.unliteral(b))
    return kind(types.boolean, kind, kind), lambda context, builder, _, values: builder.select(
        *values
    )
