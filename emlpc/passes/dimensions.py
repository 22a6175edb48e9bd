"""Which changes of units a model's weights could undo, by dimensional analysis.

Let each copy of each block be `scale` times as large in the source, on the data as it is, as in the network
on the scaled data. Its *unit* is log(scale). Each port and each learned block has an unknown unit: a learned
term can take any unit to any other, as W becomes W · scale out / scale in. Every other op gives equations:

    a + b          the units of a and b are equal
    a * b          unit(a) + unit(b)
    a ** p         p · unit(a); likewise `relu`, `abs`, `sqrt`, `inv` and `det`
    grad(y, x)     unit(y) − unit(x), so an energy and its forces share a scale
    f(a)           unit(a) = 0, and so is the result's: for any other function, and for constants

Any solution is a harmless change of units. A rule that sets more units equal than it must is always safe.

One more change is made, but only for data that would otherwise stay far from size 1: a `softplus` is taken to
round off at the data's size. No weights undo that. But it keeps the function's sign, and it breaks no
identity if the `softplus` has weights that reach no output in another way.
"""

from collections.abc import Collection, Hashable, Iterable, Mapping
from fractions import Fraction
from itertools import product

import numpy as np

from emlpc.ir import blocks
from emlpc.ir.blocks import Block, Slot
from emlpc.ir.functions import lookup
from emlpc.ir.learned import Wiring
from emlpc.passes.equations import ZERO, Equations, Form, combination, unknown
from emlpc.passes.offsets import has_private_weights

Unit = Form
Units = frozenset[Unit]  # those that a block's copies may have. A block that is zero fits any, and has none.

SELECTIONS = blocks.Join, blocks.Take  # they only rearrange copies
_PURE: Units = frozenset({ZERO})
_MINOR_SAY = 1e-3
_MOST_UNITS = 16  # in one block; more are set equal
_SOFT = "softplus", "silu", "gelu"  # a `relu` that is rounded off at a size of 1


