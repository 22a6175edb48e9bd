"""With sets too, a model with its scalers equals its source under other weights, or with a table added."""

import random

import numpy as np
import pytest

import emlpc
from emlpc.backends.interface import interface_of
from emlpc.elaborate import elaborate
from emlpc.ir.interpreter import interpret
from emlpc.ir.scalers import IDENTITY, Composition
from emlpc.ir.signature import REAL
from emlpc.lower.program import lower
from emlpc.passes.offset_space import table_of
from emlpc.samples.joining import arrays_of
from emlpc.samples.scaling import to_data, to_network
from emlpc.syntax import text_source
from emlpc.training.outputs import summed_sets
from emlpc.training.scalers import calibrate
from emlpc.training.scalers.corrections import learned_corrections
from emlpc.training.scalers.least_squares import usable_offsets
from tests.training.source_weights import dataset, scaling_of, source_weights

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


def samples(model, rng, count=24):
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


def run(graph, scalers, weights, some):
    arrays = {REAL: np.ones(some.size), **arrays_of(interface_of(graph), some)}
    return interpret(lower(graph, scalers), weights, arrays, "float64")


def assert_alike(model, found, wanted):
    for name, values in wanted.items():
        size, text = 1e-9 * np.abs(values).max(initial=1e-3), model.network.origin.source.text
        np.testing.assert_allclose(found[name], values, 0, size, equal_nan=False, err_msg=text)


def check(model):
    """The scalers are applied in the program, as a built package does, and on the host. Gives them."""
    graph, rng = model.network.graph, np.random.default_rng(0)
    data = dataset(model, samples(model, rng))
    scaling, some = scaling_of(model, data), data.take(np.arange(4))
    scalers, space = scaling.scalers, usable_offsets(model, data.targets, (), again=False)
    lent, corrections = learned_corrections(space)
    params = {name: 0.5 * rng.normal(size=weight.shape) for name, weight in lent.weights.items()}
    built = run(graph, scalers, params, some)

    inputs = {name: to_network(graph, scalers, name, some.columns[name], some) for name in graph.inputs}
    network = run(graph, {}, params, some.with_columns(inputs))
    assert_alike(model, {k: to_data(graph, scalers, k, y, some) for k, y in network.items()}, built)
    if corrections:  # the weights that training lends are worth a change of the offsets, and can undo them
        folded = scalers
        for correction in corrections:
            folded = correction.folded(folded, params)
        assert_alike(model, run(graph, folded, params, some), run(lent, scalers, params, some))
    else:
        assert_alike(model, built, run(graph, {}, source_weights(graph, scaling, params), some))
    assert not {"kind", "phase"} & scalers.keys()
    assert "x" not in scalers if "Bond" in graph.sets else not scalers.get("x", IDENTITY).shift.any()
    return scalers


@pytest.mark.parametrize("seeds", [range(16), pytest.param(range(16, 400), marks=pytest.mark.slow)])
def test_random_programs(seeds):
    scalers = [scaler for seed in seeds for scaler in check(random_model(seed)).values()]
    assert sum(bool(scaler.offsets) for scaler in scalers) > len(seeds) / 8


SUM, MEAN = (Composition(how, "Atom", ("kind", "phase")) for how in ("sum", "mean"))


@pytest.mark.parametrize(
    ("values", "compositions"),
    [
        (["sum(linear(concat(kind, q), Scalar, bias=false), Atom)"], {SUM}),
        (
            ["sum(linear(q, V**2, by=kind), Atom) + linear(phase, V**2, bias=false)"],
            {SUM, ("own", None, ("phase",))},
        ),
        (["mean(linear(kind, 2*Scalar), Atom)"], {MEAN}),
        (["max(linear(kind, Scalar), Atom)"], {("mean", "Atom", ())}),
        (["sum(linear(t, Scalar) + q[0:1], Atom)"], {("sum", "Atom", ())}),
        (["linear(kind, Scalar, bias=false)"], {("own", None, ("kind",))}),
        (["sum(tanh(linear(kind, Scalar)), Atom)"], {SUM}),
        (["sum(sum(source(linear(kind, Scalar), Bond), Bond), Atom)"], {SUM}),
        (["linear(sum(tanh(linear(q, 2*Scalar)), Atom), Scalar, bias=false)"], {SUM}),
        (["sum(g[0:1], Atom)", "sum(g[1:2]*g[1:2], Atom)"], {SUM}),
        (["sum(f(q) + f(q*q), Atom)"], {SUM}),
        (["sum(source(linear(kind, Scalar), Bond), Bond)"], set()),
        (["sum(q*q, Atom)"], set()),
        (["sum(g*g, Atom)", "g"], set()),
        (["sum(tanh(g), Atom)", "tanh(g)"], set()),
        (["sum(g - mean(g, Atom), Atom)"], set()),
        (["sum(softmax(g, Atom), Atom)"], set()),
        (["tanh(sum(g, Atom))"], set()),
    ],
    ids=lambda values: " | ".join(values) if isinstance(values, list) else "",
)
def test_offsets_are_made_where_no_identity_breaks(values, compositions):
    model = compiled(["let g = linear(q, 2*Scalar, bias=false)"], *values)
    assert check(model).get("out1", IDENTITY).offsets.keys() == compositions


