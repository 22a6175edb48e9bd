"""Comparing native code with the oracle, and on larger batches with the NumPy interpreter."""

from unittest.mock import patch

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from emlpc.backends.c.lowering import NATIVE
from emlpc.backends.interface import interface_of
from emlpc.ir import build
from emlpc.ir import tensors as t
from emlpc.ir.graphs import in_order
from emlpc.ir.interpreter import Interpreter
from emlpc.ir.signature import Role, Signature
from emlpc.lower.program import lower
from emlpc.lower.reverse import gradients
from emlpc.native import function, network, toolchain
from emlpc.native.network import NativeNetwork
from emlpc.samples.joining import arrays_of, samples_of
from emlpc.symmetries import as_given, random_sample
from tests.compiler.harness import quickly, relative
from tests.compiler.with_sets import SetCase

needs_a_compiler = pytest.mark.skipif(not toolchain.find_compiler(), reason="there is no C compiler")


def loss_of(outputs, xp=np):
    return sum(xp.sin(y).sum() for y in outputs)


def with_gradients(program):
    """The outputs, and the gradient of `loss_of` them by each weight and each real input."""
    sums = (build.reduce(build.apply("sin", y), range(2)) for y in program.outputs.values())
    loss = next(sums)
    for more in sums:
        loss = build.add(loss, more)
    leaves = {}
    for x in in_order([loss]):
        if isinstance(x.op, t.Parameter):
            leaves.setdefault(f"by {Role.WEIGHT.of(x.op.name)}", []).append(x)
        elif isinstance(x.op, t.Argument) and x.op.name in program.graph.inputs and x.dtype is t.DType.REAL:
            leaves.setdefault(f"by {x.op.name}", []).append(x)
    assert all(len(same) == 1 for same in leaves.values())
    found = gradients(loss, [x for [x] in leaves.values()])
    return {**program.outputs, **dict(zip(leaves, found, strict=True))}


def unpadded(case, samples):
    interface = interface_of(case.graph)
    some = [as_given(case.graph, x) for x in samples or case.samples]
    return arrays_of(interface, samples_of(interface, some).take(np.arange(len(samples))))


def own_batch(case):
    """The data on which the case runs its oracle."""
    if isinstance(case, SetCase):
        return unpadded(case, case.samples)
    if hasattr(case, "arrays"):
        return case.arrays
    ends = np.cumsum([rep.size for rep in case.model.inputs.values()])[:-1]
    return dict(zip(case.model.inputs, np.split(case.x, ends, 1), strict=True))


def random_batch(case, rows):
    """With sets, `rows` are the samples' sizes."""
    if isinstance(case, SetCase):
        sizes = [size for size in rows if size or not case.graph.nonempty]
        return unpadded(case, [random_sample(case.model, case.rng, size) for size in sizes])
    drawn = [random_sample(case.model, case.rng) for _ in range(max(rows, 1))]
    return {name: np.stack([x[name] for x in drawn])[:rows] for name in case.model.inputs}


def interpreted(case, batch, results=with_gradients):
    graph = case.model.network.graph
    wanted, signature = results(lower(graph, None, NATIVE)), Signature(interface_of(graph))
    batch, orders = signature.for_loops(batch)
    machine = Interpreter(case.params, batch, sizes=signature.sizes(batch))
    machine.run(in_order(wanted.values()))
    return {name: machine.values[y][orders.get(y.shape[0], ...)] for name, y in wanted.items()}


def run(native, case, batch, threads=1):
    """On that many threads however small the batch is, and in memory that is full of NaN."""

    def spoiled(shape, dtype, empty=function.aligned_empty):
        array = empty(shape, dtype)
        array[...] = np.nan if array.dtype.kind == "f" else -1
        return array

    weights = {Role.WEIGHT.of(name): value for name, value in case.params.items()}
    with (
        patch.object(function.Function, "threads", lambda *_: threads),
        patch.object(function.Function, "workspace", lambda self, size: spoiled([size], self.dtype)),
        patch.object(function, "aligned_empty", spoiled),
    ):
        return native({**batch, **weights})


def worst(found, wanted):
    """The largest relative error of a result. One that cancels counts as a thousandth of the largest."""
    assert {name: y.shape for name, y in found.items()} == {name: y.shape for name, y in wanted.items()}
    floor = 1e-3 * max(np.linalg.norm(y) for y in wanted.values()) or 1.0
    errors = [np.linalg.norm(found[k] - y) / max(np.linalg.norm(y), floor) for k, y in wanted.items()]
    return np.max(errors)


def oracle_errors(case, found):
    """Of the values, and of the gradient by the weights."""
    outputs = {name: found[name] for name in case.model.outputs}
    has_sets = isinstance(case, SetCase)
    if has_sets:
        value_error = np.max(case.compared(outputs))
    else:
        value_error = relative(np.hstack(list(outputs.values())), case.oracle(case.params, case.x))

    def loss(params):
        if has_sets:
            return loss_of((y for x in case.samples for y in case.reference(params, x, xp=jnp).values()), jnp)
        return loss_of([case.oracle(params, case.x, jnp)], jnp)

    wanted = quickly(jax.grad(loss))(case.params)
    gradient = {name: found.get(f"by {Role.WEIGHT.of(name)}", 0 * w) for name, w in case.params.items()}
    return value_error, worst(gradient, wanted) if wanted else 0.0


def assert_agrees(case, one_row=False):
    """In float64: with the oracle; and at odd sizes, with no rows and on several threads, with NumPy."""
    native = NativeNetwork(case.model.network.graph, np.float64, results=with_gradients)
    with patch.object(network, "FEW_ROWS", np.inf if one_row else -1):
        value_error, gradient_error = oracle_errors(case, run(native, case, own_batch(case)))
        assert value_error < 1e-9
        assert gradient_error < 1e-8
        sizes = [(7, 0, 1, 13, 2, 11, 5), (1,), (0, 0), ()] if isinstance(case, SetCase) else [37, 1, 0]
        for rows, threads in zip(sizes, [3, 1, 2, 1], strict=False):
            batch = random_batch(case, rows)
            assert worst(run(native, case, batch, threads), interpreted(case, batch)) < 1e-8, rows
