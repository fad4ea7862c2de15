"""Optimising each piece of compiled code once for each entry from Python.

Numba links a function's callees into it, optimises the whole and makes machine code of it, and does all that again for
each of its callers. Here a callee stays unoptimised until an entry needs it.

This builds on Numba's private classes, so it belongs to the tuned route of `bayesmix.jit.compiled`.
"""

from collections.abc import Iterable
from types import SimpleNamespace
from typing import Any

from llvmlite.binding import Linkage, ModuleRef, create_pass_builder, create_pipeline_tuning_options
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler
from numba.core.typed_passes import NativeLowering

from bayesmix.jit.lending import LendingLowering


def _with_callees(module: ModuleRef, callees: Iterable[Any]) -> ModuleRef:
    """Link into a module all that it calls, however indirectly, each piece once."""
    seen, waiting = set(), list(callees)
    while waiting:
        library = waiting.pop()
        if library in seen:
            continue
        seen.add(library)
        if isinstance(library, _Callee):
            waiting += library._linking_libraries
            module.link_in(JITCodeLibrary._get_module_for_linking(library), preserve=True)
        else:
            module.link_in(library._get_module_for_linking(), preserve=True)
    return module


class _Callee(JITCodeLibrary):
    """One function's code, which is never run by itself."""

    def _optimize_functions(self, module: ModuleRef) -> None:
        module.data_layout = self._codegen._data_layout

    def finalize(self) -> None:
        self._finalized = True

    def get_pointer_to_function(self, name: str) -> int:
        self.finalize()
        return 0

    @property
    def codegen(self) -> Any:
        return SimpleNamespace(set_env=lambda *_: None) if self._finalized else self._codegen

    def _get_module_for_linking(self) -> ModuleRef:
        """For code that is not this package's."""
        return _with_callees(super()._get_module_for_linking().clone(), self._linking_libraries)


class _Entry(JITCodeLibrary):
    """A function that Python calls, with a private copy of all that it calls."""

    def finalize(self) -> None:
        own = {function.name for function in self.get_defined_functions()}
        _with_callees(self._final_module, self._linking_libraries)
        self._linking_libraries = []
        for function in self.get_defined_functions():
            if function.name not in own and not function.name.startswith("NRT_"):
                function.linkage = Linkage.private  # A name in the symbol table could be taken for the public copy's.
        super().finalize()

    def _optimize_final_module(self) -> None:
        # The hot loops are written as vectors. Unrolling the hundreds of others only makes work for the compiler.
        options = create_pipeline_tuning_options(speed_level=2)
        options.loop_unrolling = options.loop_interleaving = options.slp_vectorization = False
        passes, builder = self._codegen._module_pass_manager(opt=0, cost="cheap", loop_vectorize=False)
        passes.run(self._final_module, builder)
        builder = create_pass_builder(self._codegen._tm, options)
        passes = builder.getModulePassManager()
        passes.add_refprune_pass()
        passes.run(self._final_module, builder)


class Pipeline(Compiler):
    """Numba's compiler, with lent variables and one of the two libraries above."""

    def define_pipelines(self) -> list[Any]:
        (manager,) = super().define_pipelines()
        manager.passes = [(LendingLowering if step is NativeLowering else step, name) for step, name in manager.passes]
        manager.finalize()
        return [manager]

    def compile_extra(self, function: Any) -> Any:
        kind = _Callee if self.state.flags.no_cpython_wrapper else _Entry
        self.state.library = kind(self.state.targetctx.codegen(), function.__qualname__)
        self.state.library.enable_object_caching()
        return super().compile_extra(function)
