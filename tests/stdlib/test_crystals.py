"""The 32 point groups, by order, centre and axes, and the Voigt reps."""

import re
from functools import cache

import numpy as np
import pytest

from tests.algebra.spelled import assert_close, images, invariants, refusal, rep, samples

# Hermann-Mauguin symbol: Schoenflies symbol, order, and number of piezoelectric constants.
GROUPS = {
    **{"1": ("C1", 1, 18), "-1": ("Ci", 2, 0), "2": ("C2", 2, 8), "m": ("Cs", 2, 10), "2/m": ("C2h", 4, 0)},
    **{"222": ("D2", 4, 3), "mm2": ("C2v", 4, 5), "mmm": ("D2h", 8, 0)},
    **{"4": ("C4", 4, 4), "-4": ("S4", 4, 4), "4/m": ("C4h", 8, 0), "422": ("D4", 8, 1)},
    **{"4mm": ("C4v", 8, 3), "-42m": ("D2d", 8, 2), "4/mmm": ("D4h", 16, 0)},
    **{"3": ("C3", 3, 6), "-3": ("S6", 6, 0), "32": ("D3", 6, 2), "3m": ("C3v", 6, 4), "-3m": ("D3d", 12, 0)},
    **{"6": ("C6", 6, 4), "-6": ("C3h", 6, 2), "6/m": ("C6h", 12, 0), "622": ("D6", 12, 1)},
    **{"6mm": ("C6v", 12, 3), "-6m2": ("D3h", 12, 1), "6/mmm": ("D6h", 24, 0)},
    **{
        "23": ("T", 12, 1),
        "m-3": ("Th", 24, 0),
        "432": ("O", 24, 0),
        "-43m": ("Td", 24, 1),
        "m-3m": ("Oh", 48, 0),
    },
}
CUBIC = ["23", "m-3", "432", "-43m", "m-3m"]


@cache
def elements(symbol):
    generators, found = images(rep(f'PointGroup("{symbol}")', "V")), [np.eye(3)]
    for element in found:
        for generator in generators:
            if not contains(found, generator @ element):
                found.append(generator @ element)
    return found


def contains(matrices, matrix):
    return np.abs(np.array(matrices) - matrix).max(axis=(1, 2)).min() < 1e-9


def operation(mark, axis):
    """What a mark such as `4`, `-3` or `m` means about an axis."""
    mark = "-2" if mark == "m" else mark
    axis, angle = np.array(axis) / np.linalg.norm(axis), 2 * np.pi / abs(int(mark))
    cross = np.cross(np.eye(3), axis)
    return np.sign(int(mark)) * (np.eye(3) + np.sin(angle) * cross + (1 - np.cos(angle)) * cross @ cross)


def positions(symbol):
    """The marks in each position of a symbol: `4/mmm` has [4, m], [m], [m]."""
    return [position.split("/") for position in re.findall(r"-?\w(?:/m)?", symbol)]


@pytest.mark.parametrize("symbol", GROUPS)
def test_order_and_piezoelectric_constants(symbol):
    schoenflies, order, constants = GROUPS[symbol]
    assert len(elements(symbol)) == rep(f'PointGroup("{symbol}")', "Regular").size == order
    assert invariants(rep(f'PointGroup("{schoenflies}")', "V*Sym(2, V)")) == constants
    assert rep(f'PointGroup("{schoenflies}")', "V").group == rep(f'PointGroup("{symbol}")', "V").group


@pytest.mark.parametrize("symbol", GROUPS)
def test_each_position_of_the_symbol_holds_on_its_axis(symbol):
    x, y, z = np.eye(3)
    if symbol in CUBIC:
        axes = [z, x + y + z, x + y]
    elif symbol in ("222", "mm2", "mmm"):
        axes = [x, y, z]
    else:
        axes = [z, x, x + y if "4" in symbol else y]
    for marks, axis in zip(positions(symbol), axes, strict=False):
        assert all(contains(elements(symbol), operation(mark, axis)) for mark in marks)


def test_an_unknown_symbol_is_refused():
    assert "no point group" in refusal('PointGroup("m3n")', "V").message


@pytest.mark.parametrize(("name", "shear"), [("VoigtStress", 1), ("VoigtStrain", 2)])
@pytest.mark.parametrize("pairs", [["00", "11", "22", "12", "02", "01"], ["00", "11", "01"]])
def test_voigt_columns_transform_as_the_tensor_does(name, shear, pairs):
    size = 3 if len(pairs) == 6 else 2

    def column(tensor):
        return np.array([tensor[int(i), int(j)] * (1 if i == j else shear) for i, j in pairs])

    tensor = np.random.default_rng(0).normal(size=(size, size))
    tensor += tensor.T
    for g, found in samples(rep(f"GL({size})", name)):
        assert_close(found @ column(tensor), column(g @ tensor @ g.T))
