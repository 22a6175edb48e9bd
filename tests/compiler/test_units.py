"""A change of units changes nothing about a model but the units of its inputs and outputs."""

import re

import jax
import numpy as np
import pytest

import emlpc
from emlpc.algebra.matrices import to_dense
from emlpc.elaborate import evaluate_rep
from emlpc.syntax import text_source
from emlpc.verify import measure
from tests.compiler.harness import Case, program, quickly, relative
from tests.compiler.random_programs import GROUPS, PRELUDE, STEPS, random_program

C = 299792458
TRIANGLE = "group G on 2 {{ discrete [[-0.5, -{0}], [{0}, -0.5]]  tolerance {1} }}"
ABOUT_Z = "group G on 3 { discrete [[-0.5, -0.866, 0], [0.866, -0.5, 0], [0, 0, 1]]  tolerance 1e-3 }"

# Groups whose V has no sites, with summands that stay distinct types in any units.
SUMMANDS = {
    "O(3)": ["V", "Det*V", "V**2", "Det"],
    "SO(2)": ["V", "V**2"],
    "embed(O(2), 3)": ["V", "V**2"],
    'PointGroup("3m")': ["V", "Sym(2, V)", "Det*V"],
    "SU(2)": ["real(V)", "real(V**2)"],
    **{name: GROUPS[name] for name in ("Lorentz", "Sp(1)", "GL(2)", "SE(2)", "Shear", "Skewed")},
}
# Lengths and volumes are in written coordinates. So is `V.T == V`, on which `bilinear` and `grad` depend.
FREE_OF_UNITS = [step for step in STEPS if not re.search(r"norm|harmonics|volume|bilinear|emlp|grad", step)]
SEEDS = [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 8))]


def with_random_units(source, group, seed, conjugate):
    """The program with its generators conjugated, or else with V rebased, by a random diagonal matrix."""
    found = evaluate_rep(group, "V", text_source("<prelude>", PRELUDE)).group
    units = 10 ** np.random.default_rng(seed).uniform(-15, 15, found.size)
    prelude, model = source.split(f"model M over {group}")
    if not conjugate:
        model = re.sub(r"\bV\b", "E", model)
        return f"{prelude}rep E = rebase(V, diag({units.tolist()}))\nmodel M over {group}{model}"
    lines = [
        f"{'lie' if g.lie else 'discrete'} D @ {to_dense(g.matrix).tolist()} @ inv(D)"
        for g in found.generators
    ]
    generators = "\n".join([f"let D = diag({units.tolist()})", *lines])
    return f"group Other on {found.size} {{\n{generators}\n}}\nmodel M over Other{model}"


def equivariance_error(case):
    model, apply = case.model, quickly(case.model.apply)
    x = model.input_rep.to_written(case.x)
    y = np.asarray(apply(case.params, x))
    balanced, errors = model.output_rep.to_balanced, []
    for g in (model.group.sample(case.rng) for _ in range(4)):
        moved = np.asarray(apply(case.params, model.input_rep.act(g, x)))
        errors.append(relative(balanced(moved), balanced(model.output_rep.act(g, y))))
    return max(*errors, relative(balanced(y), balanced(case.oracle(case.params, x))))


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("group", SUMMANDS)
def test_random_programs_in_random_units(group, seed):
    source = random_program(group, seed, length=4, summands=SUMMANDS[group], steps=FREE_OF_UNITS)
    plain = emlpc.compile_source(source)
    for conjugate in (False, True):
        changed = with_random_units(source, group, seed, conjugate)
        case = Case(changed)
        shapes = ([w.shape for w in model.network.graph.weights.values()] for model in (plain, case.model))
        assert next(shapes) == next(shapes), changed
        assert [w.label for w in plain.warnings if w.code == "W0002"] == [
            re.sub(r"\bE\b", "V", w.label).replace("Other", str(plain.group))
            for w in case.model.warnings
            if w.code == "W0002"
        ]
        assert case.model.output_rep.size == plain.output_rep.size
        assert equivariance_error(case) < 1e-9, changed


def apply(source, x, dtype=float):
    case = Case(source)
    params = {name: value.astype(dtype) for name, value in case.params.items()}
    with jax.enable_x64(dtype is float):
        return np.asarray(quickly(case.model.apply)(params, np.asarray(x, dtype)), float)


