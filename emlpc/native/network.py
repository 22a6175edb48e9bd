"""A model's program for batches of any size. Each form of it is compiled when a batch first needs it.

A batch has the arrays that its `Signature` is given, without padding.
"""

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import cached_property
from typing import NamedTuple, TypeVar

import numpy as np
from numpy.typing import DTypeLike

from emlpc.algebra.matrices import Array
from emlpc.backends.c.knots import FEWEST_KNOTS
from emlpc.backends.c.lowering import FEW_ROWS, NATIVE, ONE_ROW, folded, tabulated_program, target_sets
from emlpc.backends.interface import interface_of
from emlpc.ir.blocks import BlockGraph
from emlpc.ir.program import Program
from emlpc.ir.scalers import Scaler
from emlpc.ir.signature import Signature
from emlpc.ir.sizes import BATCH, Symbol
from emlpc.loops.plan.simplify import Results, simplified
from emlpc.lower.program import lower
from emlpc.native.function import Function, TableFailed, aligned

T = TypeVar("T")


class CompiledForm(NamedTuple):
    """A compiled program, and the weights that were folded for it."""

    function: Function
    fixed: Mapping[str, Array]


class NativeNetwork:
    """Calling it with a batch gives the `results` of the model's program, which are its outputs by default.

    With `weights`, their own work is done once. Otherwise each call has them, under `Role.WEIGHT`.
    With `noisy`, it also has dropout's masks, under `Role.NOISE`. `tables` must be false if the results are
    derivatives by the data. `quick_tables` are for a step of training: see `lower/tables.py`.
    `extra` is that of `Function`.
    """

    def __init__(
        self,
        graph: BlockGraph,
        dtype: DTypeLike,
        *,
        weights: Mapping[str, Array] | None = None,
        scalers: Mapping[str, Scaler] | None = None,
        results: Callable[[Program], Results] = lambda program: program.outputs,
        noisy: bool = False,
        tables: bool = True,
        quick_tables: bool = False,
        extra: str = "",
    ) -> None:
        self.graph, self.dtype, self.signature = graph, np.dtype(dtype), Signature(interface_of(graph))
        self._weights, self._scalers, self._results, self._noisy = weights, scalers, results, noisy
        self._may_tabulate = tables and self.dtype == np.float32
        self._quick_tables, self._extra = quick_tables, extra

    def __call__(self, batch: Mapping[str, Array]) -> dict[str, Array]:
        """Listed edges are sorted by target for the call, and their results put back in order."""
        arrays, orders = self.signature.sorted_by_target({**batch, **self.signature.pairs(batch)})
        sizes = self.signature.sizes(arrays)

        def attempt(form: CompiledForm) -> dict[str, Array]:
            results = form.function({**arrays, **form.fixed}, sizes)
            for name, buffer in form.function.schedule.results.items():
                if buffer.rows in orders:
                    results[name] = results[name][orders[buffer.rows]]
            return results

        return self.call(attempt, sizes)

    def call(self, attempt: Callable[[CompiledForm], T], sizes: Mapping[Symbol, int]) -> T:
        """Return `attempt` of the first of the `forms` for which it does not raise `TableFailed`."""
        for form in self.forms(sizes):
            with suppress(TableFailed):
                return attempt(form)
        raise AssertionError("the last form has no tables")

    def forms(self, sizes: Mapping[Symbol, int]) -> Iterator[CompiledForm]:
        """The form with tables, if they may pay at these sizes, and then the exact one."""
        if self._may_tabulate and max(sizes.values()) >= 2 * FEWEST_KNOTS and self._tabulated:
            yield self._tabulated
        yield self.one_row if len(sizes) == 1 and sizes[BATCH] <= FEW_ROWS else self._exact

    @cached_property
    def one_row(self) -> CompiledForm:
        return self._compiled(lower(self.graph, self._scalers, ONE_ROW), one_row=True)

    @cached_property
    def _exact(self) -> CompiledForm:
        return self._compiled(lower(self.graph, self._scalers, NATIVE))

    @cached_property
    def _tabulated(self) -> CompiledForm | None:
        program = tabulated_program(self.graph, self._scalers, training=self._quick_tables)
        return self._compiled(program) if program else None

    def _compiled(self, program: Program, one_row: bool = False) -> CompiledForm:
        form = simplified(self._results(program), self._noisy)
        results, fixed = (form, {}) if self._weights is None else folded(form, self._weights)
        function = Function(results, target_sets(self.signature), self.dtype, one_row, self._extra)
        return CompiledForm(function, {name: aligned(x, self.dtype) for name, x in fixed.items()})
