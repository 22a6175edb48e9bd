"""Each pointwise function's C form against NumPy's, from tiny numbers to those that are not finite."""

import numpy as np
import pytest

from emlpc.diagnostics import Fault
from emlpc.ir import build, functions
from emlpc.ir.sizes import BATCH
from emlpc.native.function import Function
from tests.native.checks import needs_a_compiler
from tests.native.tensor_programs import UNSAFE, add_flags, argument, called, compiled

pytestmark = needs_a_compiler

MEMBERS = [
    *((name, 0.0) for name in functions.FUNCTIONS if name not in ("deviation", "stop_gradient")),
    *(("power", exponent) for exponent in (-2.0, -1.5, -1.0, -0.5, 0.3, 0.5, 1.5, 2.0, 3.0, 7.0)),
    *(("guarded_power", exponent) for exponent in (-1.5, -0.5, 0.5)),
    *((bound, 0.25) for bound in ("at_least", "at_most")),
]
SIZES = np.concatenate([np.geomspace(1e-5, 1e5, 1001), np.linspace(0, 100, 1001), [1e-12, 1e12, np.inf]])


@pytest.mark.parametrize(("dtype", "flags"), [(np.float32, ()), (np.float64, ()), (np.float32, UNSAFE)])
def test_each_function_is_right_to_rounding_and_not_finite_where_numpy_is(dtype, flags, monkeypatch):
    add_flags(monkeypatch, *flags)
    x = np.concatenate([SIZES, -SIZES, [np.nan]]).astype(dtype)
    results = {str(member): build.apply(member[0], argument("x", BATCH), member[1]) for member in MEMBERS}
    found = Function(results, {}, dtype)({"x": x}, {BATCH: len(x)})
    precision = np.finfo(dtype)
    wrong = {}
    for member in MEMBERS:
        with np.errstate(all="ignore"):
            wanted = functions.lookup(*member).value(np, x.astype(float)).astype(dtype)
            # A function that falls steeply, as erfc does, magnifies the rounding of its argument.
            nearby = functions.lookup(*member).value(np, x.astype(float) * (1 + 4 * float(precision.eps)))
            slack = np.nan_to_num(np.abs(nearby - wanted), posinf=0) + 1e3 * precision.tiny
            close = np.isclose(found[str(member)], wanted, 8 * precision.eps, slack, equal_nan=True)
        if not close.all():
            wrong[member] = x[~close][:3], found[str(member)][~close][:3], wanted[~close][:3]
    assert not wrong


@pytest.mark.parametrize("flag", ["-ffast-math", "-ffinite-math-only"])
def test_flags_that_do_away_with_nan_are_refused(flag, monkeypatch):
    add_flags(monkeypatch, flag)
    with pytest.raises(Fault, match="compile this file without"):
        compiled({"y": build.apply("sigmoid", argument("x", BATCH))}, {}, np.float32)


def test_select_ignores_the_other_entry_and_a_stored_product_cancels_exactly():
    a, b = (build.Formula(argument(name, BATCH)) for name in "ab")
    product = (a * b).stored()
    results = {
        "selected": (a < b).where(a.apply("sqrt"), b).tensor,
        "less the largest": (product - build.Formula(build.reduce(product.tensor, [0], "max"))).tensor,
    }
    x, y = np.random.default_rng(0).uniform(-1e10, 1e10, (2, 50)).astype(np.float32)
    found = called(compiled(results, {}, np.float32), {"a": x, "b": y}, {BATCH: 50})
    with np.errstate(invalid="ignore"):
        np.testing.assert_array_equal(found["selected"], np.where(x < y, np.sqrt(x), y))
    np.testing.assert_array_equal(found["less the largest"], x * y - (x * y).max())
