"""In half precision a model gives float32's results and gradients, rounded once."""

from functools import cache

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import emlpc
from tests.compiler.harness import quickly
from tests.targets.cases import Case, relative

# Each source, with the mean and the spread of its inputs. Something on the way leaves float16's range.
_LONG = "model M over O(3) { input x: 4*V  output y: 4*V = layernorm(x)  output n: 4*Scalar = norm(x) }"
PROGRAMS = {
    "long vectors": (_LONG, 216.0, 50.0),  # of length 374
    "short vectors": (
        "model M over O(3) { input x: 4*V  output n: 4*Scalar = linear(norm(x), 4*Scalar) }",
        0,
        2e-4,
    ),
    "inner": (
        "model M over O(3) { input x: 2*V  output y: Scalar = linear(inner(x) / 1000, Scalar) }",
        216.0,
        50.0,
    ),
    "many sites": (
        "model M over S(3000) { input x: V  output y: Scalar = linear(mean(x, V), Scalar) }",
        50.0,
        1.0,
    ),
    "FFT": ("model M over Z(300) { input x: V  output y: V = linear(x, V) }", 0.0, 1.0),
}
BOUNDS = {"float16": 1e-3, "bfloat16": 2**-8}  # bfloat16 has 8 bits


@cache
def rounded(name, dtype):
    """A case whose numbers are exact in `dtype`, so that float32 starts from the same point."""
    source, mean, spread = PROGRAMS[name]
    c = Case(emlpc.compile_source(source))
    numbers = c.params, mean + spread * c.x, c.probe
    c.params, c.x, c.probe = jax.tree.map(lambda x: x.astype(jnp.dtype(dtype)).astype(float), numbers)
    return c


def worst(found, wanted):
    pairs = zip(jax.tree.leaves(found), jax.tree.leaves(wanted), strict=True)
    return np.max([relative(a, b) for a, b in pairs])


@pytest.mark.parametrize(("name", "dtype"), [*((name, "float16") for name in PROGRAMS), ("FFT", "bfloat16")])
def test_jax(name, dtype):
    c = rounded(name, dtype)

    def results(params, x, probe):
        y, pullback = jax.vjp(c.model.apply, params, x)
        return y, *pullback(probe)

    found = quickly(results)(*jax.tree.map(lambda x: x.astype(jnp.dtype(dtype)), (c.params, c.x, c.probe)))
    assert found[0].dtype == dtype
    assert worst(found, c.double) < BOUNDS[dtype]


@pytest.mark.parametrize("autocast", [False, True], ids=["weights", "autocast"])
@pytest.mark.parametrize(("name", "dtype"), [*((name, "float16") for name in PROGRAMS), ("FFT", "bfloat16")])
def test_torch(name, dtype, autocast):
    torch, c = pytest.importorskip("torch"), rounded(name, dtype)
    half = getattr(torch, dtype)
    held = torch.float32 if autocast else half
    net, x = c.torch_package.Model(dtype=held), torch.tensor(c.x, dtype=held, requires_grad=True)
    net.load_state_dict({key: torch.tensor(w) for key, w in c.params.items()})
    with torch.autocast("cpu", half, enabled=autocast):
        y = net(x)
    y.backward(torch.tensor(c.probe, dtype=held))
    found = y.detach(), {key: w.grad for key, w in net.named_parameters()}, x.grad
    assert y.dtype == held
    assert worst(jax.tree.map(lambda x: x.double().numpy(), found), c.double) < (
        1e-5 if autocast else BOUNDS[dtype]
    )


def test_a_penalty_beyond_float16_is_finite():
    c = Case(emlpc.compile_source("model M over O(2) { input x: V  output y: V = linear(x, V, relax=0.1) }"))
    c.params = {name: np.full(w.shape, 300, np.float16) for name, w in c.params.items()}
    wanted = float(c.model.penalty(jax.tree.map(np.float32, c.params)))
    assert float(c.model.penalty(c.params)) == wanted >= 300**2
    torch = pytest.importorskip("torch")
    assert c.torch_package.Model(dtype=torch.float16).penalty().item() == wanted
