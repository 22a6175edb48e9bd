"""`harmonics`, `couple`, `polynomial`, `bessel`, `envelope`, `volume` and `select`: their theorems."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import eval_legendre, spherical_jn

from emlpc.diagnostics import CompileError
from emlpc.ir.block_rules import block_fits
from emlpc.ir.interpreter import interpret
from tests.compiler.harness import Case, quickly, relative

SKEW = "rebase(V, [[1, 0.5, 0], [0, 2, 0.25], [0, 0, 1]])"
MILLIMETRES = "rebase(V, [[1, 0, 0], [0, 1000, 0], [0, 0, 1]])"
UP_TO_3 = "Scalar + V + Harmonic(2) + Harmonic(3)"


def case(group, x, body, samples=3):
    source = f"model M over {group} {{\n input x: {x}\n let h = {body}\n output y: typeof(h) = h\n}}"
    return Case(source, samples)


def run(case, x, params=None):
    """The lowered program, in NumPy."""
    return interpret(case.program(), params or case.params, {"x": np.asarray(x, float)}, np.float64)["y"]


def assert_right_and_equivariant(case):
    graph = case.model.network.graph
    assert all(block_fits(block, graph) for block in graph.blocks)  # so a checkpoint of it opens
    y = run(case, case.x)
    assert np.abs(y).max() > 0
    assert relative(y, case.oracle(case.params, case.x)) < 1e-11
    element = case.model.group.sample(case.rng)
    moved = run(case, case.model.input_rep.act(element, case.x))
    assert relative(moved, case.model.output_rep.act(element, y)) < 1e-9


LAYERS = [
    ("O(3)", "V", "harmonics(x, 4)"),
    ("SO(2)", "V", "harmonics(x, 3)"),
    ("O(1)", "V", "harmonics(x, 3)"),
    ("Lorentz", "V.T", "harmonics(x, 3)"),
    ("O(3)", SKEW, "harmonics(x, 3)"),
    ("O(3)", MILLIMETRES, "harmonics(x, 3)"),
    ("O(3) * S(3)", "V", "harmonics(x, 2)"),
    ("O(2)", "V**2", "harmonics(x, 2)"),
    ("S(3)", "V", "harmonics(x, 3)"),
    ('PointGroup("1")', "V", "harmonics(x, 2)"),
    ('PointGroup("-1")', "V", "harmonics(x, 3)"),
    ('PointGroup("-43m")', "V", "harmonics(x, 3)"),
    ("SO(3)", "2*V + Scalar + 2*Harmonic(2)", "couple(x, x, V + Scalar + Harmonic(2) + V)"),
    ("SO(2) * S(2)", "2*V + V[0]", "couple(x, select(x, V), V[1] + V[0]**2*V[1])"),
    ("GL(2)", "2*V + 2*V.T", "couple(x, x, Scalar + V*V.T)"),
    ("O(3)", MILLIMETRES, "couple(x, x, Scalar + Det*typeof(x) + Harmonic(2))"),
    ("O(3)", f"2*({UP_TO_3})", "polynomial(x, 3, 2*(Scalar + V))"),
    ("SO(2)", "2*V + 2*Scalar", "polynomial(x, 4, 2*V)"),
    ("Lorentz", "V + V**2", "polynomial(x, 2, V + Scalar)"),
    ("GL(2)", "V + V.T + Scalar", "polynomial(x, 3, V + V**4)"),
    ("O(3)", f"{MILLIMETRES} + Harmonic(2)", "polynomial(x, 3, V)"),
    ("O(3)", "2*V + 2*Scalar", "polynomial(x, 1, 2*V)"),
    ("O(2) * S(3)", "2*V + 2*V[1]", "polynomial(x, 3, 2*V + 2*V[1])"),
    ('PointGroup("3m")', "Scalar", "polynomial(linear(x, 2*V + 2*Scalar), 2, 2*V)"),  # only z is not 0
    ("O(3)", "Scalar + Harmonic(2)", "linear(polynomial(linear(x, V**2), 2, V**2), Scalar)"),
    ("S(3)", "2*V", "polynomial(x, 2, 2*V)"),
    ('PointGroup("-1")', "V + Harmonic(2)", "polynomial(x, 2, V + Harmonic(2))"),
    ("S(3)", "2*V + Scalar", "concat(bessel(x, 3, 1.5), envelope(x, 0.7))"),
    ("SL(3)", "3*V", "volume(x)"),
    ("O(4) * S(2)", "4*V", "volume(x)"),
    ("O(1)", "V", "volume(x)"),
    ('PointGroup("1")', "3*V", "volume(x)"),
    ("O(2)", "V*(2*Scalar) + Scalar + V**2 + V", "select(x, Scalar + V + Det)"),
]


@pytest.mark.parametrize(("group", "x", "body"), LAYERS)
def test_against_the_oracle_and_the_group(group, x, body):
    assert_right_and_equivariant(case(group, x, body))


def test_the_harmonics_in_space_are_the_usual_ones():
    """Each degree obeys the addition theorem, and the second is written out in `Harmonic`'s layout."""
    model = case("O(3)", "V", "harmonics(x, 4)", samples=2)
    lengths = np.linalg.norm(model.x, axis=1)
    cosine = model.x[0] @ model.x[1] / lengths.prod()
    first, second = run(model, model.x)
    for degree in range(5):
        own = slice(degree**2, (degree + 1) ** 2)
        wanted = (2 * degree + 1) * lengths.prod() ** degree * eval_legendre(degree, cosine)
        assert first[own] @ second[own] == pytest.approx(wanted)
    x, y, z = model.x[0]
    squares = [(2 * x * x - y * y - z * z) / 12**0.5, x * y, x * z, (y * y - z * z) / 2, y * z]
    assert first[:9] == pytest.approx([1, *(3**0.5 * model.x[0]), *(15**0.5 * np.array(squares))])


