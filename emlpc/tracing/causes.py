"""Why an operation gave a value that is not finite, and what to do about it."""

from typing import NamedTuple

import numpy as np

from emlpc.ir import tensors as t
from emlpc.ir.tensors import Tensor
from emlpc.tracing.values import Values

_PRODUCTS = ("bilinear", "product", "outer", "inner", "power", "polynomial", "couple", "matmul", "det")
_MANY_PRODUCTS = 3
_LARGE_INPUT, _LARGE_WEIGHT = 1e4, 1e3  # in the network's units, where both are near 1

_POSITIVE = "make the argument positive, as with `softplus`, `exp` or `norm`"
_AWAY_FROM_ZERO = "keep the argument away from 0, as in `d + 1e-3`"
_SELF_PAIRS = "`differences` is 0 where a site meets itself, which `set Pair = pairs(Atom)` leaves out"

_ANGLE = "takes a number outside [-1, 1]", "`clip` it first; the angle of two vectors is safer by `atan2`"

# The layers that have one cause, with the problem and the hint.
_IN_LAYERS = {
    "inv": (
        "takes a matrix that is singular, to rounding",
        "keep it away from that, as by adding a multiple of the identity; `expm` always has an inverse",
    ),
    "expm": (
        "takes a matrix whose norm is above 100, or whose exponential overflows",
        "scale the matrix down, or bound it as in `a / sqrt(1 + inner(a)/100)`",
    ),
    "orthonormalise": (
        "takes vectors that are dependent, to rounding, or one whose square is 0",
        "look for zero or parallel vectors in the data; a `linear` of too few vectors gives dependent ones",
    ),
    "acos": _ANGLE,
    "asin": _ANGLE,
}


class Cause(NamedTuple):
    """`problem` continues a sentence that starts with the layer's name."""

    layer: int
    problem: str
    hint: str
    label: str = ""


def cause_of(values: Values, tensor: Tensor) -> Cause:
    """The cause of a tensor that is not finite, although its inputs are."""
    layer = values.layers[tensor]
    match tensor.op:
        case t.Argument():
            hint = f"rescale the data{_or_float64(values)}"
            return Cause(layer, f"is an input that is not finite in {values.dtype}", hint)
        case t.Parameter(name):
            hint = f"train again, with a lower `--lr`{_or_float64(values)}"
            return Cause(layer, f"has the weight `{name}`, which is not finite in {values.dtype}", hint)
        case _ if (kind := values.graph.layers[layer].op) in _IN_LAYERS and not values.is_derivative(tensor):
            return Cause(layer, *_IN_LAYERS[kind])
        case t.Map("log1p"):
            return Cause(layer, "takes `log1p` of -1 or less", _POSITIVE)
        case t.Map("log" | "sqrt" | "power" | "exp") as op:
            if cause := _cause_in_function(values, tensor, op):
                return cause
    problem = "has a derivative that overflows" if values.is_derivative(tensor) else "overflows"
    return cause_of_growth(values, tensor, f"{problem} {values.dtype}")


def _cause_in_function(values: Values, tensor: Tensor, op: t.Map) -> Cause | None:
    layer, [source] = values.layers[tensor], tensor.inputs
    arguments = values.arrays[source][~np.isfinite(values.arrays[tensor])]
    argument = float(arguments.flat[0])
    label = f"its argument is {argument:.3g}"
    if op.function == "exp":
        if argument > _LARGE_INPUT and _count_products(values, tensor) >= _MANY_PRODUCTS:
            return None
        hint = "scale the argument down, or bound it as in `10*tanh(x/10)`; `softplus` is positive too"
        return Cause(layer, f"overflows {values.dtype} in `exp`", hint, label)
    if values.is_derivative(tensor) and abs(argument) < 1:
        return _cause_of_derivative(values, _differentiated(values, tensor))
    if argument < 0 and (op.function != "power" or op.exponent % 1):
        function = "the logarithm" if op.function == "log" else "a root"
        return Cause(layer, f"takes {function} of a negative number", _POSITIVE, label)
    if abs(argument) < 1:
        problem = "takes the logarithm of 0" if op.function == "log" else "divides by 0"
        return Cause(layer, problem, _zero_hint(values, tensor), label)
    return None


def _cause_of_derivative(values: Values, tensor: Tensor) -> Cause:
    """The cause, if a function is infinitely steep at its argument."""
    hint = _zero_hint(values, tensor)
    match tensor.op:
        case t.Map("sqrt") | t.Map("power", 0.5):
            hint += "; for a length use `norm`, whose derivative is 0 there"
    label = "it is infinitely steep at 0"
    return Cause(values.layers[tensor], "has a derivative that is not finite", hint, label)


def _differentiated(values: Values, derivative: Tensor) -> Tensor:
    """A function's derivative is computed from that function's argument or, as for `sqrt`, from its value."""
    for tensor in values.layers:
        is_singular = isinstance(tensor.op, t.Map) and tensor.op.function in ("log", "power")
        if is_singular and tensor.inputs == derivative.inputs and not values.is_derivative(tensor):
            return tensor
    source = derivative.inputs[0]  # itself a derivative, under a second derivative
    return _differentiated(values, source) if values.is_derivative(source) and source.inputs else source


def cause_of_growth(values: Values, tensor: Tensor, problem: str) -> Cause:
    """For a tensor that is too large, blame the data, the weights or the model's depth, in that order."""
    layer, sources = values.layers[tensor], values.needed([tensor])
    inputs = values.largest(source for source in sources if isinstance(source.op, t.Argument))
    weights = values.largest(source for source in sources if isinstance(source.op, t.Parameter))
    if inputs > _LARGE_INPUT:
        hint = f"look for an outlier or a wrong unit in the data, or rescale it{_or_float64(values)}"
        return Cause(layer, problem, hint, f"the inputs reach {inputs:.3g}")
    if weights > _LARGE_WEIGHT:
        return Cause(
            layer, problem, "train with a lower `--lr` or `--init`", f"the weights reach {weights:.3g}"
        )
    if (count := _count_products(values, tensor)) >= _MANY_PRODUCTS:
        hint = (
            "each product squares the largest values: put `layernorm` between the blocks "
            "(`rmsnorm` if the group keeps no lengths), or use fewer"
        )
        return Cause(layer, problem, hint, f"the values grow through {count} products")
    return Cause(layer, problem, f"scale the values down before this layer{_or_float64(values)}")


def _earlier_layers(values: Values, tensor: Tensor) -> list[str]:
    """The kinds of the layers that lead to a tensor, its own included."""
    layers = {values.layers[source] for source in values.needed([tensor])}
    return [values.graph.layers[layer].op for layer in layers]


def _count_products(values: Values, tensor: Tensor) -> int:
    return sum(kind in _PRODUCTS for kind in _earlier_layers(values, tensor))


def _zero_hint(values: Values, tensor: Tensor) -> str:
    if "differences" in _earlier_layers(values, tensor):
        return f"{_SELF_PAIRS}; or {_AWAY_FROM_ZERO}"
    return _AWAY_FROM_ZERO


def _or_float64(values: Values) -> str:
    return "" if values.dtype == "float64" else ", or train with `--dtype float64`"
