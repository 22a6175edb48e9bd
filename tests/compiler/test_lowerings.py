"""Every lowering against the oracle: values, gradients and Hessian-vector products, in float64."""

from functools import partial

import pytest

from emlpc.ir.sizes import BATCH
from emlpc.lower.contractions import FusingMachine
from emlpc.lower.costs import Layout
from emlpc.lower.couplings import expand_couplings
from emlpc.lower.regroup import fold_products, merge_products
from tests.compiler.harness import Case, program, slow_if, with_passes

KERNELS = {"batch": 10**9, "element": 1e6, "gather": 1e12}  # work on the weights alone is free
GATHERS = {"batch": 10**9, "element": 1e6, "gather": 0, "operation": 0}
FACTORED = {"batch": 10**9, "element": 0, "operation": 0}  # only multiply-adds count
UNROLLED = with_passes(partial(expand_couplings, machine=FusingMachine(sparse_rows=0, sparse_terms=200)))

SHEAR = "group Shear on 3 { lie unit(0, 1) + unit(1, 2) }"
SIGNED = "group Signed on 3 { discrete perm([1, 2, 0], signs=[1, -1, 1])  discrete perm([1, 0, 2]) }"


def two_linears(group, x, hidden, y, prelude=""):
    return prelude + program(group, x, y, f"x |> linear({hidden}) |> linear({y})")


# For each: the program, the costs that force a way, and that way.
LOWERINGS = {
    "copies": (two_linears("SO(3)", "2*V + Scalar", "3*V + 2*Scalar", "V + Scalar"), {}, "matmul"),
    "dense kernel": (two_linears("Shear", "2*V", "2*V**2", "V", SHEAR), KERNELS, "kernel"),
    "spread": (program("Shear", "2*V**2", "9*Scalar", "linear(x, 9*Scalar)") + SHEAR, FACTORED, "spread"),
    "collect": (program("Shear", "30*Scalar", "V**2", "linear(x, V**2)") + SHEAR, FACTORED, "collect"),
    "irreducibles": (two_linears("SO(3)", "30*V**2", "40*V**2", "30*V**2"), FACTORED, "irreducible"),
    "complex type": (two_linears("SO(2)", "20*V**3", "20*V**3", "20*V"), FACTORED, "irreducible"),
    "quaternionic type": (
        program("SU(2)", "30*real(V**3)", "30*real(V**3)", "linear(x, 30*real(V**3))"),
        FACTORED,
        "irreducible",
    ),
    "irreducibles as a kernel": (two_linears("Lorentz", "V**2", "2*V*V.T", "V.T**2"), KERNELS, "kernel"),
    "orbits": (two_linears("Cube", "2*V", "2*V**2", "V"), GATHERS, "gather"),
    "signed orbits": (two_linears("Signed", "2*V", "2*Regular", "V**2", SIGNED), GATHERS, "gather"),
    "sets": (two_linears("S(5)", "2*V + Scalar", "3*V + Scalar", "V + Scalar"), {}, "means"),
    "graphs": (two_linears("S(4)", "2*V**2 + V", "2*V**2", "V**2 + Scalar"), {}, "means"),
    "too few sites for every pattern": (two_linears("S(2)", "V**2", "2*V**2", "V"), {}, ""),
    "convolution": (
        program("p4m(5)", "2*V", "V", "x |> linear(V*Orientation, support=3) |> linear(V, support=3)"),
        {},
        "convolution",
    ),
    "FFT": (two_linears("Z(12)", "2*V", "3*V", "V"), {}, "FFT"),
    "FFT on an even plane": (two_linears("p4(4)", "V", "V*Orientation", "V"), {}, "FFT"),
    "a grid of vectors": (
        program("Z(7) * SO(3)", "V", "V + V[0]", "linear(x, V + V[0], support=3)"),
        {},
        "convolution",
    ),
    "one axis at a time": (
        two_linears("S(4) * S(3) * O(2)", "V", "2*V + V[0]*V[2]", "V[1]*V[2]"),
        {},
        "means",
    ),
    "dense coupling": (
        program("SO(3)", "2*V + 2*Harmonic(2)", "V + Harmonic(2)", "product(x, x, V + Harmonic(2))"),
        with_passes(partial(expand_couplings, machine=FusingMachine(sparse_terms=0))),
        "einsum",
    ),
    "sparse coupling": (
        program("SO(3)", "2*V + 2*Harmonic(2)", "V + Harmonic(2)", "product(x, x, V + Harmonic(2))"),
        UNROLLED,
        "unrolled",
    ),
    "factored coupling": (
        program("O(3)", "V + Harmonic(2)", "typeof(x)", "grad(inner(polynomial(x, 3, V)), x)"),
        {},
        "factored",
    ),
    "live parts": (
        program("O(3)", "2*V", "V", "x |> linear(3*Scalar + 2*V + 2*V**2 + V**3) |> bilinear |> linear(V)"),
        {},
        "einsum",
    ),
    "a bilinear layer on sites": (
        program("S(3)", "2*V + V**2 + Scalar", "typeof(x)", "bilinear(x)"),
        {},
        "einsum",
    ),
    "forces": (
        program("S(3) * O(2)", "V", "V", "grad(exp(-norm(differences(x))) |> mlp(3) |> linear(Scalar), x)"),
        {},
        "reverse mode",
    ),
    "a gradient through a convolution": (
        program("Z(6)", "V", "V", "grad(x |> linear(2*V, support=3) |> sin |> linear(Scalar), x)"),
        {},
        "reverse mode",
    ),
    "a gradient through an FFT": (
        program("p4(4)", "V", "V", "grad(x |> linear(2*V) |> sin |> linear(Scalar), x)"),
        {},
        "reverse mode",
    ),
    "a gradient of a gradient": (
        program(
            "O(2)", "2*V", "2*V", "grad(linear(inner(grad(linear(sin(inner(x)), Scalar), x)), Scalar), x)"
        ),
        {},
        "reverse mode",
    ),
}


