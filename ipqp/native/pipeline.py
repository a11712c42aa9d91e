"""Whole-program compilation.

Left alone, Numba optimises every function and turns it into machine code, and then does both again
for each caller, at every level. Here a kernel stays as LLVM IR until an entry point links it in.
"""

import gc
from types import SimpleNamespace
from typing import Any

from numba.core import codegen, compiler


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
        super()._optimize_final_module()


class KernelCompiler(compiler.Compiler):
    library: type = _Fragment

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
