"""With sets too, a model with its scalers equals its source under other weights. And they centre the data."""

import random

import numpy as np
import pytest

import emlpc
from emlpc.backends.interface import interface_of
from emlpc.elaborate import elaborate
from emlpc.ir.interpreter import interpret
from emlpc.lower.program import lower
from emlpc.model import with_network
from emlpc.samples.batches import join, split, totals
from emlpc.syntax import text_source
from emlpc.training.samples.dataset import read_samples
from emlpc.training.samples.units import result_in_data_units, sample_in_network_units
from emlpc.training.scalers import IDENTITY, choose_scaling, shortfalls
from emlpc.training.sets.observing import observe_samples
from emlpc.training.sets.outputs import summed_sets
from tests.training.source_weights import source_weights

INPUTS = """
    set Atom
    input kind: OneOf(3) per Atom
    input q: 2*Scalar per Atom
    input x: Point(V) per Atom
    input phase: OneOf(2)
    input t: Scalar + V
    set Bond = neighbours(x, 0.6)
    let f = shared { linear(2*Scalar) }
"""
REPS = ["Scalar", "Scalar", "2*Scalar", "V**2 + Scalar", "V"]
STEPS = [
    *["linear({a}, {R})", "linear(concat(kind, {a}), {R}, bias=false)", "linear({a}, {R}, by=kind)"] * 2,
    *["linear(concat({a}, phase), {R})", "linear(kind, {R}, relax=1)", "f(kind)", "f(kind) - 2*f(kind*kind)"],
    *["sum({a}, Atom)", "mean({a}, Atom)"] * 3,
    *["max({a}, Atom)", "sum(source({a}, Bond), Bond)", "mean(target({a}, Bond), Bond)", "{a}*count(Atom)"],
    *["{a} + {b}", "{a} - 2*{b}", "{a}*{b}", "concat({a}, {b})", "tanh({a})", "{a} + 1", "{a}[0:1]"],
    *["sum(linear(source({a}, Bond), Scalar)*offsets(Bond), Bond)", "grad(sum(inner({a}), Atom), x)"],
]
PER = "", " per Atom"
LAST = ["{a}", "sum({a}, Atom)", "sum({a}, Atom)", "mean({a}, Atom)", "max({a}, Atom)"]


def program(*lines):
    return f"model M over O(2) {{ {INPUTS} {chr(10).join(lines)} }}"


def compiled(lines, *values):
    """With these outputs, each of which is per sample or per atom."""
    for value in values:
        name = f"out{len(lines)}"
        declared = [f"let y{name} = {value}\noutput {name}: typeof(y{name}){per} = y{name}" for per in PER]
        lines = [*lines, declared[0] if compiles(*lines, declared[0]) else declared[1]]
    return emlpc.compile_source(program(*lines))


def compiles(*lines):
    try:
        return elaborate(text_source("<random>", program(*lines, "output end: typeof(t) = t")))
    except emlpc.CompileError:
        return None


def random_model(seed):
    """Steps are drawn blindly, and kept if they are well typed."""
    rng, names, lines = random.Random(seed), ["t", "kind", "q"], []
    while len(lines) < 1 + seed % 3:
        step = rng.choice(STEPS).format(a=rng.choice(names[-2:]), b=rng.choice(names), R=rng.choice(REPS))
        if compiles(*lines, line := f"let v{len(lines)} = {step}"):
            names.append(f"v{len(lines)}")
            lines.append(line)
    while not compiles(*lines, f"let last = {(last := rng.choice(LAST).format(a=names[-1]))}"):
        pass
    return compiled(lines, last, *(name for name in names[3:] if rng.random() < 0.3))


def samples(model, rng, count=12):
    """Every coordinate has another mean and spread. One sample is empty."""
    found = []
    for atoms in [3, 0, *rng.integers(1, 6, count - 2)]:
        sample = {"kind": rng.integers(3, size=atoms), "phase": rng.integers(2)}
        for name, port in {**model.network.graph.inputs, **model.network.graph.outputs}.items():
            shape = (atoms, port.size) if port.per else port.size
            size = 0.3 if name in model.inputs else 7
            sample.setdefault(name, size * rng.normal(2 + np.arange(port.size), 1.5, shape))
        found.append(sample)
    return found


def run(model, scalers, weights, some):
    interface = interface_of(model.network.graph)
    arrays = join(interface, some, totals(some))
    return split(
        interface, arrays, interpret(lower(model.network.graph, scalers), weights, arrays, "float64")
    )


