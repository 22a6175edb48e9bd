"""A model with its scalers equals its source, unscaled, under other weights. The tests construct them."""

import random

import jax
import numpy as np
import pytest

import emlpc
from emlpc.elaborate import elaborate
from emlpc.samples.scaling import to_data, to_network
from emlpc.syntax import text_source
from emlpc.training.scalers import choose
from tests.compiler.harness import Case
from tests.training.source_weights import dataset, scaling_of, source_weights

ROWS = np.arange(30)
INPUTS = """
    rep Atoms = V[0]
    rep Space = V[1]
    input s: 2*Scalar
    input mask: Atoms
    input x: Atoms*Space
    input t: Scalar + Space**2 + 2*Atoms
    let f = shared { linear(2*Scalar) }
"""
REPS = ["Scalar", "2*Scalar", "Atoms", "2*Atoms", "Space**2 + Scalar", "Atoms*Space", "Atoms**2"]
STEPS = [
    *["linear({a}, {R})"] * 5,
    *["linear(concat({a}, {b}), {R})", "linear({a}, {R}, bias=false)", "linear({a}, {R}, relax=1)"],
    *["f(linear({a}, 2*Scalar))", "f(s)", "f(0*s)", "param({R})", "product({a}, {b}, {R})", "emlp({a}, {R})"],
    *["{a} + {b}", "{a} - 2*{b}", "{a}*{b}", "{a}/(2 + sin({b}))", "3*{a}", "{a} + 1", "{a}**2", "{a}*mask"],
    *["exp({a})", "softplus({a})", "silu({a})", "elu({a})", "gelu({a})", "tanh({a})", "relu({a})"],
    *["concat({a}, {b})", "concat({a}, {a})", "inner({a})", "norm({a})", "outer({a}, {b})", "layernorm({a})"],
    *["sum({a}, Atoms)", "mean({a}, Atoms)", "sum(linear({a}, Atoms)*mask, Atoms)", "differences({a})"],
    *["grad(linear(sin(linear({a}, 2*Scalar)), Scalar), {a})", "dropout({a}, 0.5)", "{a} + bilinear({a})"],
]


@pytest.fixture(autouse=True)
def only_proved_changes(monkeypatch):
    """No data counts as far enough from size 1 for a `softplus` or a `silu` to be given its unit."""
    monkeypatch.setattr(choose, "_NEAR", np.inf)


def program(*lines):
    return f"model M over S(3)*O(2) {{ {INPUTS} {chr(10).join(lines)} }}"


def outputs(*values):
    return [f"let y{k} = {value}\noutput out{k}: typeof(y{k}) = y{k}" for k, value in enumerate(values)]


def random_program(seed):
    """Steps are drawn blindly, and kept if they are well typed. The last and some others are outputs."""
    rng, names, lines = random.Random(seed), ["s", "mask", "x", "t"], []
    while len(lines) < 2 + seed % 4:
        step = rng.choice(STEPS).format(a=rng.choice(names[-2:]), b=rng.choice(names), R=rng.choice(REPS))
        name = f"v{len(lines)}"
        try:
            typed = elaborate(
                text_source("<random>", program(*lines, f"let {name} = {step}", *outputs(name)))
            )
        except emlpc.CompileError:
            continue
        if typed.outputs["out0"].rep.size <= 40:
            lines.append(f"let {name} = {step}")
            names.append(name)
    return program(*lines, *outputs(names[-1], *(name for name in names[4:-1] if rng.random() < 0.3)))


def check(source, missing=()):
    """On data in which each coordinate has another mean and spread. Gives the scalers."""
    case = Case(source)
    model, rng = case.model, case.rng
    data = {}
    for name, rep in {**model.inputs, **model.outputs}.items():
        size = 0.3 if name in model.inputs else 7
        means, spreads = rng.uniform(1, 3, (2, rep.size))
        data[name] = size * rng.normal(means, spreads, (len(ROWS), rep.size))
    given = {name: data[name] for name in data if name not in missing}
    graph, checked = model.network.graph, dataset(model, given)
    scaling, two = scaling_of(model, checked), checked.take(ROWS[:2])

    def run(params, inputs):
        with jax.enable_x64():
            y = case.oracle(params, np.concatenate([inputs[name][:2] for name in model.inputs], 1))
        return np.split(y, np.cumsum([rep.size for rep in model.outputs.values()])[:-1], 1)

    network = run(
        case.params, {k: to_network(graph, scaling.scalers, k, two.columns[k], two) for k in model.inputs}
    )
    unscaled = run(source_weights(model.network.graph, scaling, case.params), data)
    for name, y, wanted in zip(model.outputs, network, unscaled, strict=True):
        found = to_data(graph, scaling.scalers, name, y, two)
        assert np.isfinite(wanted).all()
        np.testing.assert_allclose(
            found, wanted, rtol=0, atol=1e-9 * np.abs(wanted).max() + 1e-12, err_msg=source
        )
    return scaling.scalers


@pytest.mark.parametrize("seeds", [range(24), pytest.param(range(24, 600), marks=pytest.mark.slow)])
def test_random_programs(seeds):
    found = [pair for seed in seeds for pair in check(random_program(seed)).items()]
    assert any(name.startswith("out") and scaler.shift.any() for name, scaler in found)
    scalers = [scaler for _, scaler in found]
    assert sum(np.ptp(scaler.scale) > 0 for scaler in scalers) > len(seeds) / 2


@pytest.mark.parametrize(
    "values",
    [
        ["exp(h)/sum(exp(h), Atoms)"],
        *(["h", f"{function}(h)"] for function in ("exp", "softplus", "silu", "elu", "gelu", "relu")),
        ["exp(h)"],
        ["concat(h, h)"],
        ["h", "h"],
        ["concat(h, -2*h)", "sum(h, Atoms)", "mean(h, Atoms)"],
        ["sum(h*mask, Atoms)", "grad(y0, t)"],
        ["sum(mask*h, Atoms) + linear(s, Scalar)", "grad(y0, mask)"],
        ["sum(h*mask*mask, Atoms)"],
        ["h*mask", "sum(y0, Atoms)"],
        ["sum(sum(outer(h, mask), Atoms), Atoms)"],
        ["f(s) - f(0*s)"],
        ["0*s", "linear(sin(f(y0)), Scalar)", "grad(y1, y0)", "f(s)"],
        ["f(s)", "f(0*s)", "f(f(s))"],
        ["fixed(linear(t, 2*Scalar), [[1, 2], [2, 4]], 2*Scalar)"],
        ["layernorm(concat(h, mask))"],
    ],
    ids=" | ".join,
)
@pytest.mark.parametrize("missing", [(), ("out1",)], ids=["", "one without data"])
def test_outputs_that_the_source_ties_together(values, missing):
    check(program("let h = linear(t, Atoms)", *outputs(*values)), missing)
