"""`polynomial`: a learned equivariant polynomial of each channel. MACE calls it the symmetric contraction."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from math import comb, prod

from emlpc.algebra.reps.rep import Rep
from emlpc.algebra.reps.summand import Summand
from emlpc.diagnostics import Code, Fault
from emlpc.diagnostics.limits import Limit
from emlpc.expansion.builder import Builder, Value, labels_of
from emlpc.expansion.fibres import with_sites
from emlpc.expansion.monomials import evaluate
from emlpc.expansion.ports import shape_of
from emlpc.ir.blocks import Block, Labels, Shape, Term, Weight
from emlpc.ir.typed import Node, Place
from emlpc.layers import checks
from emlpc.layers.op import LayerOp, layer
from emlpc.layers.reference import Reference, Vector
from emlpc.solve.polynomials import Polynomials, polynomials

# Each degree starts with this fraction of the RMS of the one below it, so that large inputs do not blow up.
_DECAY = 0.5


@layer("polynomial")
def polynomial(place: Place, x: Node, degree: int, R: Rep, by: Node | None = None) -> Node:
    """For each channel of x, a learned sum of all its equivariant polynomials of degree 1 to `degree`."""
    checks.require_target(R, x.rep)
    if degree < 1:
        raise Fault(Code.BAD_VALUE, f"a polynomial's degree must be 1 or more, not {degree}", "try 3")
    Limit.RANK.check(degree, "this polynomial")
    _require_channels(x.rep, R)
    shared = _shared_sites(x.rep, R)
    variables = sum(_channel_part(kind, shared).size for kind in x.rep.kinds)
    what = f"a polynomial of degree {degree} in {variables:,} variables"
    Limit.SUMMANDS.check(comb(len(x.rep.kinds) + degree, degree), what)
    Limit.DENSE_BYTES.check(8 * comb(variables + degree - 1, degree - 1) ** 2, what)
    return Polynomial(degree, shared).node(place, checks.with_labels([x], by), R)


def _require_channels(x: Rep, R: Rep) -> None:
    """Require x and R to have the same number of copies of each of their summands."""
    if not x.terms:
        raise Fault(Code.COPIES, "`polynomial` needs at least one variable", "give it a value with summands")

    def widened(rep: Rep, copies: int) -> Rep:
        return Rep.of(rep.group, ((copies, kind) for kind in rep.kinds))

    first, channels = max(x.kinds.items(), key=lambda item: item[1])
    for rep, where, hint in (
        (x, "", f"bring them to one count with `linear({widened(x, channels)})` first"),
        (
            R,
            " in the result",
            f"ask for `{widened(R, channels)}`, and mix that with `linear({R})` afterwards",
        ),
    ):
        for kind, copies in rep.kinds.items():
            if copies != channels:
                counts = f"there are {channels} of `{first}` and {copies} of `{kind}`{where}"
                raise Fault(Code.COPIES, f"a channel has one copy of each summand, but {counts}", hint)


def _shared_sites(x: Rep, R: Rep) -> int:
    """How many leading factors of sites all summands have in common. Each such site is a channel of its own.

    Where a group such as S(4) would so leave only single numbers, its sites belong to the channel instead.
    """
    kinds = [*x.kinds, *R.kinds]
    count = 0
    while all(len(kind.sites) > count and kind.sites[count] == kinds[0].sites[count] for kind in kinds):
        count += 1
    only_numbers = all(len(kind.legs) == count for kind in kinds)
    return 0 if only_numbers and len(x.group.factors) == 1 else count


def _channel_part(kind: Summand, shared: int) -> Summand:
    return Summand(kind.legs[shared:])


@dataclass(frozen=True)
class Polynomial(LayerOp):
    """There is a weight of shape (labels, polynomials, channels) for each degree and kind of the result."""

    degree: int
    shared_sites: int

    def _sources(self, node: Node) -> list[Summand]:
        """Small summands come first. They are then the last to be multiplied in, which costs least."""
        return sorted(node.inputs[0].rep.kinds, key=lambda kind: kind.size)

    def _bases(self, spelt: Mapping[Summand, Summand], node: Node, kind: Summand) -> list[list[Polynomials]]:
        """For each degree from 1, the polynomials that reach one kind of the result."""
        sources = tuple(_channel_part(spelt[source], self.shared_sites) for source in self._sources(node))
        target = _channel_part(spelt[kind], self.shared_sites)
        return [polynomials(sources, target, degree) for degree in range(1, self.degree + 1)]

    def expand(self, b: Builder, node: Node, xs: Sequence[Value]) -> Value:
        sources = [xs[0][kind] for kind in self._sources(node)]
        [selector] = xs[1].values() if len(xs) > 1 else [b.one]
        bases = {kind: self._bases(b.graph.kinds, node, kind) for kind in node.rep.kinds}
        reached = {kind: list(chain(*by_degree)) for kind, by_degree in bases.items() if any(by_degree)}
        result = {kind: b.sum([], shape_of(copies, kind)) for kind, copies in node.rep.kinds.items()}
        if not reached:
            return result

        sites = sources[0].shape.sites[: self.shared_sites]
        values = evaluate(b, [with_sites(b, x, sites) for x in sources], list(reached.values()))
        for kind, value in zip(reached, values, strict=True):
            weights = _weights(b, kind, bases[kind], sources, selector)
            labels = labels_of(value.shape)
            each = ("polynomial", "copy")
            sizes = {"polynomial": weights.shape.copies // sources[0].shape.copies}
            sizes["copy"] = sources[0].shape.copies
            y = b.couple([(value, replace(labels, copies=each)), (weights, Labels(each))], labels, sizes)
            result[kind] = with_sites(b, y, result[kind].shape.sites)
            b.powers[result[kind]] = 1.0
        return result

    def meaning(self, ref: Reference, node: Node, xs: Sequence[Vector]) -> Vector:
        xp = ref.xp
        blocks = ref.blocks(xs[0], node.inputs[0].rep)
        sources = [blocks[kind] for kind in self._sources(node)]
        leading = sources[0].shape[: 1 + self.shared_sites]  # the channels, and the shared sites
        x = xp.concatenate([source.reshape(*leading, -1) for source in sources], -1)
        one_hot = xs[1] if len(xs) > 1 else xp.ones(1)
        parts = []
        for kind in node.rep.kinds:
            y = xp.zeros((*leading, _channel_part(kind, self.shared_sites).size))
            for degree, bases in enumerate(self._bases(ref.graph.kinds, node, kind), 1):
                if bases:
                    values = xp.concatenate([_evaluated(ref, basis, x) for basis in bases])
                    w = ref.named_weight(node, (len(one_hot), len(values), len(x)), f"degree{degree}->", kind)
                    y = y + xp.einsum("l,lpc,pc...->c...", one_hot, w, values)
            parts.append((kind, y))
        return ref.from_blocks(parts, node.rep)


def _evaluated(ref: Reference, basis: Polynomials, x: Vector) -> Vector:
    """Evaluate a basis, from (..., variables) to (polynomials, ..., target size)."""
    return ref.xp.einsum("pom,...m->p...o", basis.coefficients, ref.xp.prod(x[..., basis.monomials], -1))


def _weights(
    b: Builder, kind: Summand, by_degree: list[list[Polynomials]], sources: list[Block], selector: Block
) -> Block:
    """The weights of one kind of the result, as copies (polynomial, channel). `selector` is 1, or labels."""
    channels = sources[0].shape.copies
    degrees = [degree for degree, bases in enumerate(by_degree, 1) if bases]
    total = sum(_DECAY ** (2 * degree) for degree in degrees) ** 0.5
    parts = []
    for degree in degrees:
        count, fan_in = 0, 0.0
        for basis in by_degree[degree - 1]:
            # Only one factor's smallness is made up for: a wrong estimate would else be raised to a power.
            largest, *others = sorted((b.powers[sources[k]] for k in basis.factors), reverse=True)
            count += len(basis.coefficients)
            fan_in += len(basis.coefficients) * largest * prod(max(power, 1.0) for power in others)
        name = b.name(f"degree{degree}->", kind)
        weight = Weight((selector.shape.copies, count, channels), _DECAY**degree / total)
        [slot] = b.slots(name, weight, [(count, fan_in)], pool=name)
        parts.append(b.sum([(selector, Term(slot))], Shape(count * channels), power=1.0))
    return b.join(parts)
