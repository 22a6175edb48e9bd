import math
import random

import numpy as np
import pytest
from scipy.linalg import block_diag, expm

from emlpc.algebra.matrices import to_dense
from emlpc.diagnostics import Code
from tests.elaborate.programs import errors, value

A = np.array([[1.0, 2], [3, 5]])


@pytest.mark.parametrize(
    "text",
    [
        *(
            "-7 // 2",
            "-7 % 3",
            "2**-1",
            "2**3**2",
            "-2**2",
            "7 / 2",
            "2**100",
            "(1 + 2j) * 1j",
            "abs(3 - 4j)",
        ),
        *(
            "1 < 2 < 2",
            "1 < 2 <= 2",
            "not 0",
            "2 in [1, 2]",
            "[1, 2] not in [[1, 2]]",
            "'a' == 'a'",
            "1 == 1.0",
        ),
        *(
            "'m' in 'm-3m'",
            "len('abc')",
            "1 if 3 % 2 else 1 / 0",
            "min(3, 1.5)",
            "max([1, 2])",
            "(1 == 1) * 2",
        ),
        *("[1, 2, 3][-1]", "[1, 2, 3][::-1]", "[[1, 2], [3, 4]][1][0]", "len(range(10, 0, -3))", "[1, 2,]"),
        "[i*j for i in range(4) if i != 1 for j in range(i)]",
        "[[i for i in range(i)] for i in range(3)]",
        "[[[j for j in range(2)], j] for j in [5]]",
        *("sqrt(2) + exp(1) * log(3)", "atan2(sin(1), cos(pi))"),
    ],
)
def test_it_means_what_it_means_in_python(text):
    found, expected = value(text), eval(text, vars(math).copy())
    assert (found, type(found)) == (expected, type(expected))


def test_random_arithmetic_agrees_with_python():
    rng = random.Random(0)
    for _ in range(100):
        terms = [rng.choice(["", "-"]) + str(rng.randint(1, 9)) + rng.choice(["", "**2"]) for _ in range(6)]
        text = "".join(term + rng.choice(["+", "-", "*", "/", "//", "%"]) for term in terms) + "3"
        assert value(text) == eval(text), text


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("A @ A.T - 2*A + A/2", A @ A.T - 1.5 * A),
        ("-A**-3", -np.linalg.matrix_power(A, -3)),
        ("A**0 + ones(2) + zeros(2, 2)", np.eye(2) + 1),
        ("kron(A, eye(2), [[2]])", 2 * np.kron(A, np.eye(2))),
        ("blockdiag(A, 7, ones(1, 2))", block_diag(A, 7, np.ones((1, 2)))),
        ("expm(A) @ inv(A)", expm(A) @ np.linalg.inv(A)),
        ("det(A) * conj(diag([1j, 2]))", np.diag([1j, -2])),
        ("unit(0, 1, size=2)", [[0, 1], [0, 0]]),
        ("(1*A)[:, 1:]", A[:, 1:]),
        ("diag([A[1, 0], (1*A)[0][1], [1, 1] @ A @ [1, 0]])", np.diag([3, 2, 4])),
        ("diag(perm([1, 2, 0], signs=[1, -1, 1]) @ [10, 20, 30])", np.diag([20, -30, 10])),
        ("diag(cycles([0, 1, 2], size=4) @ [1, 0, 0, 5])", np.diag([0, 1, 0, 5])),
        ("inv(eye(70) + unit(0, 69, size=70))[:1, 68:] * det(2*eye(70))", [[0, -(2.0**70)]]),
    ],
)
def test_matrices(text, expected):
    np.testing.assert_allclose(to_dense(value(text, "let A = [[1, 2], [3, 5]]")), expected, rtol=1e-12)


def test_large_permutations_stay_sparse():
    matrix = value("(perm([(i + 1) % n for i in range(n)])**-2 @ cycles([0, 1], size=n)).T", "let n = 100000")
    assert matrix.nnz == 100000


@pytest.mark.parametrize(
    ("text", "code"),
    [
        *(
            (text, Code.OPERAND)
            for text in ("[1] + [2]", "2*[1]", "-[1]", "eye(2) + 1", "1j < 2", "'a' + 'b'")
        ),
        *((text, Code.OPERAND) for text in ("1j // 2", "eye(2.0)", "eye(2)**0.5", "1 if [] else 2", "3[0]")),
        *((text, Code.OPERAND) for text in ("diag(eye(2))", "[1 for i in 3]", "eye(2).t", "shared { f }")),
        *((text, Code.BAD_VALUE) for text in ("1 % 0", "0**-1", "1e308*10", "exp(1000)", "2**2000 / 3")),
        *((text, Code.BAD_VALUE) for text in ("sqrt(-1)", "log(0)", "[1][1]", "min([])", "range(1, 2, 0)")),
        *((text, Code.BAD_VALUE) for text in ("inv(ones(2))", "inv(zeros(99))", "eye(2) @ eye(3)", "eye(0)")),
        *((text, Code.BAD_VALUE) for text in ("(2*eye(2))**2000", "expm(1000*eye(2))", "det(ones(1, 2))")),
        *((text, Code.BAD_VALUE) for text in ("diag([2**2000])", "perm([0, 2])", "perm([0], signs=[1, 1])")),
        ("cycles([0, 1], [1, 2], size=3)", Code.BAD_VALUE),
        *((text, Code.ARGUMENTS) for text in ("sqrt", "atan2(1)", "atan2(1, y=2)", "atan2(y=1, 2)", "pi(2)")),
        ("unit(0, 0, 2)", Code.ARGUMENTS),
    ],
)
def test_one_mistake_is_one_error(text, code):
    found = errors(f"let a = {text}\nlet b = [a, a + 1]\nlayer f(x) {{ return x }}")
    assert [code for code, _ in found] == [code]


def test_functions_take_defaults_and_keywords_and_overload_by_count():
    declarations = "let f(a, b = 2*a) = [a, b]\nlet f(a, b, c) = c\nlet f = 0"
    assert value("[f(1), f(b=3, a=2), f(1, 2, 3), f, 5 |> f]", declarations) == [
        [1, 2],
        [2, 3],
        3,
        0,
        [5, 10],
    ]


def test_a_function_sees_the_names_where_it_was_written():
    assert value("[f(1) for k in [100]]", "let f(x) = x + k\nlet k = 1") == [2]
