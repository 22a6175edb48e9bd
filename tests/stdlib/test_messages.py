"""The NequIP, MACE and EGNN layers: under several groups, and with what each is known for."""

import jax
import numpy as np
import pytest

import emlpc
from emlpc.ir.interpreter import interpret
from emlpc.symmetries import Symmetry, as_given, with_sorted_edges
from tests.compiler.harness import relative
from tests.compiler.with_sets import SetCase

POTENTIAL = """model M over {group} {{
  set Atom
  input species: OneOf(["H", "O"]) per Atom
  input position: Point(V) per Atom
  set Bond = neighbours(position, 2.5)
  let d = norm(offsets(Bond))
  let angles = harmonics(offsets(Bond)/d, {degree})
  let radial = bessel(d, 3, 2.5)*envelope(d, 2.5)
  let h = linear(species, 2*Scalar) |> repeat {depth} {{ {layer} }}
  output y: typeof(h) per Atom = h
}}"""

JET = """model M over {group} {{
  set Particle
  input species: OneOf(2) per Particle
  input p: V per Particle
  set Bond = pairs(Particle)
  let angles = harmonics((source(p, Bond) - target(p, Bond))/4, {degree})
  let radial = tanh(inner(source(p, Bond), target(p, Bond)))
  let h = linear(species, 2*Scalar) |> repeat {depth} {{ {layer} }}
  output y: typeof(h) per Particle = h
}}"""

BODIES = """model M over {group} {{
  set Body
  input position: Point({vectors}) per Body
  input charge: Scalar per Body
  set Pair = pairs(Body)
  let x, h = [position, mlp(charge, 3)] |> repeat 2 {{ egnn(Pair, hidden=4) }}
  output later: Point({vectors}) per Body = x
  output y: 3*Scalar per Body = h
}}"""

NEQUIP = "nequip(angles, radial, Bond, 2*Scalar + 2*V, coordination=2, hidden=3)"
MACE = "mace(species, angles, radial, Bond, 2*(Scalar + V), coordination=2, hidden=3)"


@pytest.fixture(autouse=True)
def float64():
    with jax.enable_x64(True):
        yield


def outputs(case, samples):
    batch = case.model.batch(samples)
    return batch.split(interpret(case.program(), case.params, batch.arrays))


def assert_right_and_equivariant(source):
    case = SetCase(source, sizes=(4, 1))
    assert not case.model.warnings
    assert case.interpreted_error() < 1e-10
    x, symmetry = case.samples[0], Symmetry(case.model, case.rng)
    order = symmetry.orders(x)
    before, after = outputs(case, [as_given(case.graph, z) for z in (x, symmetry.moved(x, order))])
    wanted = symmetry.moved(with_sorted_edges(case.graph, before), order)
    for name in case.model.outputs:
        assert relative(after[name], wanted[name]) < 1e-9


@pytest.mark.parametrize("layer", [NEQUIP, MACE], ids=["nequip", "mace"])
@pytest.mark.parametrize(
    ("template", "group", "degree"),
    [
        (POTENTIAL, "O(3)", 2),
        pytest.param(POTENTIAL, "SO(2)", 2, marks=pytest.mark.slow),
        pytest.param(POTENTIAL, 'PointGroup("-43m")', 1, marks=pytest.mark.slow),
        (JET, "Lorentz", 1),
    ],
    ids=["O(3)", "SO(2)", "a point group", "Lorentz"],
)
def test_nequip_and_mace(template, group, degree, layer):
    assert_right_and_equivariant(template.format(group=group, degree=degree, depth=2, layer=layer))


@pytest.mark.parametrize(("group", "vectors"), [("O(3)", "V"), ("Lorentz", "2*V"), ("D(3)", "V")])
def test_egnn(group, vectors):
    assert_right_and_equivariant(BODIES.format(group=group, vectors=vectors))


def molecule(position):
    return {"species": ["H"] * len(position), "position": np.array(position)}


@pytest.mark.parametrize("layer", [NEQUIP, MACE], ids=["nequip", "mace"])
def test_a_neighbour_fades_out_smoothly_at_the_cutoff(layer):
    case = SetCase(POTENTIAL.format(group="O(3)", degree=1, depth=1, layer=layer))
    near, leaving, gone = (
        y["y"] for y in outputs(case, [molecule([[0, 0, 0], [d, 0, 0]]) for d in (1, 2.499, 3)])
    )
    assert relative(leaving, gone) < 1e-9 < 1e-4 < relative(near, gone)


@pytest.mark.parametrize("correlation", [1, 2, 3])
def test_mace_couples_as_many_neighbours_as_its_correlation(correlation):
    """The term that needs all of k neighbours at once is an alternating sum over their subsets."""
    layer = MACE.replace("hidden=3", f"hidden=3, correlation={correlation}")
    case = SetCase(POTENTIAL.format(group="O(3)", degree=1, depth=1, layer=layer))
    around = 0.5 * case.rng.normal(size=(correlation + 1, 3))

    def joint_term(k):
        subsets = [np.flatnonzero(chosen) for chosen in np.ndindex(*[2] * k)]
        ys = outputs(case, [molecule([np.zeros(3), *around[subset]]) for subset in subsets])
        return np.abs(sum((-1) ** len(s) * y["y"][0] for s, y in zip(subsets, ys, strict=True))).max()

    assert joint_term(correlation + 1) < 1e-13 < 1e-8 < joint_term(correlation)


def test_each_species_has_its_own_polynomial_and_only_labels_choose_one():
    source = """model M over O(3) {
      input species: OneOf(["H", "O"])
      input x: 2*V
      output y: 2*V = polynomial(x, 3, 2*V, by=species)
    }"""
    model = emlpc.compile_source(source)
    params = model.init(jax.random.key(0), float)
    assert {w.shape for w in params.values()} == {(2, 1, 2)}
    only_oxygen = {name: w.at[0].set(0) for name, w in params.items()}
    hydrogen, oxygen = model.apply(only_oxygen, np.array([[0, *[1.0] * 6], [1, *[1.0] * 6]]))
    assert not hydrogen.any() and oxygen.all()
    with pytest.raises(emlpc.CompileError, match="labels"):
        emlpc.compile_source(source.replace("by=species", "by=norm(x)"))