def check(model):
    """The scalers are applied in the program, as a built package does, and on the host. Gives them."""
    graph, rng = model.network.graph, np.random.default_rng(0)
    data = read_samples(samples(model, rng), model)
    scaling = choose_scaling(model, observe_samples(graph, data))
    scalers, some = scaling.scalers, data.samples[:4]
    params = {name: 0.5 * rng.normal(size=weight.shape) for name, weight in graph.weights.items()}
    source = run(model, {}, source_weights(graph, scaling, params), some)
    built = run(model, scalers, params, some)
    network = run(model, {}, params, [sample_in_network_units(sample, scalers) for sample in some])
    for name in model.outputs:
        size = 1e-9 * max(np.abs(result[name]).max(initial=1e-3) for result in source)
        for k, sample in enumerate(some):
            scaler = scalers.get(name, IDENTITY)
            on_host = result_in_data_units(name, network[k][name], scaler, interface_of(graph), sample)
            for found in built[k][name], on_host:
                text = model.network.origin.source.text
                np.testing.assert_allclose(found, source[k][name], 0, size, equal_nan=False, err_msg=text)
    assert not {"kind", "phase"} & scalers.keys()
    assert "x" not in scalers if "Bond" in graph.sets else not scalers.get("x", IDENTITY).shift.any()
    return scalers


@pytest.mark.parametrize("seeds", [range(16), pytest.param(range(16, 400), marks=pytest.mark.slow)])
def test_random_programs(seeds):
    scalers = [scaler for seed in seeds for scaler in check(random_model(seed)).values()]
    assert sum(bool(scaler.slopes) for scaler in scalers) > len(seeds) / 8


@pytest.mark.parametrize(
    ("value", "tallies"),
    [
        ("sum(linear(concat(kind, q), Scalar, bias=false), Atom)", {"kind.sum"}),
        (
            "sum(linear(q, V**2, by=kind), Atom) + linear(phase, V**2, bias=false)",
            {"kind.sum", "phase.label"},
        ),
        ("mean(linear(kind, 2*Scalar), Atom)", {"kind.mean", "Atom.mean"}),
        ("max(linear(kind, Scalar), Atom)", {"Atom.mean"}),
        ("sum(linear(t, Scalar) + q[0:1], Atom)", {"Atom.sum"}),
        ("linear(kind, Scalar, bias=false)", {"kind.label"}),
        ("sum(linear(phase, Scalar, bias=false) + q[0:1], Atom)", set()),
        ("sum(tanh(linear(kind, Scalar)), Atom)", set()),
        ("sum(source(linear(kind, Scalar), Bond), Bond)", set()),
        ("sum(linear(linear(kind, 2*Scalar), Scalar, bias=false), Atom)", set()),
    ],
)
def test_offsets_are_made_where_weights_could_undo_them(value, tallies):
    assert check(compiled([], value)).get("out0", IDENTITY).slopes.keys() == tallies


POTENTIAL = """
    let e = linear(concat(kind, sum(exp(-norm(offsets(Bond))), Bond)), Scalar, bias=false)
    output energy: Scalar = sum({}, Atom)
    output forces: V per Atom = -grad(energy, x)
    output later: Point(V) per Atom = x + linear(t, V)
"""
ATOMS = np.array([-13.6, -1029.3, -2042.1])


def molecules(model, kinds):
    rng = np.random.default_rng(1)
    found = []
    for kind in kinds:
        x, forces = 50 + rng.normal(size=(len(kind), 2)), 3 * rng.normal(size=(len(kind), 2))
        found.append({"kind": kind, "q": forces, "x": x, "phase": 0, "t": [1, 2, 3], "later": x + 9})
        found[-1] |= {"energy": ATOMS[kind].sum() + 1e-3 * rng.normal(), "forces": forces}
    return observe_samples(model.network.graph, read_samples(found, model))


def test_offsets_are_the_atoms_energies_and_forces_set_the_scale():
    model, rng = emlpc.compile_source(program(POTENTIAL.format("e"))), np.random.default_rng(0)
    data = molecules(model, [rng.integers(3, size=rng.integers(1, 9)) for _ in range(60)])
    scalers = choose_scaling(model, data).scalers
    np.testing.assert_allclose(scalers["energy"].slopes["kind.sum"][:, 0], ATOMS, atol=1e-3)
    assert scalers["energy"].scale == scalers["forces"].scale
    assert scalers["energy"].scale == pytest.approx(np.sqrt(np.mean(data["forces"].values ** 2)), rel=1e-4)
    assert not {"x", "later"} & scalers.keys()
    assert summed_sets(model.network.graph) == {"energy": "Atom"}
    assert list(shortfalls(with_network(model, scalers=scalers), data)) == []

    blind = emlpc.compile_source(program(POTENTIAL.format("linear(tanh(e), Scalar)")))
    [warning] = shortfalls(with_network(blind, scalers=choose_scaling(blind, data).scalers), data)
    assert "an offset for each label of `kind`" in warning


def test_one_molecule_gets_the_smallest_offsets_that_fit():
    model, counts = emlpc.compile_source(program(POTENTIAL.format("e"))), np.array([3, 1, 0])
    scalers = choose_scaling(model, molecules(model, [np.repeat(range(3), counts)] * 30)).scalers
    wanted = counts * (counts @ ATOMS) / (counts @ counts)
    np.testing.assert_allclose(scalers["energy"].slopes["kind.sum"][:, 0], wanted, atol=1e-3)
