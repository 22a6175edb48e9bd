"""The pointwise functions. One row holds all that any stage knows about a function.

To add one, add a row to `FUNCTIONS`. The type checker, the oracle, pruning, `grad`, checkpoints,
the editors and every backend read it from there.
"""

from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from math import nan, pi
from types import ModuleType
from typing import Any

import numpy as np

_PLAIN = 2.0**24  # lengths within this factor of 1 have squares and derivatives that float32 holds
_LEAST = 2.3e-308  # about the least normal float64. In float32 it is 0.

# A tensor on which `+`, `-`, `*`, `** number` and `.apply("name")` build the tensor program.
Formula = Any
# An ONNX graph, on which `.node("Op", ...)`, `.floats(number)` and `.apply("name", x)` give values' names.
OnnxGraph = Any


@dataclass(frozen=True, kw_only=True)
class Function:
    """A function f of one number.

    value        f(x), given NumPy or `jax.numpy` as `xp`. The oracle differentiates it by a complex step,
                 so a branch must look at `x.real` alone.
    derivative   f'(x), from x and y = f(x). It is None where the derivative is 0.
    jax, torch   Python source, with `{}` for the argument, or `{0}` if it is needed twice.
    c            C source for a vector `{0}`, with the macros of `backends/c/vectors.h` and `functions.h`.
                 `EACH(name, {0})` calls any function of libm on each lane.
    onnx         The name of an ONNX operator, or a function that adds several to a graph.
    onnx_quick   The same, if there is a quicker way that loses values below 1e-7. Hidden layers use it.
    odd          f(-x) = -f(x), so f also commutes with signed permutations.
    keeps_zero   f(0) = 0, so a block that is always zero stays so.
    singular     f or a derivative can be infinite or NaN at an ordinary argument.
    regular_at   An argument at which it is not. Padding is given that.
    jumps        f is not continuous, so a rounding of its argument can change it by much.
    degree       p, if f(s·x) = sᵖ·f(x) for all s > 0, so that f assumes no unit.
    mean_square  E[f(z)²] for a standard normal z, by which the next weights are scaled at the start.
    public       Whether programs can call it.
    """

    value: Callable[[ModuleType, Any], Any]
    derivative: Callable[[Formula, Formula], Formula | float] | None
    jax: str
    torch: str
    c: str
    onnx: str | Callable[[OnnxGraph, str], str]
    onnx_quick: str | Callable[[OnnxGraph, str], str] | None = None
    odd: bool = False
    keeps_zero: bool = False
    singular: bool = False
    regular_at: float = 1.0
    jumps: bool = False
    degree: float | None = None
    mean_square: float = 1.0
    public: bool = True


def _decay(xp: ModuleType, x: Any) -> Any:
    """exp(-|x|), which cannot overflow."""
    return xp.exp(xp.where(x.real > 0, -x, x))


def _sigmoid(xp: ModuleType, x: Any) -> Any:
    return xp.where(x.real > 0, 1, _decay(xp, x)) / (1 + _decay(xp, x))


# gelu, in its tanh form, is x·σ(u) with u = x·(a + b·x²).
_GELU_A = 2 * (2 / pi) ** 0.5
_GELU_B = 0.044715 * _GELU_A


def _gelu_gate(x: Formula) -> Formula:
    return (x * (_GELU_A + _GELU_B * (x * x))).apply("sigmoid")


def _gelu_argument_onnx(g: OnnxGraph, x: str) -> str:
    factor = g.node("Add", g.node("Mul", g.node("Mul", x, x), g.floats(_GELU_B)), g.floats(_GELU_A))
    return g.node("Mul", x, factor)


def _sigmoid_onnx(g: OnnxGraph, x: str) -> str:
    """1 / (1 + exp(-x)). onnxruntime's `Sigmoid` is 0.6% off at -12, and wholly wrong from -17 down."""
    return g.node("Reciprocal", g.node("Add", g.node("Exp", g.node("Neg", x)), g.floats(1)))


