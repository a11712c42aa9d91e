"""SciPy's BLAS and LAPACK, for compiled code.

Each routine takes the arguments of its Fortran namesake, in the same order and with the same
column-major meaning. Scalars go by value. An array stands for the address of its first element,
so `a[offset:]` with a leading dimension names a submatrix. The first array picks single or double
precision. LAPACK routines return `info` instead of taking it.
"""

from typing import Any

import llvmlite.binding
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import get_cython_function_address, intrinsic

from ipqp.native.pointer import address


def _letter(letter: str) -> int:
    """An option letter, as a 32-bit integer whose first byte is right in either byte order."""
    return ord(letter) * 0x01010101


LOWER = _letter("L")
UPPER = _letter("U")
PLAIN = NON_UNIT = _letter("N")
TRANSPOSE = _letter("T")


def _routine(library: str, name: str) -> Any:
    # Calling by symbol name, not by address, is what lets the caller be cached on disk.
    for prefix in "sd":
        location = get_cython_function_address(f"scipy.linalg.cython_{library}", prefix + name)
        llvmlite.binding.add_symbol(f"ipqp_{prefix}{name}", location)

    def declare(typing_context: Any, *arguments: Any) -> Any:
        real = next(a.dtype for a in arguments if isinstance(a, types.Array | types.CPointer))
        symbol = f"ipqp_{'s' if real == types.float32 else 'd'}{name}"

        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            pointers = []
            for kind, value in zip(
                arguments, cgutils.unpack_tuple(builder, values[0]), strict=True
            ):
                if isinstance(kind, types.Array | types.CPointer):
                    pointers.append(address(context, builder, kind, value))
                else:
                    wanted = real if isinstance(kind, types.Float) else types.int32
                    scalar = context.cast(builder, value, kind, wanted)
                    pointers.append(cgutils.alloca_once_value(builder, scalar))
            info = cgutils.alloca_once_value(builder, context.get_constant(types.int32, 0))
            if library == "lapack":
                pointers.append(info)
            shape = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t] * len(pointers))
            function = cgutils.get_or_insert_function(builder.module, shape, symbol)
            builder.call(function, [builder.bitcast(p, cgutils.voidptr_t) for p in pointers])
            return builder.load(info)

        return types.int32(types.StarArgTuple.from_types(arguments)), generate

    declare.__name__ = name
    return intrinsic(declare)


gemm = _routine("blas", "gemm")
symv = _routine("blas", "symv")
syrk = _routine("blas", "syrk")
trsv = _routine("blas", "trsv")
potrf = _routine("lapack", "potrf")
tpqrt = _routine("lapack", "tpqrt")
trtri = _routine("lapack", "trtri")