def test_terms_that_are_outputs_still_add_up():
    lines = ["let a = tanh(linear(q, Scalar))", "let b = linear(q*q, Scalar, bias=false)"]
    model, rng = compiled(lines, "a", "2*b", "sum(a + b, Atom)"), np.random.default_rng(0)
    data = dataset(model, [{k: x for k, x in one.items() if k != "out2"} for one in samples(model, rng)])
    calibration, some = calibrate(model, data), data.take(np.arange(6))
    drawn = {name: rng.normal(size=x.shape) for name, x in calibration.model.network.graph.weights.items()}
    fitted, params = calibration.published(drawn)
    a, twice_b, total = run(fitted.network.graph, fitted.network.scalers, params, some).values()
    assert SUM in fitted.network.scalers["out4"].offsets
    np.testing.assert_allclose(some.summed((a + twice_b / 2).ravel(), "Atom"), total.ravel(), atol=1e-12)


POTENTIAL = """
    let e = linear(concat(kind, sum(exp(-norm(offsets(Bond))), Bond)), Scalar, bias=false)
    output energy: Scalar = sum({}, Atom)
    output forces: V per Atom = -grad(energy, x)
    output later: Point(V) per Atom = x + linear(t, V)
"""
ATOMS = np.array([-13.6, -1029.3, -2042.1])


def molecules(kinds):
    rng = np.random.default_rng(1)
    found = []
    for kind in kinds:
        x, forces = 50 + rng.normal(size=(len(kind), 2)), 3 * rng.normal(size=(len(kind), 2))
        found.append({"kind": kind, "q": forces, "x": x, "phase": 0, "t": [1, 2, 3], "later": x + 9})
        found[-1] |= {"energy": ATOMS[kind].sum() + 1e-3 * rng.normal(), "forces": forces}
    return found


def test_offsets_are_the_atoms_energies_and_forces_set_the_scale(caplog):
    model, rng = emlpc.compile_source(program(POTENTIAL.format("e"))), np.random.default_rng(0)
    found = molecules([rng.integers(3, size=rng.integers(2, 9)) for _ in range(60)])
    data = dataset(model, found)
    calibration = calibrate(model, data)
    scalers = calibration.source.network.scalers
    np.testing.assert_allclose(table_of(scalers, ("energy", SUM))[::2, 0], ATOMS, atol=1e-3)
    assert scalers["energy"].scale == scalers["forces"].scale
    assert scalers["energy"].scale == pytest.approx(np.sqrt(np.mean(data.column("forces") ** 2)), rel=1e-4)
    assert not {"x", "later"} & scalers.keys()
    assert summed_sets(model.network.graph) == {"energy": "Atom"}
    assert "offset" not in caplog.text and not calibration.gains

    blind = emlpc.compile_source(program(POTENTIAL.format("e") + "output charge: Scalar per Atom = tanh(e)"))
    calibrate(blind, dataset(blind, found))
    assert "an offset for each element of `Atom`" in caplog.text


def test_one_molecule_gets_the_smallest_offsets_that_fit():
    model, counts = emlpc.compile_source(program(POTENTIAL.format("e"))), np.array([3, 1, 0])
    scalers = calibrate(
        model, dataset(model, molecules([np.repeat(range(3), counts)] * 30))
    ).source.network.scalers
    wanted = np.where(counts, counts * (counts @ ATOMS) / (counts @ counts), np.nan)
    np.testing.assert_allclose(table_of(scalers, ("energy", SUM))[::2, 0], wanted, atol=1e-3)
