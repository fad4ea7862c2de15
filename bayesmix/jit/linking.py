"""Optimising each piece of compiled code once for each entry from Python.

Numba links a function's callees into it, optimises the whole and makes machine code of it, and does all that again for
each of its callers. Here a callee stays unoptimised until an entry needs it, which takes a quarter of the time.
"""

from collections.abc import Iterable
from types import SimpleNamespace
from typing import Any

from llvmlite.binding import Linkage, ModuleRef
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler


def _with_callees(module: ModuleRef, callees: Iterable[Any]) -> ModuleRef:
    """Link into a module all that it calls, however indirectly, each piece once."""
    seen, waiting = set(), list(callees)
    while waiting:
        if (library := waiting.pop()) in seen:
            continue
        seen.add(library)
        own = isinstance(library, _Callee)
        waiting += library._linking_libraries * own
        module.link_in((super(_Callee, library) if own else library)._get_module_for_linking(), preserve=True)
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


class Pipeline(Compiler):
    """Numba's compiler, with one of the two libraries above."""

    def compile_extra(self, function: Any) -> Any:
        kind = _Callee if self.state.flags.no_cpython_wrapper else _Entry
        self.state.library = kind(self.state.targetctx.codegen(), function.__qualname__)
        self.state.library.enable_object_caching()
        return super().compile_extra(function)