EVENT = f"rep Event = rebase(V, diag([1/{C}, 1, 1, 1]))\n"


def test_the_interval_in_seconds_and_metres():
    x = np.random.default_rng(0).normal(size=(5, 4))
    y = apply(EVENT + program("Lorentz", "Event", "Scalar", "inner(x)"), x / [C, 1, 1, 1])
    ratios = y[:, 0] / (x**2 @ [1, -1, -1, -1])
    np.testing.assert_allclose(ratios, ratios[0], rtol=1e-12)


def test_forms_in_nearby_units_are_in_echelon_form_as_written():
    source = program("O(2)", "rebase(V, diag([100, 1]))", "Scalar", "inner(x)")
    np.testing.assert_allclose(apply(source, [[300, 4]]), 25)


def test_float32_is_as_accurate_in_seconds_and_metres():
    body = "emlp(x, 4*Scalar + 4*Event + 2*Event*Event.T) |> linear(Event)"
    source = EVENT + program("Lorentz", "2*Event", "Event", body)
    x = np.random.default_rng(0).normal(size=(5, 8)) / [C, 1, 1, 1, C, 1, 1, 1]
    single, double = apply(source, x, np.float32), apply(source, x)
    assert (np.abs(single - double).max(axis=0) < 1e-5 * np.abs(double).max(axis=0)).all()


def test_layers_without_weights_mean_what_they_say_in_the_written_units():
    E, units = "rebase(V, diag([1e-12, 1e9, 1]))", np.array([1e-12, 1e9, 1])
    x = np.random.default_rng(0).normal(size=(1, 3)) * units
    np.testing.assert_allclose(
        apply(program("O(3)", E, f"{E}**2", "outer(x, x)"), x)[0], np.outer(x, x).ravel()
    )
    converted = apply(program("O(3)", E, "V", "fixed(x, diag([1e12, 1e-9, 1]), V)"), x)
    np.testing.assert_allclose(converted, x / units)
    length = "inner(fixed(x, diag([1e12, 1e-9, 1]), V))"
    np.testing.assert_allclose(apply(program("O(3)", E, f"{E}.T", f"grad({length}, x)"), x), 2 * x / units**2)


@pytest.mark.parametrize(
    "source",
    [
        "rep E = rebase(V, diag([1e4, 1, 1]))\n" + program("O(3)", "E**2", "Scalar", "product(x, x, Scalar)"),
        "rep E = rebase(V, diag([300, 1, 1]))\n" + program("O(3)", "E**3", "11*Scalar", "inner(x)"),
    ],
)
def test_tensors_in_odd_units_are_equivariant(source):
    assert equivariance_error(Case(source)) < 1e-12


def test_a_constant_in_odd_units_is_not_pruned():
    model = program("O(3)", "V", "3*Scalar", "inner(param(E**2))")
    odd, plain = (
        apply(f"rep E = {E}\n{model}", np.ones((1, 3))) for E in ("rebase(V, diag([1000, 1, 1]))", "V")
    )
    assert odd.any()
    np.testing.assert_allclose(odd, plain, atol=1e-14)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (np.diag([1, 1, 0.02]), np.diag([0.02, 0.02, 1])),
        (np.diag([1, 1, 1e-20]), np.diag([0, 0, 1e20])),
        (np.diag([1e-30, 1e-30, 1]), np.diag([1e30, 1e30, 1e-9])),
    ],
)
def test_small_entries_of_fixed_maps_are_kept(first, second):
    body = f"fixed(x, {first.tolist()}, V) |> fixed({second.tolist()}, V)"
    x = np.array([[1.0, 2, 3]])
    np.testing.assert_allclose(
        apply(ABOUT_Z + program("G", "V", "V", body), x), x @ first @ second, rtol=1e-13
    )