def _elu_onnx(g: OnnxGraph, x: str) -> str:
    """exp(m) - 1 cancels for a small m = min(x, 0), and ONNX has no expm1. It is tanh(m/2)·(exp(m) + 1)."""
    m = g.node("Min", x, g.floats(0))
    half_tanh = g.node("Tanh", g.node("Mul", m, g.floats(0.5)))
    below_zero = g.node("Mul", half_tanh, g.node("Add", g.node("Exp", m), g.floats(1)))
    return g.node("Add", g.node("Relu", x), below_zero)


def _special(xp: ModuleType) -> ModuleType:
    """The special functions that take `xp`'s arrays."""
    return import_module("scipy.special" if xp is np else "jax.scipy.special")


def _stopped(xp: ModuleType, x: Any) -> Any:
    """A complex step carries its derivative in the imaginary part."""
    return x.real if xp is np else import_module("jax.lax").stop_gradient(x)


def _erf_derivative(x: Formula) -> Formula:
    return 2 / pi**0.5 * (-(x * x)).apply("exp")


def _log1p_onnx(g: OnnxGraph, x: str) -> str:
    """ONNX has no log1p. With u = 1 + x as rounded, log(u) · x / (u - 1) makes up for the rounding."""
    u = g.node("Add", x, g.floats(1))
    kept = g.node("Sub", u, g.floats(1))
    corrected = g.node("Mul", g.node("Log", u), g.node("Div", x, kept))
    return g.node("Where", g.node("Equal", kept, g.floats(0)), x, corrected)


def _erfc_onnx(g: OnnxGraph, x: str) -> str:
    """ONNX has no erfc, and 1 - erf(x) is 0 from x = 4 on.

    With t = 2 / (2 + |x|), the ratio erfc(|x|) / (t · exp(-x²)) is smooth in t, and a polynomial of degree 12
    holds it to float32's precision.
    """
    ratio = np.polynomial.Chebyshev.interpolate(lambda t: _special(np).erfcx(2 / t - 2) / t, 12, [0, 1])
    t = g.node("Div", g.floats(2), g.node("Add", g.node("Abs", x), g.floats(2)))
    centred = g.node("Sub", g.node("Add", t, t), g.floats(1))
    highest, *others = np.polynomial.chebyshev.cheb2poly(ratio.coef)[::-1]
    value = g.floats(highest)
    for coefficient in others:
        value = g.node("Add", g.node("Mul", value, centred), g.floats(coefficient))
    tail = g.node("Mul", g.node("Mul", value, t), g.node("Exp", g.node("Neg", g.node("Mul", x, x))))
    return g.node("Where", g.node("Less", x, g.floats(0)), g.node("Sub", g.floats(2), tail), tail)


def _length_scale_onnx(g: OnnxGraph, x: str) -> str:
    small = g.node("Min", g.node("Mul", x, g.floats(_PLAIN)), g.floats(1))
    large = g.node("Max", g.node("Div", x, g.floats(_PLAIN)), g.floats(1))
    return g.node("Where", g.node("LessOrEqual", x, g.floats(0)), g.floats(1), g.node("Mul", small, large))


