"""A product of reducible fibres is computed on their irreducibles, and spans the same maps."""

import numpy as np
import pytest

from emlpc import compile_source
from emlpc.algebra.memo import forget
from emlpc.checkpoint.resize import released_expansions
from emlpc.ir import blocks
from emlpc.solve import couplings
from emlpc.solve.irreps import decomposition
from emlpc.solve.irreps.couplings import joined, split_couplings
from tests.algebra.spelled import rep
from tests.compiler.harness import Case

MATRIX = "real(V*V.T)"


@pytest.mark.parametrize(
    ("group", "texts"),
    [
        ("SU(3)", [MATRIX] * 3),
        ("SO(3)", ["V**3", "V**2", "V**3"]),
        ("U(2)", ["real(V**2*V.T)", MATRIX, "real(V**2*V.T)"]),  # irreducibles of complex type
    ],
)
def test_the_split_basis_has_the_solvers_span(group, texts):
    fibres = [rep(group, text).terms[0].summand for text in texts]
    whole = couplings(*fibres)
    split = joined(split_couplings(whole, *fibres)).reshape(len(whole), -1)
    assert np.linalg.matrix_rank(split, tol=1e-8) == len(whole)
    assert np.linalg.matrix_rank(np.concatenate([split, whole.reshape(split.shape)]), tol=1e-8) == len(whole)


@pytest.mark.parametrize(("left", "right"), [("2*M", "2*M"), ("M", "3*M"), ("2*V[0]*M", "M")])
def test_a_split_product_equals_the_oracle(left, right):
    result = "2*V[0]*M" if "V[0]" in left else "2*M"
    source = f"""model P over S(2)*SU(3) {{ rep M = real(V[1]*V[1].T)
      input a: {left}  input b: {right}  output c: {result} = product(a, b, {result}) }}"""
    assert Case(source).interpreted_error() < 1e-12


def test_a_split_product_has_weights_for_each_label():
    model = compile_source(f"""model P over SU(3) {{ rep M = 2*{MATRIX}
      input a: M  input kind: OneOf(["x", "y"])  output c: M = product(a, a, M, by=kind) }}""")
    assert [weight.shape for weight in model.network.graph.weights.values()] == [(4, 48, 2)]


def test_splitting_spares_most_coefficients():
    source = f"model P over SU(3) {{ input a: {MATRIX} output c: {MATRIX} = product(a, a, {MATRIX}) }}"

    def coefficients():
        model = compile_source(source)
        ops = [block.op for block in model.network.graph.blocks if isinstance(block.op, blocks.Couple)]
        return sum(np.count_nonzero(op.tensor) for op in ops)

    with released_expansions():
        assert coefficients() == 3240
    assert coefficients() < 3240 / 4


def test_a_small_problem_with_a_large_step_is_not_split(monkeypatch):
    monkeypatch.setattr(decomposition, "SLOW_STEP", 24)
    source = "model M over SO(3) { input x: Harmonic(2)**2  output y: V = linear(x, V) }"
    forget()
    [term] = compile_source(source).network.graph.blocks[-1].op.terms
    forget()
    assert [type(factor).__name__ for factor in term.basis] == ["Dense"]
    assert term.basis[0].dimension == 1
