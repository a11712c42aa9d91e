"""Whole-program compilation.

Left alone, Numba optimises every function and turns it into machine code, and then does both again
for each caller, at every level. Here a kernel stays as LLVM IR until an entry point links it in.
"""

import gc
import operator
from types import SimpleNamespace
from typing import Any

import llvmlite.binding
from numba.core import codegen, compiler, compiler_machinery, ir_utils, untyped_passes


class _Fragment(codegen.JITCodeLibrary):
    """IR that is only ever linked into other libraries."""

    @property
    def codegen(self) -> Any:
        return SimpleNamespace(set_env=lambda name, environment: None)

    def _optimize_functions(self, ll_module: Any) -> None:
        ll_module.data_layout = self._codegen._data_layout

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True

    def get_pointer_to_function(self, name: str) -> int:
        return 0


class _Program(codegen.JITCodeLibrary):
    def _optimize_final_module(self) -> None:
        # LLVM may change the signature of a private function, so unused fields of the named
        # tuples stop being passed.
        for function in self._final_module.functions:
            if function.linkage.name == "linkonce_odr" and function.name.startswith("_ZN"):
                function.linkage = "internal"
        self._optimize()

    def _optimize(self) -> None:
        super()._optimize_final_module()


class _CompactProgram(_Program):
    def _optimize(self) -> None:
        tuning = llvmlite.binding.create_pipeline_tuning_options(speed_level=2)
        tuning.loop_vectorization, tuning.slp_vectorization = True, False
        tuning.loop_unrolling = tuning.loop_interleaving = False
        passes = llvmlite.binding.create_pass_builder(self._codegen._tm, tuning)
        passes.getModulePassManager().run(self._final_module, passes)


@compiler_machinery.register_pass(mutates_CFG=False, analysis_only=False)
class _Squares(compiler_machinery.FunctionPass):
    """Turns x ** 2 into x * x. Numba makes it a loop, and only unrolling would undo that."""

    _name = "ipqp_squares"

    def __init__(self) -> None:
        compiler_machinery.FunctionPass.__init__(self)

    def run_pass(self, state: Any) -> bool:
        for block in state.func_ir.blocks.values():
            for expression in block.find_exprs("binop"):
                if expression.fn is operator.pow:
                    power = ir_utils.guard(ir_utils.find_const, state.func_ir, expression.rhs)
                    if type(power) is int and power == 2:
                        expression.fn, expression.rhs = operator.mul, expression.lhs
        return True


class KernelCompiler(compiler.Compiler):
    library: type = _Fragment

    def define_pipelines(self) -> Any:
        passes = compiler.DefaultPassBuilder.define_nopython_pipeline(self.state)
        passes.add_pass_after(_Squares, untyped_passes.IRProcessing)
        passes.finalize()
        return [passes]

    def compile_extra(self, func: Any) -> Any:
        self.state.library = self.library(self.state.targetctx.codegen(), func.__qualname__)
        self.state.library.enable_object_caching()
        return super().compile_extra(func)


class EntryCompiler(KernelCompiler):
    library = _Program

    def compile_extra(self, func: Any) -> Any:
        collecting = gc.isenabled()
        gc.disable()  # It would scan the compiler's many objects again and again.
        try:
            return super().compile_extra(func)
        finally:
            if collecting:
                gc.enable()


class CompactCompiler(EntryCompiler):
    library = _CompactProgram
