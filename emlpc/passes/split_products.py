"""The layers that multiply two values, as couplings of blocks."""

from dataclasses import replace
from itertools import product as pairs_of
from math import prod

import numpy as np

from emlpc import solve
from emlpc.algebra.matrices import Array
from emlpc.algebra.reps.rep import Rep
from emlpc.algebra.reps.summand import Summand
from emlpc.diagnostics.limits import Limit
from emlpc.ir.blocks import Block, Labels, Term, Weight
from emlpc.ir.ops import BILINEAR_SCALE
from emlpc.layers.pairing import Partnership, pairings, partnerships
from emlpc.passes.builder import Builder, Cursor, Value, labels_of
from emlpc.passes.ports import shape_of
from emlpc.passes.scales import BILINEAR_RMS

_COUPLING_COST = 10  # of a multiply-add between two values, over one in a matrix product
_NOMINAL_SITES = 16  # so that the graph keeps its form as n changes


def bilinear(b: Builder, x: Value, rep: Rep) -> Value:
    terms: dict[Summand, list[tuple[Block, Term]]] = {kind: [] for kind in rep.kinds}
    for partnership in partnerships(rep):
        terms[partnership.target].append(_partnered(b, x, partnership))
    return {kind: b.sum(terms[kind], x[kind].shape, power=BILINEAR_RMS**2) for kind in terms}


def _partnered(b: Builder, x: Value, p: Partnership) -> tuple[Block, Term]:
    """Σ w[i, k, o] Pₖ xᵢ, mixing the copies before or after the product, whichever is cheaper."""
    source, target = x[p.source], x[p.target].shape
    partners = b.take(x[p.partner], range(p.count))
    atoms = p.target.atoms + p.source.atoms
    names = [f"axis{k}" for k in range(len(atoms))]
    sizes = {"partner": p.count, "out": target.copies} | {
        n: a.size for n, a in zip(names, atoms, strict=True)
    }
    rows, columns = names[: len(p.target.atoms)], names[len(p.target.atoms) :]
    matrix = partners, _labels(p.partner, [names[k] for k in p.order], "partner")
    scale = BILINEAR_SCALE / prod(source.shape.sites)

    fan = source.shape.copies * p.count * source.shape.fibre * b.powers[source] * b.powers[partners]
    weight = Weight((source.shape.copies, p.count, target.copies), BILINEAR_RMS / BILINEAR_SCALE)
    [slot] = b.slots(b.name(p.source, "->", p.target), weight, [(p.count, fan)], b.name(p.target))

    m, n = source.shape.copies, target.copies
    inner, outer = (kind.fibre.size * _NOMINAL_SITES ** len(kind.sites) for kind in (p.source, p.target))
    if n * inner * (m + _COUPLING_COST * outer) <= m * outer * (n + _COUPLING_COST * inner):
        mixed = b.sum([(source, Term(slot))], replace(source.shape, copies=p.count * n))
        operands = [(mixed, _labels(p.source, columns, "partner", "out")), matrix]
        return b.couple(operands, _labels(p.target, rows, "out"), sizes, scale), Term(1.0)
    operands = [(source, _labels(p.source, columns, "in")), matrix]
    return b.couple(operands, _labels(p.target, rows, "in", "partner"), sizes, scale), Term(slot)


def _labels(kind: Summand, atoms: list[str], *copies: str) -> Labels:
    return Labels(copies, tuple(atoms[: len(kind.sites)]), tuple(atoms[len(kind.sites) :]))


def product(b: Builder, x: Value, y: Value, rep: Rep) -> Value:
    result, spelt = {}, b.graph.kinds
    for kind, copies in rep.kinds.items():
        terms = []
        for (first, left), (second, right) in pairs_of(x.items(), y.items()):
            if (first.sites or second.sites) != kind.sites:
                continue
            tensor = solve.couplings(spelt[first].fibre, spelt[second].fibre, spelt[kind].fibre)
            if len(tensor):
                names = ("copy", "copy") if left.shape.copies == right.shape.copies else ("i", "j")
                paths = _by_tensor(b, left, right, tensor, *names)
                weight = Weight((paths.shape.copies // len(tensor), len(tensor), copies), 1.0)
                runs = [(len(tensor), paths.shape.copies * b.powers[paths])]
                [slot] = b.slots(b.name(first, ",", second, "->", kind), weight, runs, b.name(kind))
                terms.append((paths, Term(slot)))
        result[kind] = b.sum(terms, shape_of(copies, kind), power=1.0)
    return result


def inner(b: Builder, x: Value, y: Value, left: Rep, right: Rep | None) -> Value:
    parts = []
    for pairing in pairings(left, right):
        paired = _by_tensor(b, x[pairing.left], y[pairing.right], pairing.forms[:, None], "i", "j")
        if pairing.above is not None:
            forms = len(pairing.forms)
            paired = b.take(paired, np.add.outer(pairing.pairs() * forms, np.arange(forms)).ravel())
        parts.append((pairing.sites, paired))
    return b.collect(parts)


def _by_tensor(b: Builder, x: Block, y: Block, tensor: Array, i: str, j: str) -> Block:
    """Site by site. The copies are paired one to one if their labels `i` and `j` are the same."""
    left, right = labels_of(x.shape, i, fibre="left"), labels_of(y.shape, j, fibre="right")
    result = Labels((*dict.fromkeys([i, j]), "path"), left.sites or right.sites, ("out",))
    return b.couple([(x, left), (y, right)], result, {}, tensor=tensor)


def outer(b: Builder, x: Value, y: Value, left: Rep, right: Rep) -> Value:
    Limit.TUPLES.check(left.copies * right.copies, "`outer`")
    # Each copy of the result, by kind: its number in the written order, and the blocks that hold it.
    numbers: dict[Summand, list[Array]] = {}
    parts = []
    first_numbers, second_numbers = _copy_numbers(b, x, left), _copy_numbers(b, y, right)
    for (first, p), (second, q) in pairs_of(x.items(), y.items()):
        i, j = labels_of(p.shape, "i", "row", "left"), labels_of(q.shape, "j", "column", "right")
        kind = (first * second).kind
        result = Labels(("i", "j"), i.sites + j.sites, ("left", "right"))
        parts.append((kind, b.couple([(p, i), (q, j)], result, {})))
        pairs = np.add.outer(first_numbers[first] * right.copies, second_numbers[second])
        numbers.setdefault(kind, []).append(pairs.ravel())
    joined = b.collect(parts)
    return {kind: b.take(block, np.argsort(np.concatenate(numbers[kind]))) for kind, block in joined.items()}


def _copy_numbers(b: Builder, x: Value, rep: Rep) -> dict[Summand, Array]:
    numbers = {kind: np.zeros(block.shape.copies, int) for kind, block in x.items()}
    cursor, start = Cursor(b, x), 0
    for copies, summand in rep.terms:
        numbers[summand.kind][cursor.indices(copies, summand)] = start + np.arange(copies)
        start += copies
    return numbers
