"""The matrix layers against NumPy and SciPy, in the written coordinates."""

import numpy as np
import pytest
from scipy.linalg import expm

import emlpc
from emlpc.ir.interpreter import interpret
from emlpc.lower.program import lower
from tests.compiler.interpreted import only_error, results, source

EVENT = "rebase(V, diag([1/3e8, 1, 1, 1]))"
SKEW = "rebase(V, diag([1, 1e7]))"

# A group, a rep A, its size, and whether it is complex.
SQUARES = [
    ("GL(2)", "V", 2, False),
    ("GL(3)", "V", 3, False),
    ("Lorentz", "V", 4, False),
    ("Lorentz", EVENT, 4, False),
    ("Sp(2)", "V", 4, False),
    ("SO(2)", "(V*V)", 4, False),
    ("S(3)", "V", 3, False),
    ("O(2)", "(Scalar + 2*V)", 5, False),
    ("SU(2)", "V", 2, True),
    ("SU(2)", SKEW, 2, True),
    ("SU(3)", "V", 3, True),
    ("SL2C", "(V + conj(V))", 4, True),
    ("SU(2) * U(1)", "V", 2, True),
]


def entries(x, shape, is_complex):
    x = np.ascontiguousarray(x)
    return (x.view(complex) if is_complex else x).reshape(len(x), *shape)


def in_units(group, x, rows=3):
    """Inputs of an ordinary size in balanced coordinates."""
    rep = emlpc.compile_source(source(group, x, "x")).input_rep
    return rep.to_written(np.random.default_rng(1).normal(size=(rows, rep.size)))


def assert_close(found, wanted, tolerance=1e-11):
    """Entry by entry, so that one in a small unit counts as much."""
    np.testing.assert_allclose(found, wanted, tolerance * 1e2, 0, strict=True)


@pytest.mark.parametrize(("group", "A", "n", "is_complex"), SQUARES)
def test_each_operation_on_square_matrices(group, A, n, is_complex):
    M = f"real({A}*{A}.T)"
    operations = {
        "a @ b": lambda a, b, v: a @ b,
        "a @ v": lambda a, b, v: a @ v[..., None],
        "a.T": lambda a, b, v: a.mT,
        f"transpose(a, {A}, {A}.T)": lambda a, b, v: a.mT,
        "conj(a)": lambda a, b, v: a.conj(),
        "trace(a)": lambda a, b, v: np.trace(a, axis1=1, axis2=2),
        "det(a)": lambda a, b, v: np.linalg.det(a),
        "inv(a)": lambda a, b, v: np.linalg.inv(a),
        "expm(a)": lambda a, b, v: balanced_expm(a),
    }
    rep = f"{M} + {M} + real({A})"
    parts = {name: f"split(x, {M}, {M}, real({A}))[{k}]" for k, name in enumerate("abv")}
    layer = f"layer f(a, b, v) {{ return concat({', '.join(operations)}) }}"
    x, y = results(group, rep, f"f({', '.join(parts.values())})", in_units(group, rep), layer)
    a, b, v = np.split(entries(x, [-1], is_complex), [n * n, 2 * n * n], 1)
    arguments = a.reshape(-1, n, n), b.reshape(-1, n, n), v
    wanted = [f(*arguments).reshape(len(x), -1) for f in operations.values()]
    assert_close(entries(y, [-1], is_complex), np.concatenate(wanted, 1))


def balanced_expm(a):
    units = np.sqrt(abs(a[0, :, 0] / a[0, 0, :]))
    return expm(a / units[:, None] * units) * units[:, None] / units


