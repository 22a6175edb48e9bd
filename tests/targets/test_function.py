"""Tensors that belong to no model, as a JAX function."""

import jax
import numpy as np

from emlpc.backends.jax.in_memory import jax_function
from emlpc.ir import build
from emlpc.ir import tensors as t
from emlpc.ir.sizes import BATCH


def test_it_reads_sizes_from_its_arguments_and_has_derivatives():
    x, w = t.Tensor(t.Argument("x"), (), (3, BATCH)), t.Tensor(t.Parameter("w"), (), (3,))
    y = build.add(build.einsum("i,ib->b", w, x), build.filled(2.0, (BATCH,)))
    function = jax_function({"total": build.reduce(y, [0]), "twos": build.filled(2.0, (BATCH,))})
    given = {"x": np.arange(12.0, dtype="f").reshape(3, 4), "w": np.array([1, 0, -1], "f")}
    found = jax.jit(function)(given)
    assert found["total"] == -24 and found["twos"].tolist() == [2] * 4
    assert jax.grad(lambda arrays: function(arrays)["total"])(given)["w"].tolist() == [6, 22, 38]
