"""Sums keep their digits at any length, on every way that native code has of adding rows up."""

import numpy as np
import pytest

from emlpc.ir import build
from emlpc.ir import tensors as t
from emlpc.ir.graphs import in_order
from emlpc.ir.interpreter import Interpreter
from emlpc.ir.sizes import Symbol
from tests.native.checks import needs_a_compiler
from tests.native.tensor_programs import UNSAFE, add_flags, argument, called, compiled

pytestmark = needs_a_compiler

EDGE, NODE = Symbol("Edge"), Symbol("Node")


def sums():
    x, wide = argument("x", EDGE), argument("wide", EDGE, 20)
    source, target, label = (argument(name, EDGE, index=True) for name in ("source", "Edge.target", "label"))
    computed = t.Tensor(t.Map("floor"), (argument("place", EDGE),), (EDGE,), t.DType.INDEX)
    by_pairs = build.transpose(build.reshape(wide, [EDGE, 2, 10]), [1, 0, 2])
    long, image = argument("long", 100_003), argument("image", 70, 901, 3)
    return {
        "all rows": build.reduce(x, [0]),
        "mean": build.reduce(wide, [0], "mean"),
        "outer products": build.einsum("ei,ej->ij", wide, wide),
        "squares": build.einsum("ei,ei->i", wide, wide),
        "targets": build.segment(wide, 0, target, NODE),
        "sources": build.segment(wide, 0, source, NODE),
        "both ends": build.add(build.segment(x, 0, source, NODE), build.segment(x, 0, label, NODE)),
        "computed index": build.segment(x, 0, computed, NODE),
        "labels": build.segment(by_pairs, 1, label, 3),
        "fixed axis": build.reduce(long, [0]),
        "norm": build.reduce(build.multiply(long, long), [0]),
        "dot": build.einsum("i,i->", long, long),
        "matrix": build.einsum("i,io->o", build.part(long, 0, 0, 63_070), build.reshape(image, [63_070, 3])),
        "transposed": build.einsum(
            "i,oi->o", build.part(long, 0, 0, 63_070), build.reshape(image, [3, 63_070])
        ),
        "two axes": build.einsum("ijc,ijc->c", image, image),
        "coupling": build.coupling(t.Coupling(t.Data(np.eye(3)), "ab,ija,ijb->", "ijab"), image, image),
        "cells": build.reduce(image, [0, 1], "mean"),
    }


@pytest.fixture(scope="module", params=[(), UNSAFE])
def function(request):
    with pytest.MonkeyPatch.context() as monkeypatch:
        add_flags(monkeypatch, *request.param)
        return compiled(sums(), {EDGE: NODE}, np.float32)


def arrays(edges):
    """Equal terms are the hardest, as their rounding errors are all of one sign."""
    labels = np.arange(edges) % 3
    given = {"source": labels * 7, "Edge.target": np.sort(labels * 9), "label": labels, "place": labels + 0.5}
    shapes = {"x": [edges], "wide": [edges, 20], "long": [100_003], "image": [70, 901, 3]}
    terms = {name: np.full(shape, 0.1) + np.arange(shape[-1]) % 4 * 0.2 for name, shape in shapes.items()}
    return given | {name: x.astype(np.float32) for name, x in terms.items()}


@pytest.mark.parametrize(("edges", "threads"), [(150, 1), (1000, 3), (200_000, 1), (200_000, 2)])
def test_each_sum_is_right_to_a_millionth(function, edges, threads):
    given, sizes, results = arrays(edges), {EDGE: edges, NODE: 20}, sums()
    exact = Interpreter(
        {}, {k: x.astype(float) if x.dtype.kind == "f" else x for k, x in given.items()}, sizes=sizes
    )
    exact.run(in_order(results.values()))
    found = called(function, given, sizes, threads)
    for name, y in results.items():
        np.testing.assert_allclose(found[name], exact.values[y], rtol=1e-6, err_msg=name)


def test_a_long_sum_with_an_infinite_term_is_infinite(function):
    given = arrays(1000)
    given["x"][300] = given["wide"][300] = np.inf
    found = called(function, given, {EDGE: 1000, NODE: 20})
    assert found["all rows"] == found["targets"][0, 0] == found["sources"][0, 0] == np.inf
    assert np.isfinite(found["targets"][1:]).all()


def test_a_difference_is_taken_before_other_terms_join_it():
    a, b, c = (build.Formula(argument(name, EDGE)) for name in "abc")
    function = compiled({"y": ((a - b) + c).tensor}, {}, np.float32)
    given = {name: np.float32([x]) for name, x in {"a": 1e7 + 1, "b": 1e7, "c": 0.25}.items()}
    assert called(function, given, {EDGE: 1})["y"] == 1.25
