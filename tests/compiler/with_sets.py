"""Comparing a model with sets with the oracle, on one sample at a time and edges found by brute force."""

from itertools import product

import jax
import jax.numpy as jnp
import numpy as np

from emlpc.backends.jax import printer as jax_printer
from emlpc.backends.jax.tiles import tiles
from emlpc.ir import sets
from emlpc.ir.interpreter import interpret
from emlpc.ir.signature import Role
from emlpc.layers.reference import Members
from emlpc.oracle import Oracle
from emlpc.samples.joining import Batch
from emlpc.symmetries import Symmetry, as_given, random_sample, with_sorted_edges
from tests.compiler.harness import Case, quickly, relative

_IMAGES = 3  # along each lattice vector, either way


def brute_force(one, x, counts):
    """Rows of (source, target, *shift), in the order that `with_sorted_edges` gives."""
    count = counts[one.elements]
    edges = [(s, t) for t in range(count) for s in range(count)]
    if isinstance(one, sets.Pairs):
        return [(s, t) for s, t in edges if one.loops or s != t]
    position = x[one.position]
    if isinstance(one, sets.Nearest):
        distance = np.linalg.norm(position[:, None] - position, axis=-1)
        reach = [np.sort(row)[min(one.k, count - 1)] * (1 + 1e-5) for row in distance]
        return [(s, t) for s, t in edges if s != t and distance[s, t] <= reach[t]]
    cell = x[one.cell].reshape(-1, position.shape[1]) if one.cell else np.zeros((0, position.shape[1]))
    turns = [range(-_IMAGES, _IMAGES + 1) if vector.any() else [0] for vector in cell]
    return [
        (s, t, *shift)
        for shift in (backwards[::-1] for backwards in product(*turns[::-1]))
        for s, t in edges
        if 0 < np.linalg.norm(position[s] - position[t] + np.array(shift) @ cell) < one.cutoff
    ]


def interpreted(program, params, arrays):
    """With the indices of any tiles that the program reads, and the origins of its points."""
    for names in jax_printer.tiled_sets(program):
        arrays = arrays | jax.tree.map(np.asarray, quickly(lambda x, names=names: tiles(x, *names))(arrays))
    outputs = interpret(program, params, arrays)
    return {name: y + arrays.get(Role.ORIGIN.of(name), 0) for name, y in outputs.items()}


def _errors(found, wanted, names):
    """For each output, over all samples. One that cancels, as a deviation from a mean may, counts as 0.01."""
    errors = []
    for name in names:
        a, b = (np.concatenate([np.ravel(y[name]) for y in side]) for side in (found, wanted))
        errors.append(np.linalg.norm(a - b) / max(np.linalg.norm(b), 0.01))
    return errors


