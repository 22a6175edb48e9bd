"""Groups and reps from source text, and the properties that several test files check."""

import re

import numpy as np
import pytest

from emlpc.algebra import Rep
from emlpc.algebra.matrices import to_dense
from emlpc.diagnostics import CompileError
from emlpc.elaborate import evaluate_rep
from emlpc.syntax import text_source
from tests.data.tables import FOLDER

AWKWARD = (FOLDER / "awkward_groups.emlp").read_text(encoding="utf-8")
DECLARATIONS = {
    text.split()[1].partition("(")[0]: text for text in re.split(r"\n(?=let |group )", AWKWARD)[1:]
}


def declaring(text):
    """The awkward declarations that some text needs. Parsing them all for each test would be slow."""
    needed = []
    for name, declaration in reversed(DECLARATIONS.items()):
        if re.search(rf"\b{name}\b", " ".join([text, *needed])):
            needed.append(declaration)
    return "".join(f"{declaration}\n" for declaration in needed)


def rep(group, spelling, source=""):
    source = declaring(f"{group} {spelling} {source}") + source
    return evaluate_rep(group, spelling, text_source("test.emlp", source))


def refusal(group, spelling, source=""):
    """The one error that a rep draws."""
    with pytest.raises(CompileError) as raised:
        rep(group, spelling, source)
    (diagnostic,) = raised.value.diagnostics
    return diagnostic


def images(value):
    return [to_dense(value.multiplied.image(k)) for k in range(len(value.group.generators))]


def samples(value, count=3):
    """Some elements' matrices on the base rep, each with its matrix on this rep."""
    rng, base = np.random.default_rng(0), Rep.base(value.group)
    elements = [value.group.sample(rng) for _ in range(count)]
    return [(base.matrix(g), value.matrix(g)) for g in elements]


def invariants(value):
    """The dimension of the invariants, by one dense SVD."""
    constraints = [
        image / generator.scale if generator.lie else image - np.eye(value.size)
        for generator, image in zip(value.group.generators, images(value), strict=True)
    ]
    return value.size - np.linalg.matrix_rank(np.vstack([np.zeros((1, value.size)), *constraints]), tol=1e-8)


def assert_close(found, expected, tolerance=1e-10):
    scale = max(1.0, np.abs(expected).max(initial=0.0))
    np.testing.assert_allclose(found, expected, rtol=0, atol=tolerance * scale)
