"""Hints for unknown names: a habit from another library, or else the nearest name in sight."""

import re
from collections.abc import Iterable
from difflib import get_close_matches

_SPELT = {
    "`true`": ("True",),
    "`false`": ("False",),
    "`V`": ("Vector", "Vec", "vector", "Base"),
    "`Scalar`": ("ScalarRep",),
    "`Det`": ("Pseudoscalar", "PseudoScalar"),
    "`Det*V`": ("Pseudovector", "PseudoVector", "AxialVector"),
    "`T(p, q)`": ("Tensor",),
    "`A.T`": ("dual", "Dual", "transpose"),
    "`O(1, 3)`": ("O13",),
    "`SO(1, 3)`": ("SO13",),
    "`SOplus(1, 3)`": ("SO13p",),
    "`SOplus(1, 1)`": ("SO11p",),
    "`O(1, 1)`": ("O11",),
    "`Z(m) * Z(n)`, or `p4(n)` with quarter turns": ("ZksZnxZn", "ZnxZn"),
    "`G * H`": ("DirectProduct",),
    "`tensors(width)`": ("uniform_rep",),
    "`repeat 3 { emlp(tensors(width)) }`": ("EMLP",),
    "`emlp(R)`": ("EMLPBlock",),
    "`x |> f |> g`": ("Sequential",),
    "`gate(R)`": ("GatedNonlinearity", "Gate"),
    "`silu`": ("swish", "Swish"),
    "`product(x, y, R)`": ("tensor_product", "TensorProduct", "FullyConnectedTensorProduct"),
    "`linear(R, support=3)` on a group with a `grid`": ("conv", "Conv", "conv1d", "conv2d", "Conv2d"),
    "`linear(R)`": ("Dense", "dense"),
    "a sum of reps, such as `16*Scalar + 8*V + 4*Harmonic(2)`": ("Irreps", "Irrep"),
    "`Harmonic(l)` for the rep, and `product` to compute it": ("spherical_harmonics",),
    "`concat`": ("cat", "concatenate", "stack", "hstack"),
    "`inner(x, y)`": ("dot",),
    "`product(x, y, Det*V)`": ("cross",),
    "`eye(n)`": ("identity", "I"),
    "`blockdiag`": ("block_diag",),
    "the matrix as nested lists": ("array", "matrix"),
    "the function's name alone, as in `eye(3)`": ("np", "jnp", "numpy", "math", "nn", "jax", "torch"),
    "`1j` for the imaginary unit": ("i", "j"),
    "`a // b` for a rounded quotient": ("floor", "int", "round"),
    "`-(-a // b)`": ("ceil",),
    "`sin(t) / cos(t)`": ("tan",),
    "`atan2(y, x)`": ("atan", "arctan", "arctan2"),
    "`range`": ("arange",),
    "`for k in range(len(a))`, and then `a[k]`": ("zip", "enumerate"),
    "nothing: leave the argument out": ("None", "null"),
    "the logits as an output, and train with `--loss NAME=cross_entropy`": ("softmax", "log_softmax"),
    "`layernorm`": ("batchnorm", "batch_norm", "BatchNorm", "layer_norm"),
    "`relu(x) - 0.01*relu(-x)`": ("leaky_relu", "LeakyReLU"),
    "`repeat 3 { mlp(width) }`": ("MLP",),
    "`x |> residual { f }`": ("residual",),
    "`x |> repeat 3 { f }`": ("repeat",),
}
_HABITS = {habit: spelling for spelling, habits in _SPELT.items() for habit in habits}
_REMARKS = {
    **dict.fromkeys(("V", "Scalar"), ": a rep takes its group from the model"),
    **dict.fromkeys(("sum", "mean"), ", as in `x |> mean(V[0])`: it pools a model's value over sites"),
    **dict.fromkeys(("perm", "cycles", "diag"), ", with the numbers in square brackets"),
}


def suggest(name: str, known: Iterable[str]) -> str:
    known = list(dict.fromkeys(known))
    if name in _HABITS:
        return f"write {_HABITS[name]}"
    if (numbered := re.fullmatch(r"([A-Z][A-Za-z]*)_?([0-9]{1,6})", name)) and numbered[1] in known:
        return f"write `V[{numbered[2]}]`" if numbered[1] == "V" else f"write `{numbered[1]}({numbered[2]})`"
    if re.fullmatch(r"[CD][2346][vhd]|Oh|T[dh]", name):
        return f'write `PointGroup("{name}")`'
    return nearest(name, known)


def how_to_call(name: str, usages: Iterable[str], is_layer: bool) -> str:
    written = " or ".join(f"`{usage}`" for usage in dict.fromkeys(usages))
    return f"write {written}" + _REMARKS.get(name, "; `|>` gives the first argument" * is_layer)


def nearest(name: str, known: Iterable[str]) -> str:
    """A hint that names the most alike of `known`, or nothing. Earlier names win ties in case."""
    by_lower: dict[str, str] = {}
    for other in known:
        if abs(len(other) - len(name)) <= 3 + len(name) // 3 and len(by_lower) < 2000:
            by_lower.setdefault(other.lower(), other)
    close = get_close_matches(name.lower(), by_lower, n=1, cutoff=0.7) if len(name) <= 80 else []
    return f"did you mean `{by_lower[close[0]]}`?" if close else ""