@pytest.mark.parametrize(
    ("group", "rep", "body", "shape", "spec"),
    [
        ("O(2)", "3*V*V", "x @ x[0:4]", (3, 2, 2), lambda x: x @ x[:, :1]),
        ("O(2)", "3*V*V", "x[0:4] @ x - x[4:8]", (3, 2, 2), lambda x: x[:, :1] @ x - x[:, 1:2]),
        ("O(2)", "V*Harmonic(2)", "x @ x.T", (2, 2), lambda x: x @ x.mT),
        ("O(2)", "Det*V*V", "concat(inv(x), det(x))[0:4]", (2, 2), np.linalg.inv),
        ("GL(2)", "V*V", "inv(x)", (2, 2), np.linalg.inv),
        ("O(2)", "V**4 + V**2", "x[0:16] @ x[16:]", (5, 4), lambda x: x[:, :4] @ x[:, 4, :, None]),
        ("S(3) * O(2)", "V[0]*V[1]*V[1]", "expm(x.T) @ x", (3, 2, 2), lambda x: expm(x.mT) @ x),
        ("S(3) * O(2)", "V[0]*V[1]*V[1]", "det(x)", (3, 2, 2), np.linalg.det),
        ("S(3) * S(2)", "V[0]*V[1]*V[1]", "inv(x) @ x.T", (3, 2, 2), lambda x: np.linalg.inv(x) @ x.mT),
        ("S(3) * O(2)", "V", "x @ x.T", (3, 2), lambda x: x @ x.mT),
        ("S(3) * O(2)", "V", "x.T @ x", (3, 2), lambda x: x.mT @ x),
        ("O(3)", "(2*Scalar + V)*(V + Det)", "x.T", (5, 4), lambda x: x.mT),
        ("O(3)", "(2*Scalar + V)*(V + Det)", "x @ x.T", (5, 4), lambda x: x @ x.mT),
        ("O(3)", "(Scalar + V)*V", "transpose(x, Scalar + V, V)", (4, 3), lambda x: x.mT),
        ("Trivial(1)", "2*Scalar", "x @ inv(x[0]) + expm(x).T", (2,), lambda x: x / x[:, :1] + np.exp(x)),
    ],
)
def test_copies_sites_and_other_shapes(group, rep, body, shape, spec):
    x, y = results(group, rep, body)
    assert_close(y, spec(x.reshape(-1, *shape)).reshape(y.shape))


def test_charges_multiply_as_complex_numbers():
    x, y = results("U(1)", "2*real(V)", "concat(x[0:2] @ x[2:4], x[0:2] @ conj(x[2:4]), inv(x[0:2]))")
    z, w = x.view(complex).T
    assert_close(y.view(complex), np.stack([z * w, z * w.conj(), 1 / z], 1))


def run(group, rep, body, x, dtype=float):
    graph = emlpc.compile_source(source(group, rep, body)).network.graph
    x = np.ascontiguousarray(x).reshape(len(x), -1)
    return interpret(lower(graph), {}, {"x": x.view(x.real.dtype)}, dtype)["y"].astype(float)


def random_matrices(n, is_complex, count=200, shape=None):
    rng = np.random.default_rng(n)
    real, imaginary = rng.normal(size=(2, count, *(shape or (n, n))))
    return real + 1j * imaginary if is_complex else real


def on_matrices(function, a, dtype=float):
    n, is_complex = a.shape[1], np.iscomplexobj(a)
    group = f"SU({n})" if is_complex else f"GL({n})"
    y = run(group, "real(V*V.T)", f"{function}(x)", a, dtype)
    return entries(y, () if function == "det" else (n, n), is_complex)


def errors(found, wanted):
    axes = tuple(range(1, wanted.ndim))
    return abs(found - wanted).max(axes) / abs(wanted).max(axes)


