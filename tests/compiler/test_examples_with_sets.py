"""The examples with sets, as written and at sizes that the oracle can hold."""

import numpy as np
import pytest

import emlpc
from emlpc.backends.interface import interface_of
from emlpc.ir.interpreter import interpret
from emlpc.samples.joining import arrays_of, samples_of
from tests.compiler.harness import EXAMPLES, WITH_SETS, relative
from tests.compiler.with_sets import SetCase

SMALL = {
    "mace": {"width": 2},
    "nbody": {"width": 4},
    "flow": {"width": 2},
    "frames": {"width": 2},
    "citations": {"features": 5},
    "tagger": {"depth": 1},
}


@pytest.mark.parametrize("name", WITH_SETS)
def test_it_draws_no_warning(name):
    assert emlpc.compile(EXAMPLES / f"{name}.emlp").warnings == ()


@pytest.mark.parametrize(
    "name", [pytest.param(k, marks=pytest.mark.slow if k in ("mace", "response") else ()) for k in WITH_SETS]
)
def test_it_agrees_with_the_oracle(name):
    case = SetCase(EXAMPLES / f"{name}.emlp", sizes=(2, 1), **SMALL.get(name, {}))
    assert case.interpreted_error() < 1e-9


@pytest.mark.parametrize("name", WITH_SETS)
def test_it_keeps_its_symmetries(name):
    assert SetCase(EXAMPLES / f"{name}.emlp", **SMALL.get(name, {})).symmetry_error() < 1e-9


def test_a_jets_class_does_not_depend_on_the_slots_that_it_is_padded_to():
    case = SetCase(EXAMPLES / "jets.emlp", sizes=(5,))
    interface = interface_of(case.graph)
    jet = samples_of(interface, case.samples)
    labels = [
        interpret(
            case.program(tiled_from=np.inf),
            case.params,
            arrays_of(interface, jet, {"batch": 1, "Particle": slots}),
        )["label"]
        for slots in (5, 8, 16)
    ]
    assert np.ptp(labels[0]) > 0 and relative(labels[1:], [labels[0]] * 2) < 1e-14