@pytest.mark.parametrize("name", LOWERINGS)
def test_the_way_is_taken_and_gives_the_values(name):
    source, costs, way = LOWERINGS[name]
    case = Case(source)
    ways = {word for words in case.program(**costs).ways.values() for word in words}
    assert not way or way in ways
    assert case.interpreted_error(**costs) < 1e-10


def is_first_of_its_way(name):
    way = LOWERINGS[name][2]
    return bool(way) and name == next(other for other, row in LOWERINGS.items() if row[2] == way)


@pytest.mark.parametrize(
    "name", [pytest.param(k, marks=slow_if(not is_first_of_its_way(k))) for k in LOWERINGS]
)
def test_values_and_two_derivatives(name):
    source, costs, _ = LOWERINGS[name]
    assert max(Case(source).derivative_errors(**costs)) < 1e-10


@pytest.mark.parametrize("name", LOWERINGS)
def test_the_other_layout_and_the_other_rewrites(name):
    source, costs, _ = LOWERINGS[name]
    expand = costs["lowering"].tensor_passes[0] if "lowering" in costs else expand_couplings
    other = with_passes(expand, merge_products, graph_passes=(), layout=Layout.batch_first)
    assert Case(source).value_error(**costs | other) < 1e-10


@pytest.mark.parametrize("layout", [Layout.batch_last, Layout.batch_first])
def test_a_product_is_folded_into_a_widening_one(layout):
    body = "x |> linear(37*Scalar + 37*V) |> linear(4*Scalar + 5*V) |> bilinear |> linear(V)"
    case = Case(program("SO(3)", "2*Scalar + 2*V", "V", body))
    costs = {"operation": 0} | with_passes(expand_couplings, fold_products, layout=layout)

    def holds_the_wide_value(**more):
        shapes = (s.tensor.shape for s in case.program(**costs | more).statements)
        return any(37 in shape and BATCH in shape for shape in shapes)

    assert holds_the_wide_value(**with_passes(expand_couplings, layout=layout))
    assert not holds_the_wide_value()
    assert max(case.derivative_errors(**costs)) < 1e-10


FUNCTIONS = ("silu", "relu", "elu", "gelu", "tanh", "sigmoid", "softplus", "exp", "sin", "cos", "abs")

