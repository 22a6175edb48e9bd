"""The Flax NNX and Equinox modules of docs/targets.md train, copy and stay equivariant."""

import copy
import re

import jax
import numpy as np
import optax
import pytest

from tests.targets.cases import case, relative
from tests.targets.programs import EXAMPLES

_OPTIMISER = optax.sgd(0.05)


def recipe(name):
    page = (EXAMPLES.parent / "docs" / "targets.md").read_text("utf-8")
    [code] = [block for block in re.findall(r"```python\n(.*?)```", page, re.S) if f"class {name}(" in block]
    names = {"policy": case("policy").model, "jax": jax}
    exec(code, names)
    return names[name]


def loss(module):
    return ((module(case("policy").x) - 1) ** 2).mean()


def check(before, after):
    c = case("policy")
    assert loss(after) < 0.9 * loss(before)
    rng = np.random.default_rng(0)
    for g in (c.model.group.sample(rng) for _ in range(4)):
        moved = after(c.model.input_rep.act(g, c.x))
        assert relative(moved, c.model.output_rep.act(g, np.asarray(after(c.x), float))) < 1e-5


def test_flax_nnx():
    nnx = pytest.importorskip("flax.nnx")
    module = recipe("FlaxPolicy")(nnx.Rngs(0))
    before, optimiser = copy.deepcopy(module), nnx.Optimizer(module, _OPTIMISER, wrt=nnx.Param)
    nnx.jit(lambda module, optimiser: optimiser.update(module, nnx.grad(loss)(module)))(module, optimiser)
    check(before, module)


def test_equinox():
    eqx = pytest.importorskip("equinox")
    module = recipe("EquinoxPolicy")(jax.random.key(0))

    @eqx.filter_jit
    def step(module):
        updates, _ = _OPTIMISER.update(eqx.filter_grad(loss)(module), _OPTIMISER.init(module))
        return eqx.apply_updates(module, updates)

    check(module, step(copy.deepcopy(module)))