FUNCTIONS = {
    "silu": Function(
        value=lambda xp, x: x * _sigmoid(xp, x),
        derivative=lambda x, y: x.apply("sigmoid") + y * (1 - x.apply("sigmoid")),
        jax="jax.nn.silu({})",
        torch="F.silu({})",
        c="{0} * sigmoid({0})",
        onnx=lambda g, x: g.node("Mul", x, g.apply("sigmoid", x)),
        onnx_quick=lambda g, x: g.node("Mul", x, g.node("Sigmoid", x)),
        keeps_zero=True,
        mean_square=0.356,
    ),
    "relu": Function(
        value=lambda xp, x: xp.where(x.real <= 0, 0, x),
        derivative=lambda x, y: y.apply("step"),  # so x need not be kept
        jax="rt.relu({})",
        torch="torch.relu({})",
        c="WHERE({0} <= 0, NUMBER(0), {0})",
        onnx="Relu",
        degree=1.0,
        keeps_zero=True,
        mean_square=0.5,
    ),
    "elu": Function(
        value=lambda xp, x: xp.where(x.real > 0, x, xp.expm1(xp.where(x.real > 0, 0, x))),
        derivative=lambda x, y: (-(-x).apply("relu")).apply("exp"),
        jax="jax.nn.elu({})",
        torch="F.elu({})",
        c="WHERE({0} > 0, {0}, exp_minus_1({0}))",
        onnx=_elu_onnx,
        onnx_quick="Elu",
        keeps_zero=True,
        mean_square=0.645,
    ),
    "gelu": Function(
        value=lambda xp, x: x * _sigmoid(xp, x * (_GELU_A + _GELU_B * x * x)),
        derivative=lambda x, y: _gelu_gate(x) + y * (1 - _gelu_gate(x)) * (_GELU_A + 3 * _GELU_B * (x * x)),
        jax="jax.nn.gelu({})",
        torch='F.gelu({}, approximate="tanh")',
        c=f"{{0}} * sigmoid({{0}} * (NUMBER({_GELU_A}) + NUMBER({_GELU_B}) * {{0}} * {{0}}))",
        onnx=lambda g, x: g.node("Mul", x, g.apply("sigmoid", _gelu_argument_onnx(g, x))),
        onnx_quick=lambda g, x: g.node("Mul", x, g.node("Sigmoid", _gelu_argument_onnx(g, x))),
        keeps_zero=True,
        mean_square=0.425,
    ),
    "tanh": Function(
        value=lambda xp, x: xp.tanh(x),
        derivative=lambda x, y: 1 - y * y,
        jax="jnp.tanh({})",
        torch="torch.tanh({})",
        c="hyperbolic_tangent({0})",
        onnx="Tanh",
        odd=True,
        keeps_zero=True,
        mean_square=0.394,
    ),
    "sigmoid": Function(
        value=_sigmoid,
        derivative=lambda x, y: y * (1 - y),
        jax="jax.nn.sigmoid({})",
        torch="torch.sigmoid({})",
        c="sigmoid({0})",
        onnx=_sigmoid_onnx,
        onnx_quick="Sigmoid",
        mean_square=0.293,
    ),
    "softplus": Function(
        value=lambda xp, x: xp.where(x.real > 0, x, 0) + xp.log1p(_decay(xp, x)),
        derivative=lambda x, y: x.apply("sigmoid"),
        jax="rt.softplus({})",
        torch="F.softplus({}, threshold=40)",  # linear from there on; the default, 20, is off by 2e-9
        c="WHERE({0} > 0, {0}, NUMBER(0)) + log_1_plus(exponential(-absolute({0})), live)",
        onnx="Softplus",
        mean_square=0.921,
    ),
    "exp": Function(
        value=lambda xp, x: xp.exp(x),
        derivative=lambda x, y: y,
        jax="jnp.exp({})",
        torch="torch.exp({})",
        c="exponential({0})",
        onnx="Exp",
        singular=True,
    ),
    "log": Function(
        value=lambda xp, x: xp.log(x),
        derivative=lambda x, y: x**-1.0,
        jax="jnp.log({})",
        torch="torch.log({})",
        c="logarithm({0}, live)",
        onnx="Log",
        singular=True,
    ),
    "log1p": Function(
        value=lambda xp, x: xp.log1p(x),
        derivative=lambda x, y: (1 + x) ** -1.0,
        jax="jnp.log1p({})",
        torch="torch.log1p({})",
        c="log_1_plus({0}, live)",
        onnx=_log1p_onnx,
        keeps_zero=True,
        singular=True,
    ),
    "asinh": Function(
        value=lambda xp, x: xp.arcsinh(x),
        derivative=lambda x, y: (1 + x * x) ** -0.5,
        jax="jnp.arcsinh({})",
        torch="torch.asinh({})",
        c="area_sine({0}, live)",
        onnx="Asinh",
        odd=True,
        keeps_zero=True,
        mean_square=0.633,
    ),
    "erf": Function(
        value=lambda xp, x: _special(xp).erf(x),
        derivative=lambda x, y: _erf_derivative(x),
        jax="jax.lax.erf({})",
        torch="torch.erf({})",
        c="EACH(erf, {0})",
        onnx="Erf",
        odd=True,
        keeps_zero=True,
        mean_square=0.465,
    ),
    "erfc": Function(
        value=lambda xp, x: _special(xp).erfc(x),
        derivative=lambda x, y: -_erf_derivative(x),
        jax="jax.lax.erfc({})",
        torch="torch.erfc({})",
        c="EACH(erfc, {0})",
        onnx=_erfc_onnx,
        onnx_quick=lambda g, x: g.node("Sub", g.floats(1), g.node("Erf", x)),
        mean_square=1.465,
    ),
    "sqrt": Function(
        value=lambda xp, x: xp.sqrt(x),
        derivative=lambda x, y: 0.5 * y**-1.0,
        jax="jnp.sqrt({})",
        torch="torch.sqrt({})",
        c="square_root({0})",
        onnx="Sqrt",
        degree=0.5,
        keeps_zero=True,
        singular=True,
    ),
    "sin": Function(
        value=lambda xp, x: xp.sin(x),
        derivative=lambda x, y: x.apply("cos"),
        jax="jnp.sin({})",
        torch="torch.sin({})",
        c="sine({0}, 0, live)",
        onnx="Sin",
        odd=True,
        keeps_zero=True,
        mean_square=0.432,
    ),
    "cos": Function(
        value=lambda xp, x: xp.cos(x),
        derivative=lambda x, y: -x.apply("sin"),
        jax="jnp.cos({})",
        torch="torch.cos({})",
        c="sine({0}, 1, live)",
        onnx="Cos",
        mean_square=0.568,
    ),
    "asin": Function(
        value=lambda xp, x: xp.arcsin(x),
        derivative=lambda x, y: ((1 - x) * (1 + x)) ** -0.5,
        jax="jnp.arcsin({})",
        torch="torch.asin({})",
        c="EACH(asin, {0})",
        onnx="Asin",
        regular_at=0.0,
        odd=True,
        keeps_zero=True,
        singular=True,
    ),
    "acos": Function(
        value=lambda xp, x: xp.arccos(x),
        derivative=lambda x, y: -(((1 - x) * (1 + x)) ** -0.5),
        jax="jnp.arccos({})",
        torch="torch.acos({})",
        c="EACH(acos, {0})",
        onnx="Acos",
        regular_at=0.0,
        singular=True,
    ),
    "atan": Function(
        value=lambda xp, x: xp.arctan(x),
        derivative=lambda x, y: (1 + x * x) ** -1.0,
        jax="jnp.arctan({})",
        torch="torch.atan({})",
        c="EACH(atan, {0})",
        onnx="Atan",
        odd=True,
        keeps_zero=True,
        mean_square=0.45,
    ),
    "abs": Function(
        value=lambda xp, x: x * xp.sign(x.real),
        derivative=lambda x, y: x.apply("sign"),
        jax="jnp.abs({})",
        torch="torch.abs({})",
        c="absolute({0})",
        onnx="Abs",
        degree=1.0,
        keeps_zero=True,
    ),
    "sign": Function(
        value=lambda xp, x: xp.sign(x.real),
        derivative=None,
        jax="jnp.sign({})",
        torch="torch.sign({})",
        c="sign({0})",
        onnx="Sign",
        odd=True,
        keeps_zero=True,
        jumps=True,
    ),
    "stop_gradient": Function(
        value=_stopped,
        derivative=None,
        jax="jax.lax.stop_gradient({})",
        torch="torch.detach({})",
        c="{0}",
        onnx="Identity",
        degree=1.0,
        odd=True,
        keeps_zero=True,
        public=False,
    ),
    "stored": Function(  # the identity, as a barrier to fusion and recomputation: see `build.stored`
        value=lambda xp, x: x,
        derivative=lambda x, y: 1.0,
        jax="stored({})",
        torch="rt.stored({})",
        c="stored({0})",
        onnx="Identity",
        degree=1.0,
        odd=True,
        keeps_zero=True,
        public=False,
    ),
    "step": Function(
        value=lambda xp, x: xp.sign(xp.maximum(x.real, 0)),
        derivative=None,
        jax="jnp.sign(rt.relu({}))",
        torch="torch.sign(torch.relu({}))",
        c="WHERE({0} <= 0, NUMBER(0), sign({0}))",
        onnx=lambda g, x: g.node("Sign", g.node("Relu", x)),
        degree=0.0,
        keeps_zero=True,
        jumps=True,
        public=False,
    ),
    # What a vector of this size is divided by before it is squared: 1, unless it is very small or large.
    "length_scale": Function(
        value=lambda xp, x: xp.where(
            x.real <= _LEAST, 1, xp.minimum(x.real * _PLAIN, 1) * xp.maximum(x.real / _PLAIN, 1)
        ),
        derivative=None,
        jax=f"rt.length_scale({{}}, {_PLAIN!r}, {_LEAST!r})",
        torch=f"rt.length_scale({{}}, {_PLAIN!r}, {_LEAST!r})",
        c=(
            f"WHERE({{0}} <= NUMBER({_LEAST!r}), NUMBER(1), WHERE({{0}} < NUMBER({1 / _PLAIN!r}), "
            f"{{0}} * NUMBER({_PLAIN!r}), larger({{0}} * NUMBER({1 / _PLAIN!r}), NUMBER(1))))"
        ),
        onnx=_length_scale_onnx,
        public=False,
    ),
    # The next three serve `lower/tables.py`. "deviation" is 0 with a derivative of 1, as x - x₀ is at x₀.
    "deviation": Function(
        value=lambda xp, x: x - _stopped(xp, x),
        derivative=lambda x, y: y.apply("step") + 1,
        jax="({0} - jax.lax.stop_gradient({0}))",
        torch="({0} - torch.detach({0}))",
        c="NUMBER(0)",
        onnx=lambda g, x: g.node("Sub", x, x),
        public=False,
    ),
    "floor": Function(
        value=lambda xp, x: xp.floor(x.real),
        derivative=None,
        jax="jnp.floor({})",
        torch="torch.floor({})",
        c="rounded_down({0})",
        onnx="Floor",
        keeps_zero=True,
        public=False,
    ),
    "guard": Function(
        value=lambda xp, x: xp.where(x.real <= 1, 0, xp.nan),
        derivative=None,
        jax="jnp.where({} <= 1, 0, jnp.nan)",
        torch="torch.where({} <= 1, 0, torch.nan)",
        c="WHERE({0} <= 1, NUMBER(0), NUMBER(NAN))",
        onnx=lambda g, x: g.node("Where", g.node("LessOrEqual", x, g.floats(1)), g.floats(0), g.floats(nan)),
        keeps_zero=True,
        singular=True,
        public=False,
    ),
}


