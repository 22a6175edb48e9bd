"""The meaning of a typed graph: a slow, obvious evaluator on dense bases, against which all else is tested.

It shares the solver and the pairing rules with the compiler, and nothing that comes after them.
It takes one sample. A value is a vector, in its rep's written order and balanced coordinates; or a row of
such vectors for each element of a set.
Each layer states its own `meaning`.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from emlpc.ir.typed import Node
from emlpc.layers.derivatives import Divergence, Grad
from emlpc.layers.op import op_of
from emlpc.layers.reference import Reference, Vector


def complex_step(function: Callable[[Vector], Vector]) -> Callable[[Vector], Vector]:
    """The gradient, exact to rounding. It cannot be nested."""

    def gradient(x: Vector) -> Vector:
        steps = np.eye(x.size).reshape(x.size, *x.shape)
        return np.reshape([function(x + 1e-100j * step).imag * 1e100 for step in steps], x.shape)

    return gradient


@dataclass(frozen=True)
class Oracle(Reference):
    """The evaluator of a typed graph.

    With `jax.numpy` as `xp` and `jax.grad` as `gradient`, it can be differentiated any number of times.
    """

    gradient: Callable[[Callable[[Vector], Vector]], Callable[[Vector], Vector]] = complex_step
    each: Callable[[Callable[..., Vector]], Callable[..., Vector]] | None = (
        None  # `jax.vmap`, in place of a loop
    )

    def __call__(self, inputs: Mapping[str, Vector]) -> dict[str, Vector]:
        """The outputs for these inputs, both in their written units."""
        known = {node: node.rep.to_balanced(inputs[name]) for name, node in self.graph.inputs.items()}
        outputs = self.graph.outputs.items()
        return {name: node.rep.to_written(self._value(node, known)) for name, node in outputs}

    def _value(self, node: Node, known: dict[Node, Vector]) -> Vector:
        if node in known:
            return known[node]
        if isinstance(node.op, Grad):
            known[node] = self._derivative(node, known)
        else:
            xs = [self._value(source, known) for source in node.inputs]
            known[node] = self._layer(node, xs)
        return known[node]

    def _layer(self, node: Node, xs: list[Vector]) -> Vector:
        op = op_of(node)
        if node.per is None or op.reads_whole_sets:
            return op.meaning(self, node, xs)
        if xs and len(xs[0]) and self.each:
            return self.each(lambda *row: op.meaning(self, node, row))(*xs)
        return self.rows([op.meaning(self, node, row) for row in zip(*xs, strict=True)], (node.rep.size,))

    def _derivative(self, node: Node, known: dict[Node, Vector]) -> Vector:
        """Evaluate y again as a function of x, keeping the values that cannot depend on x."""
        y, x = node.inputs
        point = self._value(x, known)
        earlier = self.graph.nodes[: self.graph.nodes.index(x)]
        kept = {z: known[z] for z in [*self.graph.inputs.values(), *earlier] if z in known}

        def y_at(at: Vector) -> Vector:
            return self._value(y, {**kept, x: at}).reshape(-1)

        def gradient_of(k: int) -> Vector:
            return self.gradient(lambda at: y_at(at)[k])(point)

        if isinstance(node.op, Divergence):
            return self._trace(y_at, point, y.rep.positions(), x.rep.positions())
        return self.xp.concatenate([point[..., :0], *map(gradient_of, range(y.rep.size))], -1)

    def _trace(self, y_at: Callable[[Vector], Vector], x: Vector, own: Vector, other: Vector) -> Vector:
        """Σ ∂yᵢ/∂xᵢ. Equal types may differ in layout, so each side has the positions of its coordinates."""

        def partial(i: Vector, step: Vector) -> Vector:
            return self.gradient(lambda t: y_at(x + t * step.reshape(x.shape))[i])(self.xp.zeros(1))

        rows = np.arange(0, x.size, len(own) or 1)[:, None]
        places = (rows + own).ravel(), np.eye(x.size)[(rows + other).ravel()]
        if self.each and x.size:
            return self.each(partial)(*places).sum(0)
        return sum(map(partial, *places), self.xp.zeros(1))
