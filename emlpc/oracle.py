"""The meaning of a typed graph: a slow, obvious evaluator on dense bases, against which all else is tested.

It shares the solver and the pairing rules with the compiler, and nothing that comes after them.
A value is one sample's vector, in its rep's written order.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from math import pi, prod
from types import ModuleType
from typing import Any

import numpy as np

from emlpc import solve
from emlpc.algebra import matrices
from emlpc.algebra.matrices import Array
from emlpc.algebra.reps.rep import Rep
from emlpc.algebra.reps.summand import SCALAR, Summand
from emlpc.ir import ops
from emlpc.ir.bases import MapBasis
from emlpc.ir.typed import Node, TypedGraph
from emlpc.layers.pairing import pairings, partnerships, pooled_axes

Vector = Any  # an array of `Oracle.xp`


def complex_step(function: Callable[[Vector], Vector]) -> Callable[[Vector], Vector]:
    """The gradient, exact to rounding. It cannot be nested."""
    return lambda x: np.array([function(x + 1e-100j * step).imag * 1e100 for step in np.eye(len(x))])


def dense_maps(source: Summand, target: Summand, support: int | None = None) -> Array:
    """Every basis element of the maps between two kinds: (elements, target size, source size)."""
    parts = [_multiplied_out(basis, source, target) for basis in solve.maps(source, target, support)]
    return np.concatenate([np.zeros((0, target.size, source.size)), *parts])


def _multiplied_out(basis: MapBasis, source: Summand, target: Summand) -> Array:
    outs, ins = _dims(target), _dims(source)
    rows, columns = list(range(len(outs))), list(range(len(outs), len(outs) + len(ins)))
    sizes = outs + ins
    operands: list[Any] = []
    elements: list[int] = []
    for factor in basis:
        axes = [rows[k] for k in factor.outputs] + rows[-1:] * factor.fibre
        axes += [columns[k] for k in factor.inputs] + columns[-1:] * factor.fibre
        elements.append(len(sizes) + len(elements))
        operands += [factor.dense().reshape(-1, *(sizes[k] for k in axes)), [elements[-1], *axes]]
    used = {k for axes in operands[1::2] for k in axes}
    passing = ([k for k in side if k not in used] for side in (rows, columns))
    for row, column in zip(*passing, strict=True):
        operands += [np.eye(sizes[row]), [row, column]]
    return np.einsum(*operands, [*elements, *rows, *columns]).reshape(-1, target.size, source.size)


def _dims(kind: Summand) -> list[int]:
    return [*(site.size for site in kind.sites), kind.fibre.size]


@dataclass(frozen=True)
class Oracle:
    """`weight(name, shape)` gives every weight, with the elements that the compiler drops as dead.

    With `jax.numpy` as `xp` and `jax.grad` as `gradient`, it can be differentiated any number of times.
    """

    graph: TypedGraph
    weight: Callable[[str, tuple[int, int, int]], Vector]
    xp: ModuleType = np
    gradient: Callable[[Callable[[Vector], Vector]], Callable[[Vector], Vector]] = complex_step

    def __call__(self, inputs: Mapping[str, Vector]) -> dict[str, Vector]:
        known = {node: inputs[name] for name, node in self.graph.inputs.items()}
        return {name: self._value(node, known) for name, node in self.graph.outputs.items()}

    def _value(self, node: Node, known: dict[Node, Vector]) -> Vector:
        if node not in known and isinstance(node.op, ops.Grad):
            y, x = node.inputs
            point = self._value(x, known)
            earlier = {
                k: value
                for k, value in known.items()
                if self.graph.nodes.index(k) < self.graph.nodes.index(x)
            }
            given = {k: known[k] for k in self.graph.inputs.values()}
            known[node] = self.gradient(lambda at: self._value(y, {**given, **earlier, x: at})[0])(point)
        elif node not in known:
            known[node] = self._layer(node, [self._value(source, known) for source in node.inputs])
        return known[node]

    def _blocks(self, x: Vector, rep: Rep) -> dict[Summand, Vector]:
        """For each kind, (copies, *sites, fibre)."""
        return {kind: x[positions] for kind, positions in rep.kind_positions().items()}

    def _copies(self, x: Vector, rep: Rep) -> list[tuple[Summand, Vector]]:
        """Each copy in order, as (*sites, fibre)."""
        blocks = {kind: iter(block) for kind, block in self._blocks(x, rep).items()}
        return [(s.kind, next(blocks[s.kind])) for copies, s in rep.terms for _ in range(copies)]

    def _vector(self, parts: Sequence[tuple[Summand, Vector]], rep: Rep) -> Vector:
        """From blocks or copies; those of one kind are in order."""
        places = rep.kind_positions()
        flat = [part.reshape(-1) for kind in places for other, part in parts if other == kind]
        order = np.concatenate([np.zeros(0, int), *(positions.ravel() for positions in places.values())])
        return self.xp.concatenate([self.xp.zeros(0), *flat])[np.argsort(order)]

    def _weight(self, node: Node, shape: tuple[int, int, int], *parts: str | Summand) -> Vector:
        spelt = (part if isinstance(part, str) else self.graph.spellings[part] for part in parts)
        return self.weight(f"{node.place.name}/{''.join(spelt)}", shape)

    def _layer(self, node: Node, xs: list[Vector]) -> Vector:
        xp, op, rep, reps = self.xp, node.op, node.rep, [source.rep for source in node.inputs]
        assert not isinstance(op, ops.Input | ops.Grad)
        match op:
            case ops.Fixed(matrix):
                return matrices.to_dense(matrix) @ xs[0]
            case ops.Outer():
                return xp.outer(xs[0], xs[1]).reshape(-1)
            case ops.Function(name):
                return self._function(name, xs[0])
            case ops.Power(exponent):
                return xs[0] ** (int(exponent) if exponent.is_integer() else exponent)
            case ops.Dropout():
                return xs[0]
            case ops.Linear() | ops.Param():
                x = self._blocks(xs[0], reps[0]) if xs else {}
                return self._vector([(kind, self._linear(node, x, kind)) for kind in rep.kinds], rep)
            case ops.Bilinear():
                return self._vector(self._bilinear(node, self._blocks(xs[0], rep)), rep)
            case ops.Product():
                x, y = map(self._blocks, xs, reps)
                return self._vector([(kind, self._product(node, x, y, kind)) for kind in rep.kinds], rep)
            case ops.Inner():
                x, y = self._blocks(xs[0], reps[0]), self._blocks(xs[-1], reps[-1])
                parts = [
                    (p.sites, xp.sum((x[p.left][i] @ form) * y[p.right][j], -1))
                    for p in pairings(reps[0], reps[1] if len(xs) > 1 else None)
                    for i, j in np.ndindex(p.counts)
                    if p.above is None or j >= i + p.above
                    for form in p.forms
                ]
                return self._vector(parts, rep)
            case ops.LayerNorm():
                x = self._blocks(xs[0], rep)
                return self._vector([(kind, self._layernorm(node, x[kind], kind)) for kind in x], rep)
        kinds = [summand.kind for copies, summand in rep.terms for _ in range(copies)]
        results = self._by_copy(op, rep, *map(self._copies, xs, reps))
        return self._vector(list(zip(kinds, results, strict=True)), rep)

    def _by_copy(self, op: Any, rep: Rep, *xs: list[tuple[Summand, Vector]]) -> list[Vector]:
        xp, first = self.xp, [x for _, x in xs[0]]
        match op:
            case ops.Concat():
                return [x for copies in xs for _, x in copies]
            case ops.Combination(coefficients, shift):
                terms = [[c * x for _, x in copies] for c, copies in zip(coefficients, xs, strict=True)]
                return [shift + sum(same) for same in zip(*terms, strict=True)]
            case ops.Scale(divide):
                factors = [s for _, s in xs[1]] * (len(first) // len(xs[1]))
                return [x / s if divide else x * s for x, s in zip(first, factors, strict=True)]
            case ops.Norm():
                squares = [xp.sum(x * x, -1) for x in first]
                large = [s.real > ops.NORM_FLOOR for s in squares]
                return [xp.sqrt(xp.where(keep, s, 1)) * keep for s, keep in zip(squares, large, strict=True)]
            case ops.Differences():
                return [x[:, None] - x[None] for x in first]
            case ops.Pool(sites, mean):
                return [
                    (xp.mean if mean else xp.sum)(x, tuple(pooled_axes(k, sites) or ())) for k, x in xs[0]
                ]
            case ops.Gate():
                gates = (self._function("sigmoid", gate) for gate in first[rep.copies :])
                return [
                    self._function("silu", x) if kind.fibre.is_scalar else x * next(gates)
                    for kind, x in xs[0][: rep.copies]
                ]
        raise AssertionError(op)

    def _linear(self, node: Node, x: Mapping[Summand, Vector], target: Summand) -> Vector:
        op, copies, spelt = node.op, node.rep.kinds[target], self.graph.kinds
        one = self.xp.ones((1, 1))
        if isinstance(op, ops.Linear):
            terms = [(source, block, op.support, (source, "->", target)) for source, block in x.items()]
            terms += [(SCALAR, one, None, ("bias/", target))] * op.bias  # type: ignore[list-item]
        else:
            terms = [(SCALAR, one, None, (target,))]  # type: ignore[list-item]
        y = self.xp.zeros((copies, target.size))
        for source, block, support, name in terms:
            block, basis = block.reshape(len(block), -1), dense_maps(spelt[source], spelt[target], support)
            if len(basis):
                w = self._weight(node, (len(block), len(basis), copies), *name)
                y = y + self.xp.einsum("iko,kba,ia->ob", w, basis, block, optimize=True)
            if isinstance(op, ops.Linear) and op.relax:
                w = self._weight(node, (len(block), target.size * source.size, copies), "relax/", *name)
                y = y + self.xp.einsum("ibao,ia->ob", w.reshape(len(block), target.size, -1, copies), block)
        return y

    def _bilinear(self, node: Node, x: Mapping[Summand, Vector]) -> list[tuple[Summand, Vector]]:
        y = {kind: self.xp.zeros((len(block), kind.size)) for kind, block in x.items()}
        for p in partnerships(node.rep):
            partners = x[p.partner][: p.count].reshape(p.count, *(atom.size for atom in p.partner.atoms))
            partners = partners.transpose(0, *(1 + np.argsort(p.order)).tolist())
            maps = partners.reshape(p.count, p.target.size, -1) / prod(_dims(p.source)[:-1])
            source = x[p.source].reshape(-1, p.source.size)
            w = self._weight(node, (len(source), p.count, len(y[p.target])), p.source, "->", p.target)
            y[p.target] = y[p.target] + ops.BILINEAR_SCALE * self.xp.einsum("iko,kba,ia->ob", w, maps, source)
        return list(y.items())

    def _product(
        self, node: Node, x: Mapping[Summand, Vector], y: Mapping[Summand, Vector], kind: Summand
    ) -> Vector:
        copies, spelt = node.rep.kinds[kind], self.graph.kinds
        z = self.xp.zeros((copies, *_dims(kind)))
        for a, b in ((a, b) for a in x for b in y if (a.sites or b.sites) == kind.sites):
            tensor = solve.couplings(spelt[a].fibre, spelt[b].fibre, spelt[kind].fibre)
            if len(tensor):
                count = max(len(x[a]), len(y[b]))
                w = self._weight(node, (count, len(tensor), copies), a, ",", b, "->", kind)
                for i in range(count):
                    left, right = x[a][i % len(x[a])], y[b][i % len(y[b])]
                    z = z + self.xp.einsum("ko,kcab,...a,...b->o...c", w[i], tensor, left, right)
        return z

    def _layernorm(self, node: Node, x: Vector, kind: Summand) -> Vector:
        def per_copy(name: str) -> Vector:
            return self._weight(node, (1, 1, len(x)), name, kind).reshape(-1, *[1] * (x.ndim - 1))

        if kind.fibre.is_scalar:
            x = x - x.mean(0)
        y = (
            per_copy("gain/")
            * x
            / self.xp.sqrt((x * x).sum(-1, keepdims=True).mean(0) + ops.LAYERNORM_EPSILON)
        )
        return y + per_copy("shift/") if kind.fibre.is_scalar else y

    def _function(self, name: str, x: Vector) -> Vector:
        """Branches look at the real part alone, so that a complex step passes through them."""
        xp, positive = self.xp, x.real > 0
        match name:
            case "sigmoid":
                return (1 + xp.tanh(x / 2)) / 2
            case "silu":
                return x * self._function("sigmoid", x)
            case "gelu":
                return x * (1 + xp.tanh((2 / pi) ** 0.5 * (x + 0.044715 * x**3))) / 2
            case "relu":
                return x * positive
            case "abs":
                return x * xp.sign(x.real)
            case "elu":
                return x * positive + xp.expm1(x * ~positive)
            case "softplus":
                return x * positive + xp.log(1 + xp.exp(xp.where(positive, -x, x)))
        return getattr(xp, name)(x)