LAYERS = {
    "functions": (
        "S(3)",
        "V",
        f"concat({', '.join(f'{f}(x)' for f in FUNCTIONS)}, log(x*x + 1), sqrt(x**2 + 1), 1 / (3 + sin(x)))",
    ),
    "arithmetic": ("S(3) * O(2)", "2*V", "(2*x - x / 3) * norm(x) / (1 + mean(norm(x), V[0]) ** 1.5) + -x"),
    "outer": ("S(2) * GL(2)", "V[1] + 2*V[0] + V[1].T", "outer(x, x)"),
    "inner": ("Sp(1) * S(3)", "2*V + V[0]", "concat(inner(x), inner(x, x))"),
    "layernorm": ("S(3) * O(2)", "3*V[0] + 2*V + 2*V[0]", "layernorm(x)"),
    "gate": ("O(2) * S(2)", "gated(V + 2*Scalar + Det[0] + V[1])", "gate(x, V + 2*Scalar + Det[0] + V[1])"),
    "pools": ("S(3) * S(2)", "V[0]*V[1]*V[0]", "concat(sum(x, V[0]), mean(x, V[0]*V[1]), differences(x))"),
    "param and fixed": ("O(2)", "V**2", "concat(x + param(V**2), fixed(x, [[1, 0, 0, 1]], Scalar))"),
    "relax": ("SO(2)", "2*V", "x |> linear(V + Scalar, relax=0.5) |> bilinear"),
    "channels last": ("SO(3)", "V*(2*Scalar) + (V + Scalar)*(V + Scalar)", "linear(x, (Scalar + V)*(2*V))"),
    "harmonics and couple": ("SO(3) * S(2)", "V", "couple(x, harmonics(x, 2), V + V[1])"),
    "polynomial": ("O(2)", "2*V + 2*Scalar + 2*Det", "polynomial(x, 3, 2*V + 2*Scalar)"),
    "radial functions": ("O(2)", "2*V", "concat(x, bessel(norm(x), 3, 9), envelope(norm(x), 1.5))"),
    "volume and select": ("SL(3)", "3*V + Scalar", "concat(select(x, V), volume(select(x, V)))"),
    "more functions": (
        "S(3)",
        "V",
        "concat(asinh(x), erf(x), erfc(x), log1p(x*x), sign(x)*x, clip(x, -1, 0.5))",
    ),
    "local and split": ("S(2) * O(2)", "2*V + V[1]", "concat(split(linear(x, 3*V, local=true), V, 2*V))[4:]"),
    "constants": ("S(3)", "V**2", "concat(x*param(V**2, init=2), x*constant(V**2, eye(3)))"),
    "rmsnorm": ("Lorentz", "2*V + Scalar", "rmsnorm(x)"),
    "stop_gradient": ("O(2)", "V", "x*inner(x, stop_gradient(x))"),
    "a Jacobian": ("O(2)", "V + Scalar", "grad(bilinear(linear(x, V + Scalar)), x)"),
    "matrices": (
        "GL(2) * S(2)",
        "2*V[0]*V[0].T*V[1] + V[0]",
        "concat(expm(x[0:8]) @ inv(x[8:16]) @ x[16:], det(x[0:16]), trace(x[0:8].T @ x[0:16].T))",
    ),
    "pivots": ("SO(3)", "V*V", "concat(inv(x)*det(x), transpose(x, V, V) @ x)"),
    "complex matrices": (
        "SU(2)",
        "real(V*V.T)",
        "concat(expm(x) @ inv(conj(x).T), det(x), trace(x @ x))",
    ),
    "frames": ("O(1, 2)", "2*V + 4*Scalar", "combine(orthonormalise(x[0:6]), x[6:])"),
    "angles": ("S(2)", "2*V", "concat(atan2(x[0:2], x[2:4]), acos(tanh(x)), asin(sin(x)/2), atan(x))"),
    "the paper's block": ("SL(2)", "V + V.T", "x |> emlp(2*Scalar + V + V.T + V*V.T)"),
}


def with_its_gradient(name):
    group, rep, body = LAYERS[name]
    source = f"""model M over {group} {{
      input x: {rep}
      let h = {body}
      output y: typeof(h) = h
      let pairs = inner(linear(h, typeof(x)), linear(h, typeof(x).T))
      output slope: typeof(x).T = grad(linear(concat(sin(linear(h, 2*Scalar)), pairs), Scalar), x)
    }}"""
    return Case(source, samples=2)


@pytest.mark.parametrize("name", LAYERS)
def test_each_layer_and_its_reverse_mode(name):
    """Each backend spells the pointwise functions in its own way, so those go through JAX."""
    case = with_its_gradient(name)
    assert (case.value_error() if "functions" in name else case.interpreted_error()) < 1e-10


@pytest.mark.slow
@pytest.mark.parametrize("name", LAYERS)
def test_two_more_derivatives_of_those(name):
    assert max(with_its_gradient(name).derivative_errors()) < 1e-10


def test_the_comparison_notices_one_wrong_weight():
    case = Case(LOWERINGS["graphs"][0])
    changed = dict(case.params)
    changed["y/linear0/V**2->V**2"] = changed["y/linear0/V**2->V**2"][:, ::-1]
    assert abs(case.emitted()(changed, case.x) - case.oracle(case.params, case.x)).max() > 1e-3