SIZES = [(2, False), (3, False), (4, False), (8, False), (2, True), (3, True), (4, True), (5, True)]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(("n", "is_complex"), SIZES)
def test_elimination_is_as_accurate_as_the_condition_allows(n, is_complex, dtype):
    """Half are permutations with phases, where any fixed order of pivots meets a 0, and ties abound."""
    u, _, v = np.linalg.svd(random_matrices(n, is_complex))
    large = np.arange(n) <= np.arange(200)[:, None, None] % (n - 1)
    a = u * np.where(large, 1, 1e-3) @ v
    a[100:] = np.random.default_rng(0).permuted(np.tile(np.arange(n), (100, 1)), axis=1)[..., None] == range(
        n
    )
    a[150:] *= np.sign(u[150:])
    a = a.astype(np.result_type(dtype, np.complex64) if is_complex else dtype).astype(a.dtype)
    bound = 4 * n * np.finfo(dtype).eps * np.linalg.cond(a)
    assert (errors(on_matrices("inv", a, dtype), np.linalg.inv(a)) < bound).all()
    assert (errors(on_matrices("det", a, dtype), np.linalg.det(a)) < bound).all()
    for scale in 2.0**-80, 2.0**80:
        assert (errors(on_matrices("inv", a * scale, dtype), np.linalg.inv(a) / scale) < bound).all()


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(("n", "is_complex"), SIZES)
def test_a_singular_matrix_has_no_finite_inverse_but_a_badly_scaled_one_has(n, is_complex, dtype):
    thin = random_matrices(n, is_complex, 400, (n, n - 1))
    a = thin[:200] @ thin[200:].mT
    a[0], a[1], a[2] = 0, 1, np.arange(n * n).reshape(n, n) if n > 2 else [[1, 2], [2, 4]]
    assert not np.isfinite(on_matrices("inv", a, dtype)).any()
    assert np.isfinite(on_matrices("det", a, dtype)).all()
    scales, good = np.geomspace(1e-6, 1e6, n), np.linalg.qr(random_matrices(n, is_complex))[0]
    found = on_matrices("inv", good * scales[:, None], dtype) * scales
    assert errors(found, good.conj().mT).max() < 1e3 * np.finfo(dtype).eps


@pytest.mark.parametrize("rank", [0, 1, 2, 3])
def test_a_determinant_has_two_derivatives_at_any_rank(rank):
    a = np.diag([0.0] * (4 - rank) + [2.0] * rank)[None, [2, 0, 3, 1]]
    steps = np.eye(16).reshape(16, 4, 4)  # it is linear in each entry, so differences are exact
    first = np.linalg.det(a + steps)
    second = np.linalg.det(a + steps + steps[:, None]) - first - first[:, None]
    found = run("GL(4)", "V*V.T", "concat(grad(det(x), x), grad(grad(det(x), x), x))", a)
    np.testing.assert_allclose(found[0], np.append(first, second), atol=1e-13)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(("n", "is_complex"), SIZES)
def test_expm_is_accurate_within_its_range_and_beyond_it_accurate_or_not_finite(n, is_complex, dtype):
    a = random_matrices(n, is_complex, 120)
    a[::3] -= a[::3].conj().mT.copy()
    a[1::3] = -a[1::3] @ a[1::3].conj().mT
    norms = np.append(np.geomspace(1e-8, 100, 90), np.geomspace(101, 1e5, 30))
    a *= (norms / np.linalg.norm(a, axis=(1, 2)))[:, None, None]
    with np.errstate(all="ignore"):
        wanted, found = np.stack([long_expm(x) for x in a]), on_matrices("expm", a, dtype)
        is_finite, error = np.isfinite(found).all((1, 2)), errors(found, wanted)
    assert is_finite[:90].all()
    assert not is_finite[-3:].any()
    underflows = abs(wanted).max((1, 2)) < np.finfo(dtype).tiny
    assert (error < 12 * np.finfo(dtype).eps * (1 + norms))[is_finite & ~underflows].all()


def long_expm(a):
    """SciPy's is off by up to 10⁴ roundings on these matrices, so this one has more digits."""
    squarings = max(int(np.log2(np.linalg.norm(a))) + 1, 0)
    term = total = np.eye(len(a), dtype=np.result_type(a, np.longdouble))
    for k in range(1, 25):
        term = term @ a / k / 2**squarings
        total = total + term
    return np.linalg.matrix_power(total, 2**squarings)


