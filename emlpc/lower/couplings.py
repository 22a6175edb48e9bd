"""Products of two blocks.

`lower_couple` turns a block into an einsum or, if it has Clebsch–Gordan coefficients, one `Coupling` op.
`expand_couplings` later rewrites each such op, derivatives included, in the form that a backend prefers.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from string import ascii_uppercase

import numpy as np

from emlpc.algebra.matrices import Array
from emlpc.ir import blocks, build
from emlpc.ir import tensors as t
from emlpc.ir.blocks import Block, Labels
from emlpc.ir.program import Program
from emlpc.ir.rewriting import rewritten
from emlpc.ir.sizes import Symbol, estimate
from emlpc.ir.tensors import Tensor
from emlpc.lower import factors, named
from emlpc.lower.contractions import NOMINAL_SIZE, XLA_CPU, Contraction, FusingMachine, plan_coupling
from emlpc.lower.costs import BlockAxes, Costs, Layout
from emlpc.lower.named import Axis, Named, size_of


def lower_couple(block: Block, xs: Sequence[Named], layout: Layout) -> Named:
    op = block.op
    assert isinstance(op, blocks.Couple)
    sources = [layout.axes(x.shape) for x in block.inputs]

    # An axis for each label, stored where the label first stands: in the result, or else in an operand.
    axes: dict[str, Axis] = {}
    for labels, whole in (op.result, layout.axes(block.shape)), *zip(op.operands, sources, strict=True):
        for names, axis in _groups(labels, whole):
            parts = axis.split(*((f"{name}.", op.sizes[name]) for name in names))
            axes = dict(zip(names, parts, strict=True)) | axes

    operands = []
    for x, labels, whole in zip(xs, op.operands, sources, strict=True):
        for names, axis in _groups(labels, whole):
            x = x.regrouped([axis], [axes[name] for name in names])
        operands.append(x)
    kept = {*op.result.copies, *op.result.sites, *op.result.fibre}
    summed = [axis for name, axis in axes.items() if name not in kept]

    if op.tensor is not None:
        own = [axes.get(name, Axis(name, 1, ())) for name in blocks.TENSOR_LABELS]
        left, right = [*operands, Named.of(1.0)][:2]
        y = named.couple(op.scale * op.tensor, own, left, right, [a for a in summed if a not in own])
    elif len(operands) == 2:
        y = named.contract(operands[0], operands[1], summed).scaled(op.scale)
    else:
        y = (operands[0] if operands else Named.of(1.0)).reduced(summed).scaled(op.scale)
    for names, axis in _groups(op.result, layout.axes(block.shape)):
        y = y.regrouped([axes[name] for name in names], [axis])
    return y


def _groups(labels: Labels, axes: BlockAxes) -> list[tuple[tuple[str, ...], Axis]]:
    """Return each of a block's axes, with the labels that it is split into."""
    names = [labels.copies, *((site,) for site in labels.sites), labels.fibre]
    return list(zip(names, axes.all, strict=True))


def expand_couplings(program: Program, costs: Costs, machine: FusingMachine = XLA_CPU) -> Program:
    """Replace each `Coupling` by the form that suits the machine."""
    return with_forms(program, lambda z: expanded(z, costs.batch, machine))


def with_forms(program: Program, form: Callable[[Tensor], tuple[Tensor, str]]) -> Program:
    """Replace each `Coupling` by its form, and name that among its layer's ways."""
    found, ways = {}, dict(program.ways)
    for statement in program.statements:
        if isinstance(statement.tensor.op, t.Coupling):
            found[statement.tensor], word = form(statement.tensor)
            ways[statement.layer] = tuple(sorted({*ways.get(statement.layer, ()), word}))
    return rewritten(replace(program, ways=ways), found)


def expanded(z: Tensor, batch: int = NOMINAL_SIZE, machine: FusingMachine = XLA_CPU) -> tuple[Tensor, str]:
    """Return a tensor that equals the coupling z, and a word for its form."""
    coupling = _CouplingForms(z)
    match coupling.plan(batch, machine):
        case "written out":
            y, word = coupling.unrolled(), "unrolled"
        case "batched":
            y, word = coupling.batched(), "batched"
        case "factored":
            y, word = coupling.factored(), "factored"
        case way:
            y, word = coupling.by_matrices(left_first=way == "left first"), "einsum"
    return y.full(coupling.result), word


def every_form(z: Tensor) -> list[tuple[Tensor, str]]:
    """Return the forms of the coupling z that need no fusion of loops, each with its word."""
    coupling = _CouplingForms(z)
    forms = [(coupling.by_matrices(left_first), "einsum") for left_first in (True, False)]
    if coupling.is_one_to_one:
        forms += [(coupling.factored(), "factored"), (coupling.by_outer_product(), "einsum")]
    return [(y.full(coupling.result), word) for y, word in forms]