class SetCase(Case):
    """Its samples have sets of the given sizes. Use it with 64-bit JAX."""

    def __init__(self, source, sizes=(3, 0, 1, 2), **defines):
        super().__init__(source, **defines)
        self.graph = self.model.network.graph
        sizes = [size for size in sizes if size or not self.graph.nonempty]
        self.samples = [random_sample(self.model, self.rng, size) for size in sizes]
        self.batch = self.model.batch([as_given(self.graph, x) for x in self.samples])

    def members(self, x):
        found, counts = {}, {}
        for elements, name in self.typed.set_names.items():
            one = elements.definition
            if isinstance(one, sets.Plain):
                counts[name] = int(x[f"{name}_count"])
                found[name] = Members(counts[name])
            elif not isinstance(one, sets.Lattice):
                edges = x[name] if isinstance(one, sets.Listed) else brute_force(one, x, counts)
                vectors = self.model.inputs[one.cell].copies if getattr(one, "cell", None) else 0
                edges = np.array(edges, int).reshape(len(edges), 2 + vectors)
                found[name] = Members(len(edges), edges[:, 0], edges[:, 1], edges[:, 2:].astype(float))
        return found

    def reference(self, params, x, real=None, xp=np):
        """The outputs of one sample. `real` replaces some of its inputs, but not its edges."""
        inputs = {}
        for name, port in self.graph.inputs.items():
            value = np.eye(port.size)[x[name][..., 0]] if port.labels else x[name]
            inputs[name] = (real or {}).get(name, value)
        how = {} if xp is np else {"xp": jnp, "gradient": jax.grad, "each": jax.vmap}
        return Oracle(self.typed, self.whole_weights(params, xp), sample=self.members(x), **how)(inputs)

    def compared(self, outputs):
        """The relative error of each output of the batch, against the oracle's."""
        found = [with_sorted_edges(self.graph, y) for y in self.batch.split(outputs)]
        if self._nests_gradients():
            wanted = quickly(lambda w: [self.reference(w, x, xp=jnp) for x in self.samples])(self.params)
        else:
            wanted = [self.reference(self.params, x) for x in self.samples]
        for y, reference in zip(found, wanted, strict=True):
            assert {name: y[name].shape for name in reference} == jax.tree.map(np.shape, reference)
        return _errors(found, wanted, outputs)

    def interpreted_error(self, **costs):
        return np.max(self.compared(interpreted(self.program(**costs), self.params, self.batch.arrays)))

    def symmetry_error(self):
        return np.max(self.symmetry_errors())

    def symmetry_errors(self):
        """For each output: under the group, shifts, and new orders of the elements and edges together."""
        program = self.program(tiled_from=np.inf)

        def outputs(samples):
            batch = self.model.batch([as_given(self.graph, x) for x in samples])
            return batch.split(interpreted(program, self.params, batch.arrays))

        errors, before = [], outputs(self.samples)
        for _ in range(3):
            symmetry = Symmetry(self.model, self.rng)
            orders = [symmetry.orders(x) for x in self.samples]
            sides = outputs(map(symmetry.moved, self.samples, orders)), map(symmetry.moved, before, orders)
            found, wanted = ([with_sorted_edges(self.graph, y) for y in side] for side in sides)
            errors.append(_errors(found, wanted, self.graph.outputs))
        return np.max(errors, 0)

    def value_error(self, **costs):
        return np.max(self.compared(quickly(self.emitted(**costs))(self.params, self.batch)))

    def derivative_errors(self, **costs):
        """Of a loss, its gradient and a Hessian-vector product, in the weights and the real inputs together.

        The loss reads the padding too, so that any NaN or stray value there would show.
        """
        names = [name for name, port in self.graph.inputs.items() if not port.labels]
        point = self.params, [{name: x[name] for name in names} for x in self.samples]
        direction = jax.tree.map(lambda leaf: 0.3 * self.rng.normal(size=leaf.shape), point)
        apply = self.emitted(**costs)

        def loss(outputs):
            return sum(jnp.sum(jnp.sin(y * np.arange(1, 1 + y.shape[-1]))) for y in jax.tree.leaves(outputs))

        def compiled(point):
            arrays = dict(self.batch.arrays)
            for name in names:
                # The batch holds points less an origin, so only their moves are put into it.
                moves = (x[name] - was[name] for x, was in zip(point[1], self.samples, strict=True))
                rows = jnp.concatenate([move.reshape(-1, arrays[name].shape[1]) for move in moves])
                arrays[name] = jnp.asarray(arrays[name]).at[: len(rows)].add(rows)
            return loss(apply(point[0], Batch(arrays)))

        def oracle(point):
            return loss(
                [self.reference(point[0], *pair, jnp) for pair in zip(self.samples, point[1], strict=True)]
            )

        def derivatives(function):
            both = quickly(lambda point: jax.jvp(jax.value_and_grad(function), (point,), (direction,)))(point)
            (value, gradient), (_, curvature) = both
            return value, gradient, curvature

        return [relative(*pair) for pair in zip(derivatives(compiled), derivatives(oracle), strict=True)]
