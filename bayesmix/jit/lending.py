"""Not counting references to a function's arguments, which its caller keeps alive.

Numba counts each array of a record in and out of every call, atomically. On small matrices that costs as much as the
arithmetic. A variable is *lent* if it is assigned once: an argument, or a field or view of a lent variable. It holds no
count of its own. Whatever keeps or returns it takes one as usual.

This builds on Numba's private classes, so it belongs to the tuned route of `bayesmix.jit.compiled`.
"""

from collections import defaultdict
from typing import Any

from numba import types
from numba.core import ir
from numba.core.compiler_machinery import register_pass
from numba.core.lowering import Lower
from numba.core.typed_passes import BaseNativeLowering


def _is_basic(index: Any) -> bool:
    """Whether an index of this type gives a view, and not a copy."""
    parts: Any = index if isinstance(index, types.BaseTuple) else [index]
    return all(isinstance(part, types.Integer | types.SliceType) for part in parts)


class _Lending(Lower):
    def _lender(self, value: Any) -> str | None:
        """The variable whose memory a value shares, if that is sure."""
        if isinstance(value, ir.Var):
            return value.name
        if not (isinstance(value, ir.Expr) and value.op in ("getattr", "getitem", "static_getitem", "exhaust_iter")):
            return None
        whole = self.typeof(value.value.name)
        if isinstance(whole, types.Array) and value.op.endswith("getitem"):
            index = value.index if value.op == "getitem" else value.index_var
            return value.value.name if index is not None and _is_basic(self.typeof(index.name)) else None
        return value.value.name if isinstance(whole, types.BaseTuple) else None

    def init(self) -> None:
        super().init()
        assigned = defaultdict(list)
        for block in self.blocks.values():
            for statement in block.find_insts(ir.Assign):
                assigned[statement.target.name].append(statement.value)
        once = {name: values[0] for name, values in assigned.items() if len(values) == 1}
        self.lent = {name for name, value in once.items() if isinstance(value, ir.Arg)}
        self.counting = True
        lenders = {name: self._lender(value) for name, value in once.items()}
        while True:
            borrowers = {name for name, lender in lenders.items() if lender in self.lent}
            if borrowers <= self.lent:
                break
            self.lent |= borrowers

    def _uncounted(self, is_lent: bool, action: Any, *args: Any, **keywords: Any) -> Any:
        self.counting = not is_lent
        result = action(*args, **keywords)
        self.counting = True
        return result

    def lower_assign(self, kind: Any, statement: Any) -> Any:
        is_lent, is_plain = statement.target.name in self.lent, isinstance(statement.value, ir.Arg | ir.Var)
        value = self._uncounted(is_lent and is_plain, super().lower_assign, kind, statement)
        if is_lent and not is_plain:  # This undoes the count that was just taken, and LLVM then removes both.
            self.decref(kind, value)
        return value

    def storevar(self, value: Any, name: str, argidx: int | None = None) -> None:
        self._uncounted(name in self.lent, super().storevar, value, name, argidx)

    def delvar(self, name: str) -> None:
        if name not in self.lent:
            super().delvar(name)

    def incref(self, kind: Any, value: Any) -> None:
        if self.counting:
            super().incref(kind, value)

    def decref(self, kind: Any, value: Any) -> None:
        if self.counting:
            super().decref(kind, value)


@register_pass(mutates_CFG=True, analysis_only=False)
class LendingLowering(BaseNativeLowering):
    """Numba's passage from typed code to LLVM's, with lent variables."""

    _name: Any = "bayesmix_lowering"
    lowering_class = _Lending