@pytest.mark.parametrize(
    ("group", "x"), [("SO(2, 1)", "V"), ("O(3)", SKEW), ("O(3)", MILLIMETRES), ('PointGroup("422")', "V")]
)
def test_each_degree_has_a_mean_square_of_1_on_the_euclidean_sphere(group, x):
    heights, weights = np.polynomial.legendre.leggauss(4)  # with 8 longitudes, exact to degree 7
    z, angle = (grid.ravel() for grid in np.meshgrid(heights, np.arange(8) * np.pi / 4))
    radius = np.sqrt(1 - z * z)
    y = run(
        case(group, x, "harmonics(x, 3)"), np.stack([radius * np.cos(angle), radius * np.sin(angle), z], 1)
    )
    squares = np.tile(weights, 8) @ y**2 / 16
    assert [part.mean() for part in np.split(squares, [1, 4, 9])] == pytest.approx([1, 1, 1, 1])


def test_a_null_vector_s_square_is_its_own_traceless_part():
    y = run(case("Lorentz", "V", "harmonics(x, 2)"), [[1, 0, 0, 1], [5, 3, 0, 4]])[:, 5:]
    assert np.linalg.norm(y[1]) / np.linalg.norm(y[0]) == pytest.approx(25)
    assert y[0, 0] > 0


def test_couple_orders_by_result_then_factors_then_coupling_then_copy():
    source = """model M over SO(2) {
      input a: 2*Scalar + 2*V
      input b: V + Scalar
      output y: 8*V + 6*Scalar = couple(a, b, V + Scalar + 3*V)
    }"""
    model = Case(source, samples=1)
    a, b = np.split(model.x, [6], axis=1)
    s, v, w, t = a[0, :2], a[0, 2:].reshape(2, 2), b[0, :2], b[0, 2]
    turn = np.array([[0, 1], [-1, 0]])
    vectors = [np.outer(s, w), np.outer(s, turn @ w), t * v, t * v @ turn.T]
    scalars = [s * t, v @ w / 2**0.5, v @ turn @ w / 2**0.5]
    [y] = interpret(model.program(), {}, {"a": a, "b": b})["y"]
    assert y == pytest.approx(np.concatenate([*vectors, *scalars], axis=None))


def test_couple_gives_the_cross_product_and_the_minkowski_product():
    source = "model M over {} {{ input x: V  input w: V  output y: {} = couple(x, w, {}) }}"
    for group, result, wanted in (
        ("SO(3)", "V", lambda x, w: np.cross(x, w) / 2**0.5),
        ("Lorentz", "Scalar", lambda x, w: (x * w) @ [[1], [-1], [-1], [-1]] / 2),
    ):
        model = Case(source.format(group, result, result))
        x, w = np.split(model.x, 2, axis=1)
        assert interpret(model.program(), {}, {"x": x, "w": w})["y"] == pytest.approx(wanted(x, w))


