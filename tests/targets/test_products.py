"""Every plan that the planner considers computes the einsum."""

from collections import Counter

import numpy as np
import pytest

from emlpc.backends.arrangements import arrangement_of
from emlpc.backends.listing import kept_shape
from emlpc.ir import build
from emlpc.ir.sizes import BATCH
from emlpc.ir.tensors import Blank, Tensor
from emlpc.lower.contractions import (
    ONNX_RUNTIME,
    PYTORCH,
    XLA_CPU,
    Contraction,
    plan,
    plan_coupling,
    priced_plans,
    sides,
)
from emlpc.lower.eager.prices import contraction_of


def random_specs(rng, count):
    """Each with its sizes. The letter b is never summed."""
    for _ in range(count):
        letters = "bcdefg"[: rng.integers(1, 7)]
        absent = {k: rng.choice([0, 1, 3] if k == "b" else 4) for k in letters}  # 3: it is in all places
        left, right, result = (
            "".join(k for k in rng.permutation(list(letters)) if absent[k] != j) for j in range(3)
        )
        yield f"{left},{right}->{result}", {k: int(rng.integers(2, 4)) for k in letters}


def evaluated(product, arrays):
    a, b = (
        arrays[x].transpose(order).reshape(kept_shape(shape))
        for x, order, shape in zip(product.operands, product.orders, product.shapes, strict=True)
    )
    y = a @ b if product.summed is None else (a * b).sum(product.summed)
    assert all(n in (m, -1) for m, n in zip(y.shape, kept_shape(product.raw), strict=True))
    return y.reshape(kept_shape(product.shape)).transpose(product.order)


@pytest.mark.parametrize("samples", [0, 1, 3])
def test_every_plan_for_an_interpreter_equals_the_einsum(samples):
    rng = np.random.default_rng(samples)
    for spec, sizes in random_specs(rng, 150):
        sizes["b"] = BATCH
        a, b = (Tensor(Blank(), (), tuple(sizes[k] for k in axes)) for axes in sides(spec)[:2])
        tensor = build.einsum(spec, a, b)
        arrays = {x: rng.normal(size=[samples if n == BATCH else n for n in x.shape]) for x in (a, b)}
        for _, option in priced_plans(contraction_of(tensor), PYTORCH):
            found = evaluated(arrangement_of(tensor, option), arrays)
            np.testing.assert_allclose(found, np.einsum(spec, *arrays.values()), atol=1e-12, strict=True)


def test_every_plan_for_xla_equals_the_einsum():
    from emlpc.backends.jax.einsums import einsum
    from tests.compiler.harness import quickly

    rng, specs, operands, methods = np.random.default_rng(0), [], [], Counter()
    for spec, sizes in random_specs(rng, 300):
        sizes["c"] = int(rng.choice([2, 130]))  # too long to write out
        method = plan(Contraction.of(spec, sizes), XLA_CPU).method
        methods[method] += 1
        if methods[method] <= 6:
            specs.append(spec)
            operands.append(
                [rng.integers(-3, 4, [sizes[k] for k in axes]).astype("f") for axes in sides(spec)[:2]]
            )
    assert len(methods) == 4
    results = quickly(lambda pairs: [einsum(s, *pair) for s, pair in zip(specs, pairs, strict=True)])(
        operands
    )
    for spec, pair, found in zip(specs, operands, results, strict=True):
        np.testing.assert_array_equal(found, np.einsum(spec, *pair))


def test_mixing_copies_is_one_plain_matrix_product_with_the_weights_on_the_right():
    contraction = Contraction.of("io,bfi->bfo", {"i": 32, "o": 16, "f": 3, "b": 256}, run_time="b")
    chosen = plan(contraction, ONNX_RUNTIME)
    assert (chosen.method, chosen.swapped) == ("matmul", True)
    assert chosen.operands == (("bf", "i"), ("i", "o")) and chosen.made == ("bf", "o")


def test_a_cross_product_is_written_out_and_a_dense_coupling_is_not():
    contraction = Contraction.of("cib,cjb->cob", {"c": 16, "i": 3, "j": 3, "o": 3, "b": 256}, run_time="b")
    assert plan_coupling(contraction, "oij", 6, (False, False), XLA_CPU) == "written out"
    assert plan_coupling(contraction, "oij", 600, (False, False), XLA_CPU) == "left first"


def test_the_operand_with_fewer_copies_goes_through_the_coefficients():
    contraction = Contraction.of("cib,jb->cob", {"c": 16, "i": 3, "j": 3, "o": 3, "b": 256}, run_time="b")
    assert plan_coupling(contraction, "oij", 6, (False, False), XLA_CPU) == "right first"


def test_a_sum_of_unknown_length_is_never_written_out():
    spec, sizes = "nia,nja->ija", {"n": 3, "i": 2, "j": 2, "a": 50}
    assert plan(Contraction.of(spec, sizes), XLA_CPU).method == "written out"
    assert plan(Contraction.of(spec, sizes, run_time="n"), XLA_CPU).method == "einsum"
