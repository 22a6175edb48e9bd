"""Every way that the planner considers computes the einsum."""

import numpy as np
import pytest

from emlpc.backends.products import _Einsum, plan
from emlpc.ir.tensors import BATCH, Blank, Tensor
from emlpc.lower import build


def einsum(spec, sizes, per_sample=False):
    a, b = (Tensor(Blank(), (), tuple(sizes[k] for k in axes)) for axes in build.letters(spec)[:2])
    return build.einsum(spec, a, b, per_sample)


def evaluated(product, arrays):
    a, b = (
        arrays[x].transpose(order).reshape(shape)
        for x, order, shape in zip(product.operands, product.orders, product.shapes, strict=True)
    )
    y = a @ b if product.summed is None else (a * b).sum(product.summed)
    assert all(n in (m, BATCH) for m, n in zip(y.shape, product.raw, strict=True))
    return y.reshape(product.shape).transpose(product.order)


@pytest.mark.parametrize("samples", [0, 1, 3])
def test_every_option_equals_the_einsum(samples):
    rng = np.random.default_rng(samples)
    for _ in range(150):
        letters = "bcdefg"[: rng.integers(1, 7)]
        sizes = {k: BATCH if k == "b" else int(rng.integers(2, 4)) for k in letters}
        absent = {k: rng.choice([0, 1, 3] if k == "b" else 4) for k in letters}  # 3: it is in all places
        left, right, result = (
            "".join(k for k in rng.permutation(list(letters)) if absent[k] != j) for j in range(3)
        )
        tensor = einsum(spec := f"{left},{right}->{result}", sizes, per_sample=absent["b"] == 3)
        arrays = {x: rng.normal(size=[samples if n == BATCH else n for n in x.shape]) for x in tensor.inputs}
        for _, product in _Einsum(tensor, folded=False).options():
            np.testing.assert_allclose(
                evaluated(product, arrays), np.einsum(spec, *arrays.values()), atol=1e-12, strict=True
            )


def test_mixing_copies_is_one_plain_matrix_product_with_the_weights_on_the_right():
    product = plan(einsum("io,bfi->bfo", {"b": BATCH, "f": 3, "i": 32, "o": 16}), folded=True)
    assert product.shapes == ((BATCH, 32), (32, 16))
    assert product.summed is None and product.orders == ((0, 1, 2), (0, 1)) and product.order == (0, 1, 2)