@pytest.mark.parametrize(("column", "row"), [([1, 1e-20], [0, 1e20]), ([1, 1.015625], [1, -1])])
def test_a_small_part_of_a_fixed_direction_is_kept(column, row):
    group = "group G on 2 { discrete -eye(2)  tolerance 1e-3 }\n"
    body = f"fixed(x, {[[entry] for entry in column]}, V) |> fixed([{row}], Odd)"
    source = group + "rep Odd on 1 from g = g[0, 0]\n" + program("G", "Odd", "Odd", body)
    np.testing.assert_allclose(apply(source, [[1.0]]), np.dot(row, column), rtol=1e-13)


def test_copies_of_very_different_sizes_are_mixed_exactly():
    mixing = np.array([[1, 0, 1e-20], [0, 1e20, 1], [0, 0, 1e-30]])
    source = program("O(2)", "3*V", "3*V", f"fixed(x, kron({mixing.tolist()}, eye(2)), 3*V)")
    np.testing.assert_allclose(apply(source, np.eye(6)), np.kron(mixing, np.eye(2)).T, rtol=1e-13)


@pytest.mark.parametrize(
    ("group", "declarations", "rep", "matrix"),
    [
        ("G", TRIANGLE.format(0.866, 1e-3), "V", "diag([1, 0.9])"),
        ("G", TRIANGLE.format(0.87, 1e-2), "V", "diag([1, 0.9])"),
        ("G", "group G on 2 { discrete [[1, -0.01], [0.01, 1]]  tolerance 1e-3 }", "V", "diag([1, 0.7])"),
        ("O(2)", "", "Scalar + V", "diag([1e11, 1, 2])"),
        ("O(2)", "", "2*V", "diag([1e30, 1e30, 1, 1.001])"),
        ("embed(O(2), 3)", "", "V", "diag([1, 2, 1e20])"),
        ("O(2)", "", "rebase(V, diag([1e20, 1]))", "[[1, 0], [1e-21, 1]]"),
    ],
)
def test_a_matrix_that_is_not_equivariant_is_refused_at_any_scale(group, declarations, rep, matrix):
    with pytest.raises(emlpc.CompileError, match="not an equivariant map"):
        emlpc.compile_source(declarations + program(group, rep, rep, f"fixed(x, {matrix}, {rep})"))


def test_a_matrix_as_rough_as_its_group_is_accepted():
    body = "fixed(x, [[0.707, -0.708], [0.707, 0.707]], V)"
    assert not emlpc.compile_source(TRIANGLE.format(0.866, 1e-3) + program("G", "V", "V", body)).warnings


def test_a_rough_group_has_its_one_pairing():
    y = apply(TRIANGLE.format(0.87, 1e-2) + program("G", "V", "Scalar", "inner(x)"), [[3, 4]])
    np.testing.assert_allclose(y, 25, rtol=0.02)


def test_verify_sees_an_error_in_a_small_part_beside_a_large_one():
    body = "concat(1e11 * inner(x), linear(x, V, relax=0.1))"
    assert measure(emlpc.compile_source(program("O(2)", "V", "Scalar + V", body)), elements=2).error > 1e-3


def test_verify_takes_a_part_that_cancels_for_no_error():
    body = "concat(x, product(x, 0.3 * x, V))"
    assert measure(emlpc.compile_source(program("SO(3)", "V", "2*V", body)), elements=2).error < 1e-13


def test_a_checkpoint_keeps_the_units(tmp_path):
    source = EVENT + program("Lorentz", "Event", "Event.T", "linear(x, Event.T)")
    case = Case(source)
    case.model.save(tmp_path / "model.safetensors", case.params)
    model, params = emlpc.load(tmp_path / "model.safetensors")
    np.testing.assert_allclose(model.apply(params, case.x), case.model.apply(case.params, case.x))
    assert measure(model, params, elements=2).error < 1e-12


def test_seconds_are_fitted_as_well_as_metres():
    model = emlpc.compile_source(EVENT + program("Lorentz", "2*Event", "Event", "linear(x, Event)"))
    x = np.random.default_rng(0).normal(size=(256, 2, 4)) / [C, 1, 1, 1]
    y = 3 * x[:, 0] - x[:, 1]
    model, params = emlpc.fit(model, {"x": x.reshape(-1, 8), "y": y}, epochs=150, lr=0.1)
    found = np.asarray(model.apply(params, x.reshape(-1, 8)))
    assert ((found - y).std(axis=0) < 0.01 * y.std(axis=0)).all()
