"""Each pointwise function's C form against NumPy's, from tiny numbers to those that are not finite."""

import numpy as np
import pytest

from emlpc.ir import build, functions
from emlpc.ir import tensors as t
from emlpc.ir.sizes import BATCH
from emlpc.native.function import Function
from tests.native.checks import needs_a_compiler

pytestmark = needs_a_compiler

MEMBERS = [
    *((name, 0.0) for name in functions.FUNCTIONS if name not in ("deviation", "stop_gradient")),
    *(("power", exponent) for exponent in (-2.0, -1.5, -1.0, -0.5, 0.3, 0.5, 1.5, 2.0, 3.0, 7.0)),
    *(("guarded_power", exponent) for exponent in (-1.5, -0.5, 0.5)),
    *((bound, 0.25) for bound in ("at_least", "at_most")),
]
SIZES = np.concatenate([np.geomspace(1e-5, 1e5, 1001), np.linspace(0, 100, 1001), [1e-12, 1e12, np.inf]])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_each_function_is_right_to_rounding_and_not_finite_where_numpy_is(dtype):
    x = np.concatenate([SIZES, -SIZES, [np.nan]]).astype(dtype)
    argument = t.Tensor(t.Argument("x"), (), (BATCH,))
    results = {str(member): build.apply(member[0], argument, member[1]) for member in MEMBERS}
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