def _power_in_c(exponent: float) -> str:
    """Small whole and half powers are products, as x⁻¹·⁵ = 1 / (x · √x) is."""
    if 2 * exponent not in range(-16, 17):
        return f"each_power({{0}}, (real){exponent!r}, live)"
    whole, half = divmod(int(2 * abs(exponent)), 2)
    x = "base_of_root({0})" if half and exponent != 0.5 else "{0}"
    product = " * ".join([x] * whole + [f"square_root({x})"] * half) or "NUMBER(1)"
    return f"1 / ({product})" if exponent < 0 else product


def _power(exponent: float) -> Function:
    whole = float(exponent).is_integer()

    def onnx(g: OnnxGraph, x: str) -> str:
        """`Pow` is quick only for squares and cubes."""
        left = exponent
        if left in (0.5, 1.5, -0.5, -1.5):
            x, left = g.node("Sqrt", x), 2 * left
        if left in (-1, -2, -3):
            x, left = g.node("Reciprocal", x), -left
        return x if left == 1 else g.node("Pow", x, g.floats(left))

    return Function(
        value=lambda xp, x: x ** (int(exponent) if whole else exponent),
        derivative=(lambda x, y: exponent * x ** (exponent - 1)) if exponent else None,
        jax=f"rt.power({{}}, {exponent!r})",
        torch=f"torch.pow({{}}, {exponent!r})",
        c=_power_in_c(exponent),
        onnx=onnx,
        degree=exponent,
        keeps_zero=exponent > 0,
        singular=exponent < 0 or not whole,
        public=False,
    )


