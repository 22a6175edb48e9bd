"""Which changes of units a model's weights could undo. Scalers make only those, so they keep its meaning.

This is dimensional analysis. Every port and every learned map has an unknown logarithm of a scale, and a
block's unit is a linear form in them. Terms of a sum have one unit, `exp` and `tanh` take pure numbers,
and `grad(y, x)` has the unit of y over that of x: so an energy and its forces share a scale.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping
from itertools import product

import numpy as np

from emlpc.ir import blocks
from emlpc.ir.blocks import Block, BlockGraph, Slot

Unit = frozenset[tuple[int, float]]  # (unknown, exponent)

_PURE: Unit = frozenset()
_MOST_UNITS = 16  # in one block; more are made equal
_DEGREES = {"relu": 1.0, "abs": 1.0, "sqrt": 0.5}
_UNBOUNDED = ("exp", "softplus", "silu", "gelu", "elu")  # on learned values, these may stand for any unit


def _times(*factors: tuple[Unit, float]) -> Unit:
    total: dict[int, float] = defaultdict(float)
    for unit, power in factors:
        for unknown, exponent in unit:
            total[unknown] += power * exponent
    return frozenset((unknown, exponent) for unknown, exponent in total.items() if exponent)


class Units:
    def __init__(self, graph: BlockGraph) -> None:
        self.graph = graph
        self.ports = [*graph.inputs, *graph.outputs]
        self._unknowns: dict[Hashable, int] = {name: k for k, name in enumerate(self.ports)}
        self._zeros: set[Unit] = set()  # the constraints
        self._units: dict[Block, set[Unit]] = {}  # a block's copies may differ in unit
        self._first_use: dict[Slot, set[Unit]] = {}
        self._learned: set[Block] = set()
        for block in graph.blocks:
            if any(slots(block)) or not self._learned.isdisjoint(block.inputs):
                self._learned.add(block)
            units = self._infer(block, [self._units[x] for x in block.inputs])
            self._units[block] = units if len(units) <= _MOST_UNITS else self._equal(units)
        for name, results in graph.results.items():
            self._equal({self._unknown(name)}.union(*(self._units[y] for y in results)))

    def nearest_scales(self, wanted: Mapping[str, float], fixed: Iterable[str]) -> dict[str, float]:
        """A scale for each port, near the wanted ones in logarithm. The `fixed` ports keep the scale 1."""
        zeros = sorted(map(sorted, self._zeros | {self._unknown(name) for name in fixed}))
        constraints = np.zeros((len(zeros), len(self._unknowns)))
        for row, unit in zip(constraints, zeros, strict=True):
            for unknown, exponent in unit:
                row[unknown] = exponent
        values, vectors = np.linalg.eigh(constraints.T @ constraints)
        allowed = vectors[: len(self.ports), values < 1e-9]
        known = allowed[[self.ports.index(name) for name in wanted]]
        # An absolute cut-off: `known` may hold nothing but rounding.
        left, singular, right = np.linalg.svd(known, full_matrices=False)
        kept = singular > 1e-6
        logs = allowed @ right[kept].T @ (left[:, kept].T @ np.log(list(wanted.values())) / singular[kept])
        logs[np.abs(logs) < 1e-9] = 0.0
        return dict(zip(self.ports, np.exp(logs).tolist(), strict=True))

    def _unknown(self, key: Hashable) -> Unit:
        return frozenset({(self._unknowns.setdefault(key, len(self._unknowns)), 1.0)})

    def _equal(self, units: set[Unit]) -> set[Unit]:
        ordered = sorted(units, key=sorted)
        self._zeros |= {_times((ordered[0], 1), (other, -1)) for other in ordered[1:]}
        return set(ordered[:1])

    def _infer(self, block: Block, xs: list[set[Unit]]) -> set[Unit]:
        match block.op:
            case blocks.Read(port):
                return {self._unknown(port)}
            case blocks.Linear(terms):
                parts = [self._term(block, term.mixing, x) for term, x in zip(terms, xs, strict=True)]
                return (
                    parts[0] if len(parts) == 1 and not terms[0].basis else self._equal(set().union(*parts))
                )
            case blocks.Couple():
                return {_times(*((unit, 1) for unit in units)) for units in product(*xs)}
            case blocks.Pointwise(function, exponent) if function.endswith("power") or function in _DEGREES:
                return {_times((unit, _DEGREES.get(function, exponent))) for unit in xs[0]}
            case blocks.Pointwise(function):
                self._equal({_PURE, *xs[0]})
                return {self._unknown(block) if function in _UNBOUNDED and block in self._learned else _PURE}
            case blocks.Grad():
                return {_times((y, 1), (x, -1)) for y, x in product(*xs)}
            case blocks.Noise():
                return {_PURE}
        return set().union(*xs)

    def _term(self, block: Block, mixing: object, x: set[Unit]) -> set[Unit]:
        if not isinstance(mixing, Slot):
            return x
        if mixing in self._first_use:  # shared weights meet the same units each time
            self._equal(x | self._first_use[mixing])
        self._first_use.setdefault(mixing, x)
        return {self._unknown(next(slots(block)))}


def slots(block: Block) -> Iterator[Slot]:
    if isinstance(block.op, blocks.Linear):
        yield from (term.mixing for term in block.op.terms if isinstance(term.mixing, Slot))
