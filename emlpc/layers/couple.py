"""`couple`: every Clebsch–Gordan product of two values, with no weights and no mixing of copies."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from emlpc.algebra.matrices import Array
from emlpc.algebra.reps.rep import Rep
from emlpc.algebra.reps.summand import Summand
from emlpc.diagnostics import Code, Fault
from emlpc.expansion.builder import Builder, Value
from emlpc.expansion.fibres import coupled_fibres, with_sites
from emlpc.expansion.ports import shape_of
from emlpc.ir.typed import Node, Place
from emlpc.layers import checks
from emlpc.layers.op import LayerOp, layer
from emlpc.layers.pairing import coupling_paths, normalised_couplings, require_pairs
from emlpc.layers.reference import Reference, Vector


class Path(NamedTuple):
    """The couplings of a kind of x and one of y to one of the result: (couplings, result, left, right)."""

    left: Summand
    right: Summand
    result: Summand
    tensor: Array


@layer("couple")
def couple(place: Place, x: Node, y: Node, R: Rep) -> Node:
    """Site by site and copy by copy, every equivariant bilinear map to a summand of R. It has no weights."""
    checks.require_target(R, x.rep)
    require_pairs(x.rep, y.rep, R, "couple")
    lefts, rights, results = (tuple(rep.kinds) for rep in (x.rep, y.rep, R))
    paths, terms = [], []
    for kind, found in zip(results, coupling_paths(lefts, rights, results), strict=True):
        summand = next(summand for _, summand in R.terms if summand.kind == kind)
        for i, j, tensor, given in found:
            left, right = lefts[i], rights[j]
            paths.append(Path(left, right, kind, normalised_couplings(tensor, left, right, given)))
            terms.append((len(tensor) * max(x.rep.kinds[left], y.rep.kinds[right]), summand))
    if not paths:
        message = f"under {R.group}, no product of `{x.rep}` and `{y.rep}` lies in `{R}`"
        hint = "ask for summands that their tensor product holds; `outer(x, y)` gives all of it"
        raise Fault(Code.NOT_EQUIVARIANT, message, hint)
    return Couple(tuple(paths)).node(place, [x, y], Rep.of(R.group, terms))


@dataclass(frozen=True, eq=False)
class Couple(LayerOp):
    """The result's copies go path by path, then coupling by coupling, then by the factors' copies."""

    paths: tuple[Path, ...] = field(repr=False)

    keeps_units = True

    def expand(self, b: Builder, node: Node, xs: Sequence[Value]) -> Value:
        x, y = xs
        parts = ((p.result, coupled_fibres(b, x[p.left], y[p.right], p.tensor)) for p in self.paths)
        return b.collect((kind, with_sites(b, z, shape_of(1, kind).sites)) for kind, z in parts)

    def meaning(self, ref: Reference, node: Node, xs: Sequence[Vector]) -> Vector:
        x, y = (ref.blocks(value, source.rep) for value, source in zip(xs, node.inputs, strict=True))
        copies = []
        for path in self.paths:
            lefts, rights = x[path.left], y[path.right]
            for k, i in np.ndindex(len(path.tensor), max(len(lefts), len(rights))):
                left, right = lefts[i % len(lefts)], rights[i % len(rights)]
                copies.append(ref.xp.einsum("cab,...a,...b->...c", path.tensor[k], left, right))
        return ref.from_copies(copies, node.rep)