def _guarded_power(exponent: float) -> Function:
    """The power, but 0 with all its derivatives from 0 down. So `norm` has derivatives at the vector 0."""

    def value(xp: ModuleType, x: Any) -> Any:
        small = x.real <= 0
        return xp.where(small, 0, xp.where(small, 1, x) ** exponent)

    def onnx(g: OnnxGraph, x: str) -> str:
        small = g.node("LessOrEqual", x, g.floats(0))
        return g.node("Where", small, g.floats(0), g.apply("power", x, exponent))

    return Function(
        value=value,
        derivative=(lambda x, y: exponent * x.apply("guarded_power", exponent - 1)) if exponent else None,
        jax=f"rt.guarded_power({{}}, {exponent!r})",
        torch=f"rt.guarded_power({{}}, {exponent!r})",
        c=f"WHERE({{0}} <= NUMBER(0), NUMBER(0), {_power_in_c(exponent)})",
        onnx=onnx,
        degree=exponent,
        keeps_zero=True,
        public=False,
    )


def _at_least(bound: float) -> Function:
    """max(x, bound). Its derivative at the bound is 1, so that a weight which starts there can leave it."""
    return Function(
        value=lambda xp, x: xp.where(x.real < bound, bound, x),
        derivative=lambda x, y: (x < bound).where(0, 1),
        jax=f"jnp.where({{0}} < {bound!r}, {bound!r}, {{0}})",
        torch=f"torch.clamp({{}}, min={bound!r})",
        c=f"WHERE({{0}} < NUMBER({bound!r}), NUMBER({bound!r}), {{0}})",
        onnx=lambda g, x: g.node("Max", x, g.floats(bound)),
        keeps_zero=bound <= 0,
        public=False,
    )


def _at_most(bound: float) -> Function:
    """min(x, bound), likewise."""
    return Function(
        value=lambda xp, x: xp.where(x.real > bound, bound, x),
        derivative=lambda x, y: (x > bound).where(0, 1),
        jax=f"jnp.where({{0}} > {bound!r}, {bound!r}, {{0}})",
        torch=f"torch.clamp({{}}, max={bound!r})",
        c=f"WHERE({{0}} > NUMBER({bound!r}), NUMBER({bound!r}), {{0}})",
        onnx=lambda g, x: g.node("Min", x, g.floats(bound)),
        keeps_zero=bound >= 0,
        public=False,
    )


# Families of functions, with a member for each number. The ops call it `exponent`, even where it is a bound.
FAMILIES = {"power": _power, "guarded_power": _guarded_power, "at_least": _at_least, "at_most": _at_most}


def lookup(name: str, exponent: float = 0.0) -> Function:
    return FAMILIES[name](exponent) if name in FAMILIES else FUNCTIONS[name]
