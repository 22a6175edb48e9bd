"""A model's program for batches of any size. Each form of it is compiled when a batch first needs it.

A batch has the arrays that its `Signature` is given, without padding.
"""

import gc
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from copy import copy
from functools import cache
from time import process_time
from typing import Literal, TypeAlias, TypeVar

import numpy as np
from numpy.typing import DTypeLike

from emlpc.algebra.matrices import Array
from emlpc.backends.c.knots import FEWEST_KNOTS
from emlpc.backends.c.lowering import FEW_ROWS, NATIVE, ONE_ROW, folded, tabulated_program, target_sets
from emlpc.backends.interface import interface_of
from emlpc.ir.blocks import BlockGraph
from emlpc.ir.program import Program
from emlpc.ir.scalers import Scaler
from emlpc.ir.signature import Role, Signature
from emlpc.ir.sizes import BATCH, Symbol
from emlpc.loops.plan.simplify import Results, simplified
from emlpc.lower.program import lower
from emlpc.native.compiled import Style, compiled, store, stored, stored_program
from emlpc.native.function import Function, TableFailed
from emlpc.native.jobs import Effort
from emlpc.native.keys import key_of
from emlpc.native.toolchain import required_compiler

T = TypeVar("T")
Form: TypeAlias = Literal["one row", "exact", "tabulated"]

# Folded weights are kept on disk only if they took this long, and are read faster than they were computed.
_SLOW, _BYTES_PER_SECOND = 0.1, 100e6


def _outputs(program: Program) -> Results:
    return program.outputs


class NativeNetwork:
    """Calling it with a batch gives the `results` of the model's program, which are its outputs by default.

    With `weights`, their own work is done once. Otherwise each call has them, under `Role.WEIGHT`.
    With `noisy`, it also has dropout's masks, under `Role.NOISE`. `tables` must be false if the results are
    derivatives by the data. `quick_tables` are for a step of training: see `lower/tables.py`.
    `effort` is less for a job that is shorter than its compilation: see `jobs.py`.
    A `program` that is lowered already serves for every form. `extra` is more C source for each library.

    A later process finds each form in the cache, and lowers nothing, unless `results` is a closure.
    """

    def __init__(
        self,
        graph: BlockGraph,
        dtype: DTypeLike,
        *,
        weights: Mapping[str, Array] | None = None,
        scalers: Mapping[str, Scaler] | None = None,
        results: Callable[[Program], Results] = _outputs,
        noisy: bool = False,
        tables: bool = True,
        quick_tables: bool = False,
        effort: Effort = "full",
        program: Program | None = None,
        extra: str = "",
    ) -> None:
        self.graph, self.dtype, self.signature = graph, np.dtype(dtype), Signature(interface_of(graph))
        self._weights, self._scalers, self._results, self._noisy = weights, scalers, results, noisy
        self._may_tabulate, self.effort = tables and self.dtype == np.float32, effort
        self._quick_tables, self._program, self._extra = quick_tables, program, extra
        self._forms = cache(self._form)

    def given(self, weights: Mapping[str, Array]) -> "NativeNetwork":
        """The same programs, for calls that all have these weights. The work on them is done in each call."""
        fixed, network = {Role.WEIGHT.of(name): x for name, x in weights.items()}, copy(self)

        def form(kind: Form) -> Function | None:
            return (own := self._forms(kind)) and own.given(fixed)

        network._forms = cache(form)
        return network

    def __call__(self, batch: Mapping[str, Array]) -> dict[str, Array]:
        """Listed edges are sorted by target for the call, and their results put back in order."""
        arrays, orders = self.arranged(batch)
        sizes = self.signature.sizes(arrays)

        def attempt(function: Function) -> dict[str, Array]:
            results = function(arrays, sizes)
            for name, rows, _, _ in function.program.operands[: len(results)] if orders else ():
                if rows in orders:
                    results[name] = results[name][orders[rows]]
            return results

        return self.call(attempt, sizes)

    def arranged(self, batch: Mapping[str, Array]) -> tuple[dict[str, Array], dict[Symbol, Array]]:
        """Return the arrays of a call, and the orders of `Signature.sorted_by_target`."""
        return self.signature.for_loops(batch)

    def call(self, attempt: Callable[[Function], T], sizes: Mapping[Symbol, int]) -> T:
        """Return `attempt` of the first of the `forms` for which it does not raise `TableFailed`."""
        for form in self.forms(sizes):
            with suppress(TableFailed):
                return attempt(form)
        raise AssertionError("the last form has no tables")

    def forms(self, sizes: Mapping[Symbol, int]) -> Iterator[Function]:
        """The form with tables, if they may pay at these sizes, and then the exact one."""
        may_pay = self._may_tabulate and self.effort == "full" and max(sizes.values()) >= 2 * FEWEST_KNOTS
        exact: Form = "one row" if len(sizes) == 1 and sizes[BATCH] <= FEW_ROWS else "exact"
        return filter(None, map(self._forms, ["tabulated", exact] if may_pay else [exact]))

    def _form(self, form: Form) -> Function | None:
        """Give None if no part of the model gets a table."""
        model = self.graph, self._program, self._scalers, self._weights, self._results
        style: Style = form if form == "one row" else "compact" if self.effort == "compact" else "tiles"
        options = form, style, self.dtype.name, self._noisy, self._quick_tables, self._extra
        key = key_of(model, options, required_compiler())
        if key and (entry := stored(key)):
            if entry[0] is None:
                return None
            if program := stored_program(bytes.fromhex(entry[0])):
                return Function(program, {}, self.dtype, entry[1])

        with _without_collections():
            start = process_time()
            if form != "tabulated":
                lowered = self._program or lower(
                    self.graph, self._scalers, ONE_ROW if form == "one row" else NATIVE
                )
            elif found := tabulated_program(self.graph, self._scalers, training=self._quick_tables):
                lowered = found
            else:
                store(key, None, {})
                return None
            results = simplified(self._results(lowered), self._noisy)
            rest, fixed = (results, {}) if self._weights is None else folded(results, self._weights)
            seconds = process_time() - start
            program = compiled(rest, target_sets(self.signature), self.dtype, style, self._extra)
        with np.errstate(over="ignore"):
            fixed = {name: np.asarray(x, self.dtype) for name, x in fixed.items()}
        size = sum(x.nbytes for x in fixed.values())
        if program.key and (not fixed or seconds >= max(_SLOW, size / _BYTES_PER_SECOND)):
            store(key, program.key.hex(), fixed)
        return Function(program, {}, self.dtype, fixed)


@contextmanager
def _without_collections() -> Iterator[None]:
    """Planning makes millions of objects and few cycles, so the collector would only search them in vain."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