def counts(model):
    return {name.rpartition("/")[2]: weight.shape[1] for name, weight in model.params.items()}


def test_mace_s_symmetric_contraction_has_its_known_numbers_of_weights():
    """MACE's own tables have 28 + 58 columns here, of which 29 are independent."""
    found = counts(case("O(3)", f"2*({UP_TO_3})", "polynomial(x, 3, 2*(Scalar + V))"))
    assert [found[f"degree{d}->Scalar"] for d in (1, 2, 3)] == [1, 4, 8]
    assert [found[f"degree{d}->V"] for d in (1, 2, 3)] == [1, 3, 12]


def whole_group(model):
    """Each element of a finite group as its matrices on the input and on the output."""
    found = {}
    for _ in range(150):
        element = model.model.group.sample(model.rng)
        source = model.model.input_rep.matrix(element)
        found[(source.round(6) + 0.0).tobytes()] = source, model.model.output_rep.matrix(element)
    return list(found.values())


@pytest.mark.parametrize(
    ("group", "order", "x", "result"),
    [
        ("D(4)", 8, "V + Det + Scalar", "V"),
        ("C(3)", 3, "V + V**2", "Scalar"),
        ("S(3)", 6, "V", "V"),
        ('PointGroup("23")', 12, "V + Harmonic(2)", "Harmonic(2)"),
    ],
)
def test_a_finite_group_has_as_many_polynomials_as_its_characters_say(group, order, x, result):
    model = case(group, x, f"polynomial(x, 3, {result})")
    elements = whole_group(model)
    assert len(elements) == order
    wanted = np.zeros(3)
    for source, target in elements:
        p1, p2, p3 = (np.trace(np.linalg.matrix_power(source, k)) for k in (1, 2, 3))
        powers = [p1, (p1**2 + p2) / 2, (p1**3 + 3 * p1 * p2 + 2 * p3) / 6]  # the characters of Sym(d)
        wanted += np.trace(target) * np.array(powers) / order
    assert [counts(model).get(f"degree{d}->{result}", 0) for d in (1, 2, 3)] == list(wanted.round())


def test_lorentz_has_the_polynomials_of_the_first_fundamental_theorem():
    """Of one vector: the powers of its square, and the vector times those."""
    found = counts(case("Lorentz", "V", "polynomial(x, 5, Scalar + V)"))
    assert found == dict.fromkeys(
        ["degree2->Scalar", "degree4->Scalar", *(f"degree{d}->V" for d in "135")], 1
    )


@pytest.mark.parametrize(("group", "x"), [("O(3)", UP_TO_3), ("SO(2)", "Scalar + V + V**2")])
def test_no_polynomial_comes_twice_and_each_has_a_mean_square_of_1(group, x):
    model = case(group, x, "polynomial(x, 3, V)", samples=4000)
    program, values = model.program(), []
    for name, weight in model.params.items():
        for unit in np.eye(weight.size):
            params = {other: np.zeros(w.shape) for other, w in model.params.items()}
            params[name] = unit.reshape(weight.shape)
            values.append(interpret(program, params, {"x": model.x})["y"].ravel())
    assert np.linalg.cond(values) < 30
    assert np.square(values).mean(1) == pytest.approx(1, abs=0.35)


def test_channels_do_not_mix_and_start_near_1():
    model = case("O(3)", f"64*({UP_TO_3})", "polynomial(x, 3, 64*(Scalar + V))", samples=50)
    weights = model.model.network.graph.weights
    params = {name: model.rng.normal(w.mean, w.scale, w.shape) for name, w in weights.items()}
    y = run(model, model.x, params)
    assert 0.7 < np.sqrt(np.mean(y**2)) < 1.4
    model.x[:, 16:32] += 1
    changed = (run(model, model.x, params) != y).any(0)
    assert list(np.flatnonzero(changed)) == [4, 5, 6, 7]