class _CouplingForms:
    """z[out] = Σ C[out, left, right] · x[left] · y[right], where each index may be several axes, or none."""

    def __init__(self, z: Tensor) -> None:
        op = z.op
        assert isinstance(op, t.Coupling)
        own, first, second, result = t.letters(op.spec)
        sizes = zip(first + second + result, z.inputs[0].shape + z.inputs[1].shape + z.shape, strict=True)
        axes = {letter: Axis(letter, size, (op.order.index(letter),)) for letter, size in sizes}
        self.spec, self.axes = op.spec, axes
        self.x = Named(z.inputs[0], tuple(axes[k] for k in first))
        self.y = Named(z.inputs[1], tuple(axes[k] for k in second))
        self.result = [axes[k] for k in result]
        self.is_one_to_one = set(first) - set(own) == set(second) - set(own) <= set(result)
        self.summed = [axes[k] for k in first if k not in own + result]
        indices = [[k for k in side if k in own] for side in (result, first, second)]
        self.out, self.left, self.right = ([axes[k] for k in index] for index in indices)
        self.coefficients = op.coefficients.array.transpose([own.index(k) for part in indices for k in part])
        self.coefficients = self.coefficients.reshape(size_of(self.out), size_of(self.left), -1)

    def plan(self, batch: int, machine: FusingMachine) -> str:
        own, first, second, result = t.letters(self.spec)
        sizes = {k: estimate([axis.size], batch) for k, axis in self.axes.items()}
        run_time = frozenset(k for k, axis in self.axes.items() if isinstance(axis.size, Symbol))
        nonzeros = int(np.count_nonzero(self.coefficients))
        on_left = _multiple_of_identity(self.coefficients.swapaxes(1, 2)) != 0
        on_right = _multiple_of_identity(self.coefficients) != 0
        contraction = Contraction(first, second, result, sizes, run_time)
        terms = factors.count_terms(self.coefficients)
        table = max(_table_size(np.moveaxis(self.coefficients, axis, 0)) for axis in range(3))
        return plan_coupling(contraction, own, nonzeros, (on_left, on_right), machine, terms, table)

    def unrolled(self) -> Named:
        """Write out a multiplication for each non-zero coefficient."""
        xs, ys = _components(self.x, self.left), _components(self.y, self.right)
        entries = []
        for form in self.coefficients:
            pairs = zip(*np.nonzero(form), strict=True)
            entries.append(named.add(named.multiply(xs[i], ys[j]).scaled(form[i, j]) for i, j in pairs))
        for axis in reversed(self.out):
            size = size_of([axis])
            runs = (entries[start : start + size] for start in range(0, len(entries), size))
            entries = [named.concat([(entry, axis.resized(1)) for entry in run], axis) for run in runs]
        return entries[0]

    def batched(self) -> Named:
        """Return a `Coupling` in which each side has one axis for the coefficients, all at one place."""
        indices = self.out, self.left, self.right
        others = [axis for axis in self.result if axis not in self.out]
        rank = min(axis.rank for axes in indices for axis in axes)
        before = [axis for axis in others if axis.rank < rank]
        after = others[len(before) :]
        out, left, right = (Axis(f"index{k}", size_of(axes), rank) for k, axes in enumerate(indices))
        x = self.x.regrouped(self.left, [left]).full([*before, left, *after])
        y = self.y.regrouped(self.right, [right]).full([*before, right, *after])
        first, last = ascii_uppercase[: len(before)], ascii_uppercase[len(before) : len(others)]
        spec = f"oij,{first}i{last},{first}j{last}->{first}o{last}"
        z = build.coupling(t.Coupling(t.Data(self.coefficients), spec, f"{first}oij{last}"), x, y)
        return Named.of(z, [*before, out, *after]).regrouped([out], self.out)

    def factored(self) -> Named:
        """Both operands go to one number for each term, and their products go to the result."""
        own = t.letters(self.spec)[0]
        firsts = [own.index(axes[0].name) if axes else -1 for axes in (self.out, self.left, self.right)]
        out, left, right = factors.factors(self.coefficients, np.argsort(firsts).tolist())
        x, y = factors.to_terms(self.x, self.left, left), factors.to_terms(self.y, self.right, right)
        return factors.from_terms(named.multiply(x, y), self.out, out)

    def by_outer_product(self) -> Named:
        """Every pair of components is a term, so nothing is gathered."""
        matrix = self.coefficients.reshape(size_of(self.out), -1)
        return named.transform(named.multiply(self.x, self.y), matrix, [*self.left, *self.right], self.out)

    def by_matrices(self, left_first: bool) -> Named:
        """Send one factor through the coefficients, as a constant matrix, and contract with the other."""
        if left_first:
            matrix = self.coefficients.swapaxes(1, 2)
            first, gone, second, kept = self.x, self.left, self.y, self.right
        else:
            matrix = self.coefficients
            first, gone, second, kept = self.y, self.right, self.x, self.left
        factor = _multiple_of_identity(matrix) or 1.0  # on the result, it fuses with what comes next
        first = named.transform(first, matrix / factor, gone, [*self.out, *kept])
        constants = [x.value for x in first.tensor.inputs if x.value is not None]
        if isinstance(first.tensor.op, t.Einsum) and len(constants) == 2:
            first = Named.of(np.einsum(first.tensor.op.spec, *constants), first.axes)
        return named.contract(first, second, [*kept, *self.summed]).scaled(factor)


def _table_size(coefficients: Array) -> int:
    """Count the places in a table with a column of non-zeros for each index along the first axis."""
    return len(coefficients) * int(np.count_nonzero(coefficients, (1, 2)).max())


def _components(x: Named, axes: Sequence[Axis]) -> list[Named]:
    """Return x at each index along these axes, row-major."""
    parts = [x]
    for axis in axes:
        parts = [part.at(axis, k) for part in parts for k in range(size_of([axis]))]
    return parts


def _multiple_of_identity(tensor: Array) -> float:
    """Return c if the tensor, as a matrix on its last axis, is c times the identity; or else 0."""
    matrix = tensor.reshape(-1, tensor.shape[-1])
    size = matrix.shape[1]
    same = len(matrix) == size and np.allclose(matrix, matrix[0, 0] * np.eye(size), 1e-14, 0)
    return float(matrix[0, 0]) if same else 0.0