class Dimensions:
    """The ports that are `fixed` keep their units. With `soft_units`, a `softplus` may take any."""

    def __init__(self, wiring: Wiring, fixed: Collection[str] = (), soft_units: bool = False) -> None:
        self.graph = graph = wiring.graph
        self._wiring, self._soft_units = wiring, soft_units
        self._ports = [*graph.inputs, *graph.outputs]
        # The ports come first, so that their units depend on no others.
        self._unknowns: dict[Hashable, int] = {name: k for k, name in enumerate(self._ports)}
        self._equations = Equations()
        found: dict[Block, Units] = {}
        for block in graph.blocks:
            units = self._infer(block, [found[source] for source in block.inputs])
            found[block] = units if len(units) <= _MOST_UNITS else self._all_equal(units)
        for name, results in graph.results.items():
            self._all_equal([self._unknown(name)], *(found[block] for block in results))
        for port in sorted(fixed):
            self._equations.equate(self._unknown(port), ZERO)

    def is_fixed(self, port: str) -> bool:
        return self._equations.reduced(self._unknown(port)) == ZERO

    def nearest_scales(
        self, wanted: Mapping[str, float], minor: Collection[str] = ()
    ) -> dict[Hashable, float]:
        """A scale for each port (by name) and learned block: the nearest to `wanted`, in logarithm.

        The `minor` ports give way to any others whose scales are tied to theirs.
        """
        exponents = np.zeros((len(wanted), len(self._ports)))
        for row, name in zip(exponents, wanted, strict=True):
            for number, exponent in self._equations.reduced(self._unknown(name)):
                row[number] = exponent
        logs = np.zeros(len(self._unknowns))
        used = np.flatnonzero(exponents.any(0))
        say = np.array([_MINOR_SAY if name in minor else 1.0 for name in wanted])
        weighted = say[:, None] * exponents[:, used]
        logs[used] = np.linalg.lstsq(weighted, say * np.log(list(wanted.values())))[0]
        for number, form in sorted(self._equations.solved.items()):
            logs[number] = sum(float(exponent) * logs[lower] for lower, exponent in form)
        with np.errstate(over="ignore"):
            return dict(zip(self._unknowns, np.exp(logs).tolist(), strict=True))

    def _unknown(self, key: Hashable) -> Unit:
        return unknown(self._unknowns.setdefault(key, len(self._unknowns)))

    def _all_equal(self, *groups: Iterable[Unit]) -> Units:
        """Set these units equal, and give one of them."""
        units = sorted(frozenset().union(*groups), key=sorted)
        for other in units[1:]:
            self._equations.equate(units[0], other)
        return frozenset(units[:1])

    def _infer(self, block: Block, inputs: list[Units]) -> Units:
        op = block.op
        match op:
            case blocks.Read(port) if self._wiring.graph.inputs[port].labels:
                return _PURE
            case blocks.Read(port):
                return frozenset({self._unknown(port)})
            case blocks.Linear():
                return self._linear(block, op, inputs)
            case blocks.Couple():
                return self._couple(op, inputs)
            case blocks.Pointwise():
                return self._pointwise(block, op, inputs[0])
            case blocks.MatrixFunction(degree=int(degree)):
                return frozenset(combination((unit, degree)) for unit in inputs[0])
            case blocks.Grad():
                return frozenset(combination((y, 1), (x, -1)) for y, x in product(*inputs))
            case blocks.Watch():  # a derivative at 0 still needs a unit for its variable
                return inputs[0] or frozenset({self._unknown(block)})
            case blocks.Reduce(copies=True):
                return self._all_equal(*inputs)
            case _ if op.keeps_fibres:
                return frozenset().union(*inputs)
            case blocks.Attend():  # the scores go through `exp`
                queries, keys = (self._all_equal(units) for units in inputs[:2])
                self._all_equal(_PURE, (combination((q, 1), (k, 1)) for q, k in product(queries, keys)))
                return inputs[2]
        return self._all_equal(_PURE, *inputs)

    def _linear(self, block: Block, op: blocks.Linear, inputs: list[Units]) -> Units:
        if len(inputs) == 1 and isinstance(op.terms[0].mixing, float):  # each copy alone
            return inputs[0]
        terms = []
        for term, units in zip(op.terms, inputs, strict=True):
            terms.append(self._learned(block, term.mixing, units) if isinstance(term.mixing, Slot) else units)
        return self._all_equal(*terms)

    def _learned(self, block: Block, slot: Slot, source: Units) -> Units:
        result = self._unknown(block)
        if slot.weight in self._wiring.shared:  # all its uses must change it by the same factor
            factor = self._unknown(("weight", slot.weight))
            for unit in source:
                self._equations.equate(result, combination((unit, 1), (factor, 1)))
        return frozenset({result})

    def _couple(self, op: blocks.Couple, inputs: list[Units]) -> Units:
        factors = []
        for labels, units in zip(op.operands, inputs, strict=True):
            mixes_copies = not set(labels.copies) <= set(op.result.copies)
            factors.append(self._all_equal(units) if mixes_copies else units)
        return frozenset(combination(*((unit, 1) for unit in units)) for units in product(*factors))

    def _pointwise(self, block: Block, op: blocks.Pointwise, argument: Units) -> Units:
        degree = lookup(op.function, op.exponent).degree
        if degree is not None and argument:
            return frozenset(combination((unit, _rational(degree))) for unit in argument)
        self._all_equal(_PURE, argument)
        if op.function == "exp" and self._has_private_bias(block.inputs[0]):
            return frozenset({self._unknown(block)})  # s·exp(h) = exp(h + log s)
        if self._soft_units and op.function in _SOFT and has_private_weights(self._wiring, block):
            return frozenset({self._unknown(block)})
        return _PURE

    def _has_private_bias(self, block: Block) -> bool:
        """Whether a bias could add a number to this block, and only its one reader would notice."""
        bias = self._wiring.invariant_bias(block)
        read_once = len(self._wiring.readers[block]) == 1 and block not in self._wiring.results
        return read_once and bias is not None and bias not in self._wiring.shared


def selected_copies(parts: Iterable[Block]) -> list[tuple[Block, int]]:
    """The block and the copy from which each of these blocks' copies was selected."""
    found = []
    for block in parts:
        is_selection = isinstance(block.op, SELECTIONS)
        own = (
            selected_copies(block.inputs) if is_selection else [(block, k) for k in range(block.shape.copies)]
        )
        found += [own[k] for k in block.op.copies] if isinstance(block.op, blocks.Take) else own
    return found


def _rational(number: float) -> Fraction:
    """1/3 for the float nearest to it, so that a cube undoes a cube root."""
    simple = Fraction(number).limit_denominator(1000)
    return simple if float(simple) == number else Fraction(number)