@pytest.mark.parametrize(("dtype", "tolerance"), [(jnp.float64, 1e-12), (jnp.float32, 2e-5)])
def test_bessel_and_two_derivatives_are_right_from_0_on(dtype, tolerance):
    apply = case("O(3)", "Scalar", "bessel(x, 8, 5.0)").emitted()
    d = np.array([0, 1e-30, 1e-7, 1e-3, 0.0994, 0.0995, 0.79, 0.8, 2.5, 5, 40])[:, None]

    def derivative(function):
        return lambda d: jax.jvp(function, (d,), (jnp.ones_like(d),))[1]

    functions = [lambda d: apply({}, d)]
    functions += [derivative(functions[0]), derivative(derivative(functions[0]))]
    found = quickly(lambda d: [function(d) for function in functions])(jnp.asarray(d, dtype))
    frequencies = np.arange(1, 9) * np.pi / 5
    j0, j1, j2 = (spherical_jn(n, frequencies * d) for n in range(3))
    for order, wanted in enumerate([j0, -j1, (2 * j2 - j0) / 3]):
        scaled = found[order] / (0.4**0.5 * frequencies ** (order + 1))
        assert np.abs(scaled - wanted).max() < tolerance


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_envelope_is_its_formula_and_then_exactly_0(dtype):
    d = np.array([0, 1, 3.3, 4.69, 4.7, 4.71, 1e30], dtype)[:, None]
    y = interpret(case("O(3)", "Scalar", "envelope(x, 4.7)").program(), {}, {"x": d}, dtype)["y"]
    u = d[:4].astype(float) / 4.7
    assert y[:4] == pytest.approx(
        1 - 21 * u**5 + 35 * u**6 - 15 * u**7, rel=1e-3 if dtype is np.float32 else 1e-6
    )
    assert (y[4:] == 0).all()


def test_a_volume_is_in_written_units_and_has_a_slope_of_0_at_a_zero_cell():
    for x in "V", MILLIMETRES:
        model = case("O(3)", f"3*{x}", "volume(x)")
        assert run(model, model.x)[:, 0] == pytest.approx(np.abs(np.linalg.det(model.x.reshape(-1, 3, 3))))
    slope = case("O(3)", "3*V", "grad(volume(x), x)")
    assert (run(slope, np.zeros((1, 9))) == 0).all()
    assert run(slope, [np.diag([2, -3, 5]).ravel()])[0] == pytest.approx(np.diag([15, -10, 6]).ravel())


def test_select_keeps_the_order_of_the_value():
    model = case("O(2)", "V + 2*Scalar + Det + V", "select(x, Scalar + V)")
    assert str(model.model.output_rep) == "V + 2*Scalar + V"
    assert (run(model, model.x) == np.delete(model.x, 4, axis=1)).all()


@pytest.mark.parametrize(
    ("group", "x", "body", "words", "mended"),
    [
        ("O(3)", "2*V", "harmonics(x, 2)", "`linear(V)`", "harmonics(x |> linear(V), 2)"),
        ("GL(2)", "V", "harmonics(x, 2)", "needs one invariant symmetric form", None),
        ("O(3)", "V", "harmonics(x, -1)", "0 or more", None),
        ("O(40)", "V", "harmonics(x, 9)", "limit", None),
        ("O(3)", "V", "couple(x, x, V)", "`outer(x, y)`", "outer(x, x)"),
        ("O(3)", "2*V + 3*Scalar", "couple(x, x, V)", "`couple` pairs copies one to one", None),
        ("O(3)", "2*V + Scalar", "polynomial(x, 2, 2*V)", "`linear(2*V + 2*Scalar)`", None),
        ("O(3)", "2*V", "polynomial(x, 3, V)", "ask for `2*V`", "polynomial(x, 3, 2*V) |> linear(V)"),
        ("O(3)", "V", "polynomial(x, 0, V)", "1 or more", None),
        ("O(3)", UP_TO_3, "polynomial(x, 12, V)", "limit", None),
        ("O(3)", "V", "bessel(x, 8, 5)", "`norm`", "bessel(norm(x), 8, 5)"),
        ("O(3)", "Scalar", "bessel(x, 0, 5)", "at least 1", None),
        ("O(3)", "Scalar", "envelope(x, 0)", "positive", None),
        ("GL(2)", "2*V", "volume(x)", "determinants of ±1", None),
        ("O(3)", "2*V", "volume(x)", "`3*V`", None),
        ("O(3)", "3*V + Scalar", "volume(x)", "`select(V)`", "x |> select(V) |> volume"),
        ("O(3)", "V", "select(x, Scalar)", "has no summand", None),
    ],
)
def test_a_mistake_is_named_and_its_hint_works(group, x, body, words, mended):
    with pytest.raises(CompileError) as raised:
        case(group, x, body)
    [error] = raised.value.diagnostics
    assert words in f"{error.message} {error.hint}"
    if mended:
        case(group, x, mended)