@pytest.mark.parametrize(
    ("group", "vector", "metric", "is_complex"),
    [
        ("O(3)", "V", [1, 1, 1], False),
        ("S(3)", "V", [1, 1, 1], False),
        ("Lorentz", "V", [1, -1, -1, -1], False),
        ("Slow", "V", [1, -1 / 9], False),
        ("SU(3)", "real(V)", [1, 1, 1], True),
    ],
)
def test_orthonormalise_is_a_qr_factorisation(group, vector, metric, is_complex):
    n = len(metric)
    x, y = (entries(z, (n, n), is_complex) for z in results(group, f"{n}*{vector}", "orthonormalise(x)"))
    np.testing.assert_allclose(abs(y * metric @ y.conj().mT), [np.eye(n)] * len(x), atol=1e-12)
    r = x @ np.linalg.inv(y)
    np.testing.assert_allclose(np.triu(r, 1), 0, atol=1e-12)
    np.testing.assert_allclose(np.angle(np.diagonal(r, axis1=1, axis2=2)), 0, atol=1e-12)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_dependent_vectors_give_no_frame_and_nearly_dependent_ones_a_good_one(dtype):
    x = random_matrices(3, False)
    x[:, 2] = 0.3 * x[:, 0] - 0.7 * x[:, 1]
    x[0, 2], x[1, 2] = 0, x[1, 0]
    for group, size in ("O(3)", 3), ("O(1, 2)", 3):
        assert not np.isfinite(run(group, "3*V", "orthonormalise(x)", x, dtype)[:, -size:]).any()
    x[:, 2] += 1e-3 * np.cross(x[:, 0], x[:, 1])
    y = run("O(3)", "3*V", "orthonormalise(x)", 1e-25 * x, dtype).reshape(-1, 3, 3)
    assert abs(y @ y.mT - np.eye(3)).max() < 4 * np.finfo(dtype).eps


def test_combine_takes_each_results_coefficients_together():
    x, y = results("GL(2)", "3*V + 6*Scalar", "combine(x[0:6], x[6:])")
    assert_close(y.reshape(-1, 2, 2), x[:, 6:].reshape(-1, 2, 3) @ x[:, :6].reshape(-1, 3, 2))


def test_angles():
    grid = [[y, x] for y in (-1e-20, -2, -1, 0, 1, 3, 1e20) for x in (-3, -1, 0, 1e-9, 1, 2)]
    found = run("Trivial(1)", "2*Scalar", "atan2(x[0], x[1])", np.array(grid))
    assert_close(found[:, 0], np.arctan2(*np.transpose(grid)), 1e-17)
    x, y = results("S(2)", "V", "concat(acos(tanh(x)), asin(tanh(x)), atan(x))")
    assert_close(y, np.concatenate([np.arccos(np.tanh(x)), np.arcsin(np.tanh(x)), np.arctan(x)], 1))


@pytest.mark.parametrize(
    ("group", "rep", "body", "code", "words"),
    [
        ("GL(2)", "V*V", "x @ x", "E0301", "must begin with `V.T`"),
        ("SU(3)", "real(V*V)", "x @ x", "E0301", "are `V**2` and `V**2`"),
        ("O(2)", "5*V*V", "x[0:8] @ x[8:]", "E0305", "has 2"),
        ("O(2)", "Scalar + V*V", "x[0] @ x[1:]", "E0301", "scale a value with `*`"),
        ("O(2)", "V", "x.T", "E0301", "transpose(a, A, B)"),
        ("O(2)", "V*V", "transpose(x, V, Scalar)", "E0301", "takes `V`"),
        ("Lorentz", "V*V", "trace(x)", "E0301", "such as a metric"),
        ("GL(2)", "V*V", "det(x)", "E0301", "`A*A.T`"),
        ("O(3)", "Det*V*V", "expm(x)", "E0301", "`A*A.T`"),
        ("O(3)", "V*Harmonic(2)", "inv(x)", "E0301", "of one size"),
        ("SU(2)", "real((Scalar + V)*(Scalar + V).T)", "inv(x)", "E0303", "no imaginary part"),
        ("S(65)", "V*V", "inv(x)", "E0004", "up to 64 rows"),
        ("Sp(1)", "2*V", "orthonormalise(x)", "E0306", "has 0"),
        ("O(2)", "3*V", "orthonormalise(x)", "E0305", "x[0:4]"),
        ("O(2)", "2*V + 3*Scalar", "combine(x[0:4], x[4:])", "E0305", "multiple of 2"),
        ("O(2)", "2*V", "combine(x, x)", "E0301", "linear(2*Scalar)"),
        ("O(2)", "2*V", "atan2(x, x)", "E0302", "`atan2`"),
        ("O(2)", "5*V", "x[0:4] + x[4:]", "E0301", "right side"),
    ],
)
def test_what_is_refused(group, rep, body, code, words):
    found, text = only_error(source(group, rep, body))
    assert found == code
    assert words in text
