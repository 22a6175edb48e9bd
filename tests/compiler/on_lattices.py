"""Comparing a model on lattices with the oracle. It is called on flat rows, as a model without sets is."""

from math import prod

import jax
import jax.numpy as jnp
import numpy as np

from emlpc.ir.interpreter import interpret
from emlpc.oracle import Oracle
from emlpc.symmetries import random_sample
from tests.compiler.harness import Case, relative


class LatticeCase(Case):
    def __init__(self, source, samples=2, **defines):
        super().__init__(source, **defines)
        self.graph = self.model.network.graph
        drawn = [random_sample(self.model, self.rng) for _ in range(samples)]
        self.arrays = {name: np.stack([x[name] for x in drawn]) for name in self.graph.inputs}
        self.x = np.concatenate(list(self.arrays.values()), 1, dtype=float)
        self.ends = np.cumsum([array.shape[1] for array in self.arrays.values()])[:-1]

    def interpreted(self, arrays=None, **costs):
        return interpret(self.program(**costs), self.params, arrays or self.arrays)

    def interpreted_error(self, **costs):
        found = np.concatenate(list(self.interpreted(**costs).values()), 1)
        return relative(found, self.oracle(self.params, self.x))

    def symmetry_error(self):
        """Under several elements, which move the flat rows by the model's own reps."""
        model, program = self.model, self.program()

        def apply(x):
            arrays = dict(zip(self.arrays, np.split(x, self.ends, 1), strict=True))
            return np.concatenate(list(interpret(program, self.params, arrays).values()), 1)

        y, elements = apply(self.x), [model.input_rep.group.sample(self.rng) for _ in range(6)]
        return max(
            relative(apply(model.input_rep.act(g, self.x)), model.output_rep.act(g, y)) for g in elements
        )

    def oracle(self, params, x, xp=np):
        how = {} if xp is np else {"xp": jnp, "gradient": jax.grad, "each": jax.vmap}
        oracle = Oracle(self.typed, self.whole_weights(params, xp), **how)

        def one(row):
            inputs = {}
            for (name, port), flat in zip(self.graph.inputs.items(), xp.split(row, self.ends), strict=True):
                value = xp.eye(port.size)[flat.astype(int)] if port.labels else flat
                inputs[name] = value.reshape(prod(self.graph.cells(port)), -1) if port.per else value.ravel()
            return xp.concatenate([y.ravel() for y in oracle(inputs).values()])

        return np.stack([one(row) for row in x]) if xp is np else jax.vmap(one)(x)
