"""What a layer can pool over: a set's elements, a group's own sites, or a value's copies.

The three give `softmax` and `layernorm` one way to take a statistic and hand it back to those it came from.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace

from emlpc.algebra.reps.rep import Rep
from emlpc.algebra.reps.summand import Summand
from emlpc.diagnostics import Code, Fault
from emlpc.expansion.builder import Builder, labels_of
from emlpc.ir import sets
from emlpc.ir.blocks import Block
from emlpc.ir.sizes import Reduction
from emlpc.ir.typed import Elements, Node, Place
from emlpc.layers import checks, hints, joining
from emlpc.layers.op import spread
from emlpc.layers.reference import Reference, Vector


class Over(ABC):
    @abstractmethod
    def statistic(self, b: Builder, kind: Summand, x: Block, how: Reduction) -> Block:
        """A block of x's shape: at each place, the sum, mean or maximum of all that it is pooled with."""

    @abstractmethod
    def reference(self, ref: Reference, kind: Summand, x: Vector, how: Reduction) -> Vector:
        """The same of an array (copies, *sites, fibre), which over a set has the elements first."""


def resolved(place: Place, x: Node, over: Rep | Elements, layer: str) -> tuple[Node, "OverSet | OverSites"]:
    """Check that x can be pooled over a set or over sites. A value per sample is given to each element."""
    if isinstance(over, Elements):
        joining.require_per(x, over, f"`{layer}` over `{over}` takes")
        return spread(place, x, over), OverSet(over)
    checks.require_target(over, x.rep)
    if over.copies != 1 or not over.terms[0].summand.fibre.is_scalar:
        message = f"`{layer}` pools over sites, and `{over}` is not a product of permutation reps"
        raise Fault(Code.SITES, message, "name one factor, such as `V[0]`; `linear` mixes copies and fibres")
    sites = OverSites(over.terms[0].summand)
    for _, summand in x.rep.terms:
        if len(sites.axes(summand)) < len(sites.sites.legs):
            hint = "pool the values that have these sites, and `concat` the others afterwards"
            message = f"`{summand}` has no factor `{over}` to pool"
            raise Fault(Code.SITES, message, hints.pooled_hint(x, over) or hint)
    return x, sites


@dataclass(frozen=True)
class OverSet(Over):
    """The elements of one parent."""

    elements: Elements

    def statistic(self, b: Builder, kind: Summand, x: Block, how: Reduction) -> Block:
        return b.gather(
            b.pool(x, self.elements, how), self.elements, sets.parent_end(self.elements.definition)
        )

    def pooled(self, ref: Reference, x: Vector, how: Reduction) -> Vector:
        """Pool x from (elements, ...) to (parents, ...). The sample is the only parent of a plain set."""
        parents, count = ref.parents(self.elements)
        groups = [x[parents == parent] for parent in range(count)]
        empty = ref.xp.zeros(x.shape[1:])
        return ref.rows(
            [ref.reduced(group, (0,), how) if len(group) else empty for group in groups], empty.shape
        )

    def reference(self, ref: Reference, kind: Summand, x: Vector, how: Reduction) -> Vector:
        return self.pooled(ref, x, how)[ref.parents(self.elements)[0]]


@dataclass(frozen=True)
class OverSites(Over):
    """A product of permutation reps, among each summand's sites."""

    sites: Summand

    def axes(self, summand: Summand) -> tuple[int, ...]:
        """The site axes that are pooled: the last that match. A missing factor is left out."""
        axes: list[int] = []
        for wanted in reversed(self.sites.legs):
            axes += [k for k, site in enumerate(summand.sites) if site == wanted and k not in axes][-1:]
        return tuple(sorted(axes))

    def remainder(self, summand: Summand) -> Summand:
        """What is left of a summand after pooling."""
        places = [k for k, leg in enumerate(summand.legs) if leg.is_permutation]
        gone = [places[axis] for axis in self.axes(summand)]
        return Summand.of(leg for k, leg in enumerate(summand.legs) if k not in gone)

    def statistic(self, b: Builder, kind: Summand, x: Block, how: Reduction) -> Block:
        labels, axes = labels_of(x.shape), self.axes(kind)
        kept = replace(labels, sites=tuple(site for k, site in enumerate(labels.sites) if k not in axes))
        sizes = dict(zip(labels.sites, x.shape.sites, strict=True))
        return b.couple([(b.reduce(x, axes, how), kept)], labels, sizes)

    def reference(self, ref: Reference, kind: Summand, x: Vector, how: Reduction) -> Vector:
        axes = tuple(1 + axis for axis in self.axes(kind))
        return ref.xp.broadcast_to(ref.xp.expand_dims(ref.reduced(x, axes, how), axes), x.shape)


@dataclass(frozen=True)
class OverCopies(Over):
    """The copies of a kind with `Scalar` fibres, at each site."""

    def statistic(self, b: Builder, kind: Summand, x: Block, how: Reduction) -> Block:
        return b.broadcast(b.reduce(x, (), how, copies=True), x.shape)

    def reference(self, ref: Reference, kind: Summand, x: Vector, how: Reduction) -> Vector:
        return ref.xp.broadcast_to(ref.reduced(x, (0,), how), x.shape)
