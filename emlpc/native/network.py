"""A model's program for batches of any size. Each form of it is compiled when a batch first needs it.

A batch is the arrays of `samples/batches.py`, without padding; or, without sets, the inputs as (rows, size).
"""

from collections.abc import Callable, Mapping
from functools import cached_property, partial
from typing import NamedTuple, TypeVar

import numpy as np
from numpy.typing import DTypeLike

from emlpc.algebra.matrices import Array
from emlpc.backends.c.lowering import folded, homes_of, native_program
from emlpc.ir import tensors as t
from emlpc.ir.blocks import BlockGraph, Scaler
from emlpc.ir.program import Program
from emlpc.ir.sets import Edges, Listed, Plain
from emlpc.ir.sizes import BATCH, Symbol
from emlpc.loops.simplify import Results, simplified
from emlpc.lower.tables import KNOT, KNOTS, next_knot_count, tabulated_blocks
from emlpc.native.function import Function, TableFailed, aligned

T = TypeVar("T")

FEW_ROWS = 6  # a model without sets takes up to so many one by one


class Form(NamedTuple):
    """A compiled program, and the weights that were folded for it."""

    function: Function
    fixed: Mapping[str, Array]


class NativeNetwork:
    """Calling it with a batch gives the `results` of the model's program, which are its outputs by default.

    With `weights`, their own work is done once. Otherwise each call has them, under `weight_name`.
    With `noisy`, it also has dropout's masks, under `noise_name`. `tables` must be false if the results are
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
        self.graph, self.dtype = graph, np.dtype(dtype)
        self._weights, self._scalers, self._results, self._noisy = weights, scalers, results, noisy
        self._may_tabulate = tables and self.dtype == np.float32  # no table is good to float64's rounding
        self._quick_tables, self._extra = quick_tables, extra
        self._forms: dict[tuple[bool, bool], Form] = {}

    def __call__(self, batch: Mapping[str, Array]) -> dict[str, Array]:
        def attempt(form: Form, knots: dict[str, Array], sizes: dict[Symbol, int]) -> dict[str, Array]:
            return self._run(form, {**batch, **knots}, sizes)

        return self.first_to_pass(attempt, row_counts(self.graph, batch))

    def first_to_pass(
        self,
        attempt: Callable[[Form, dict[str, Array], dict[Symbol, int]], T],
        sizes: Mapping[Symbol, int],
        knots: int | None = None,
    ) -> T:
        """`attempt(form, its knots, all sizes)`, with ever larger tables while it raises `TableFailed`.

        `knots` is the size of the first table, or 0 for none. The last resort has no table.
        """
        counts = (sizes[Symbol(name)] for name, one in self.graph.sets.items() if isinstance(one, Edges))
        edges = max(counts, default=0)
        knots = next_knot_count(edges) if knots is None else knots
        while knots and self._tabulated:
            numbers = {KNOTS: np.arange(knots, dtype=self.dtype)}
            try:
                return attempt(self.form(tabulated=True), numbers, {**sizes, KNOT: knots})
            except TableFailed as failure:
                knots = next_knot_count(edges, knots, failure.excess)
        return attempt(self.form(one_row=len(sizes) == 1 and sizes[BATCH] <= FEW_ROWS), {}, dict(sizes))

    def form(self, tabulated: bool = False, one_row: bool = False) -> Form:
        if (tabulated, one_row) not in self._forms:
            exact = partial(native_program, self.graph, self._scalers, False, one_row=one_row)
            program = self._tabulated if tabulated else exact()
            assert program is not None
            results, fixed = simplified(self._results(program), self._noisy), {}
            if self._weights is not None:
                without_weights = folded(results)
                fixed = {k: aligned(x, self.dtype) for k, x in without_weights.values(self._weights).items()}
                results = dict(without_weights.results)
            function = Function(results, homes_of(self.graph), self.dtype, one_row, self._extra)
            self._forms[tabulated, one_row] = Form(function, fixed)
        return self._forms[tabulated, one_row]

    @property
    def has_tables(self) -> bool:
        return self._tabulated is not None

    @cached_property
    def _tabulated(self) -> Program | None:
        if not (self._may_tabulate and tabulated_blocks(self.graph)):
            return None
        program = native_program(self.graph, self._scalers, True, self._quick_tables)
        return program if any(s.tensor.op == t.Argument(KNOTS) for s in program.statements) else None

    def _run(self, form: Form, arrays: dict[str, Array], sizes: dict[Symbol, int]) -> dict[str, Array]:
        """Listed edges are sorted by target for the call, and their results put back in order."""
        function = form.function
        for name in self.graph.sets:
            if Symbol(f"{name}.pair") in function.listing.sets:
                pairs = pairs_within_samples(arrays[f"{name}.sample"])
                arrays[f"{name}.pair.source"], arrays[f"{name}.pair.target"] = pairs
                sizes[Symbol(f"{name}.pair")] = len(pairs[0])
        orders = {
            Symbol(name): np.argsort(arrays[f"{name}.target"], kind="stable")
            for name, one in self.graph.sets.items()
            if isinstance(one, Listed) and (np.diff(arrays[f"{name}.target"]) < 0).any()
        }
        for buffer in function.listing.arrays:
            if (
                buffer.rows in orders
                and buffer.name in arrays
                and buffer not in function.plan.results.values()
            ):
                arrays[buffer.name] = np.asarray(arrays[buffer.name])[orders[buffer.rows]]
        results = function({**arrays, **form.fixed}, sizes)
        for name, buffer in function.plan.results.items():
            if buffer.rows in orders:
                results[name] = results[name][np.argsort(orders[buffer.rows])]
        return results


def row_counts(graph: BlockGraph, batch: Mapping[str, Array]) -> dict[Symbol, int]:
    ends = {
        name: "target" if isinstance(one, Edges) else "sample"
        for name, one in graph.sets.items()
        if isinstance(one, Edges | Plain)
    }
    samples = batch["batch.real"] if "batch.real" in batch else next(iter(batch.values()))
    return {BATCH: len(samples)} | {Symbol(name): len(batch[f"{name}.{end}"]) for name, end in ends.items()}


def pairs_within_samples(samples: Array) -> tuple[Array, Array]:
    """The sources and targets of all ordered pairs, by target, for elements that are sorted by sample."""
    starts, stops = (np.searchsorted(samples, samples, side) for side in ("left", "right"))
    counts = stops - starts
    target = np.repeat(np.arange(len(samples)), counts)
    source = np.arange(len(target)) - np.repeat(np.cumsum(counts) - counts - starts, counts)
    return source.astype(np.int32), target.astype(np.int32)
