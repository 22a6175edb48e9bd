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
    "`A.T`": ("dual", "Dual"),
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
    "`convolve(R, support=3)`, on a value per `lattice(rows, columns)`": (
        *("conv", "Conv", "conv1d", "conv2d", "conv3d", "Conv1d", "Conv2d", "Conv3d", "R2Conv", "R3Conv"),
    ),
    "`linear(R)`": ("Dense", "dense"),
    "a sum of reps, such as `16*Scalar + 8*V + 4*Harmonic(2)`": ("Irreps", "Irrep"),
    "`harmonics(x, l)`": ("spherical_harmonics", "SphericalHarmonics"),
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
    "`atan2(y, x)`": ("arctan", "arctan2"),
    "`range`": ("arange",),
    "`for k in range(len(a))`, and then `a[k]`": ("zip", "enumerate"),
    "nothing: leave the argument out": ("None", "null"),
    "the logits as an output of the type `OneOf(n)`, which trains by cross-entropy": ("log_softmax",),
    "`layernorm`": ("batchnorm", "batch_norm", "BatchNorm", "layer_norm"),
    "`relu(x) - 0.01*relu(-x)`": ("leaky_relu", "LeakyReLU"),
    "`repeat 3 { mlp(width) }`": ("MLP",),
    "`x |> residual { f }`": ("residual",),
    "`x |> repeat 3 { f }`": ("repeat",),
    "`clip(x, low, high)`": ("clamp",),
    "`stop_gradient(x)`": ("detach", "no_grad"),
    "`split(x, A, B)`": ("chunk", "unbind"),
    "`rmsnorm`": ("RMSNorm",),
    "`downsample(x, 2)`": ("avg_pool", "AvgPool2d", "max_pool", "MaxPool2d"),
    # e3nn, MACE, PyTorch Geometric and ASE
    "`couple(x, y, R)`, which has no weights": ("FullTensorProduct", "ElementwiseTensorProduct"),
    "`polynomial(x, degree, R)`": ("SymmetricContraction", "symmetric_contraction"),
    "`bessel(d, count, cutoff)`": ("soft_one_hot_linspace", "BesselBasis", "radial_basis"),
    "`envelope(d, cutoff)`": ("PolynomialCutoff", "poly_envelope", "soft_envelope"),
    "`sum(x, Bond)` into each edge's target, or `sum(x, Atom)` into each sample": (
        *("scatter", "scatter_sum", "scatter_add", "segment_sum", "index_add", "global_add_pool"),
    ),
    "`mean(x, Bond)` into each edge's target, or `mean(x, Atom)` into each sample": (
        *("scatter_mean", "segment_mean", "global_mean_pool"),
    ),
    "`max(x, Bond)` into each edge's target, or `max(x, Atom)` into each sample": (
        *("scatter_max", "segment_max", "global_max_pool"),
    ),
    "`softmax(x, Bond)`": ("scatter_softmax", "segment_softmax", "edge_softmax"),
    "`sum(source(x, Bond), Bond)`": ("propagate", "MessagePassing", "aggregate"),
    "`source(x, Bond)`": ("x_j", "src", "sender", "senders", "edge_src", "gather", "index_select"),
    "`target(x, Bond)`": ("x_i", "dst", "receiver", "receivers", "edge_dst"),
    "`set Link from Node to Node` for edges that the data lists": ("edge_index",),
    "`neighbours(position, cutoff, cell)`": (
        *("neighbors", "radius_graph", "neighbor_list", "neighbour_list", "NeighborList"),
    ),
    "`nearest(position, k)`": ("knn", "knn_graph"),
    "`offsets(Bond)`": ("edge_vec", "edge_vectors", "displacements"),
    "`norm(offsets(Bond))`": ("edge_length", "distances", "get_distances"),
    "`count(Bond)` for each target, or `count(Atom)` for each sample": ("degree", "num_nodes", "natoms"),
    '`input species: OneOf(["H", "C"]) per Atom`, and `linear(species, R)` to embed it': (
        *("one_hot", "onehot", "Embedding", "embedding", "atomic_numbers", "Categorical"),
    ),
    "`attention(q, k, v, S, heads=1)`": ("MultiheadAttention", "scaled_dot_product_attention"),
}
_HABITS = {habit: spelling for spelling, habits in _SPELT.items() for habit in habits}
_REMARKS = {
    **dict.fromkeys(("V", "Scalar"), ": a rep takes its group from the model"),
    **dict.fromkeys(("sum", "mean"), ", as in `mean(x, Atom)` or `mean(x, V[0])`: name a set or sites"),
    "OneOf": ', as in `OneOf(["H", "C"])` or `OneOf(10)`',
    "Point": ", as in `Point(V)`",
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
