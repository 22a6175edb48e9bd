"""The JAX target: a package that imports only jax and numpy."""

from collections.abc import Mapping, Sequence
from itertools import accumulate
from typing import assert_never

from emlpc.algebra.matrices import Array
from emlpc.backends.interface import interface_of
from emlpc.backends.listing import DialectOp, axes_text, kept_shape, listing, size_text
from emlpc.backends.package import python_package
from emlpc.ir import functions
from emlpc.ir import tensors as t
from emlpc.ir.program import Program
from emlpc.ir.sets import Edges
from emlpc.ir.sizes import Symbol, symbols
from emlpc.ir.tensors import Tensor
from emlpc.lower.costs import Costs

COSTS = Costs(pads=True, tiled_from=64)

_BATCH = '''

from emlpc.samples.batches import batch_type, joined

_Batch = batch_type(_INTERFACE)


def batch(samples):
    """A list of dicts or of `ase.Atoms`, with its edges found, joined and padded for `apply`.

    Its `split(outputs)` gives a dict for each sample, without the padding.
    """
    return _Batch(joined(_INTERFACE, samples))
'''

_TRAINED = '''

def trained(dtype=jnp.float32):
    """The weights of the checkpoint from which this package was built."""
    arrays = rt.load("weights.npz")
    return {name: jnp.asarray(arrays[str(k)], rt.checked(dtype)) for k, name in enumerate(WEIGHTS)}
'''


def emit(program: Program, trained: Mapping[str, Array] | None = None) -> dict[str, bytes]:
    """The package's files."""
    code, ending = listing(program, _Jax()), "" if trained is None else _TRAINED
    batch = _BATCH if interface_of(program.graph).sets else ""
    tiled = f", {found!r}" if (found := tiled_sets(program)) else ""
    return python_package(
        "jax", program.graph, code, trained, trained=ending, batch=batch, with_sets=bool(batch), tiled=tiled
    )


def tiled_sets(program: Program) -> list[tuple[str, str, str]]:
    """Each set of edges that the program holds in tiles, with the sets at its ends."""
    sizes = {size for statement in program.statements for size in statement.tensor.shape}
    return [
        (name, edges.source, edges.target)
        for name, edges in program.graph.sets.items()
        if isinstance(edges, Edges) and Symbol(f"{name}.tile") in sizes
    ]


def _is_one_product_a_tile(einsum: Tensor) -> bool:
    """A tile's slots are rows enough for XLA's matrix kernel, which also compiles faster than a long sum."""
    places = [symbols(x.shape) for x in (einsum, *einsum.inputs)]
    return sorted(map(len, places)) == [1, 2, 2]


class _Jax:
    def split(self, x: str, sizes: Sequence[int], axis: int) -> str:
        return f"jnp.split({x}, {list(accumulate(sizes))[:-1]}, {axis})"

    def stored(self, x: str) -> str:
        return f"stored({x})"

    def call(self, op: DialectOp, tensor: Tensor, args: Sequence[str]) -> str:
        x, listed = args[0], ", ".join(args)
        match op:
            case t.Transpose(axes):
                return f"{x}.T" if len(axes) == 2 else f"{x}.transpose{axes}"
            case t.Broadcast():
                return f"rt.broadcast({x}, {kept_shape(tensor.shape)})"
            case t.Reduce(how, axes):
                return f"{x}.{how}({axes_text(axes)})"
            case t.Pad(axis, before, after):
                return f"rt.pad({x}, {axis}, {before}, {after})"
            case t.Concat(axis):
                return f"jnp.concatenate([{listed}], {axis})"
            case t.Gather(axis) if tensor.inputs[1].value is not None:
                return f'jnp.take({listed}, {axis}, mode="clip")'
            case t.Gather(axis):
                return f"rt.gather({listed}, {axis})"
            case t.Segment(how, axis):
                return f"rt.segment_{how}({listed}, {axis}, {size_text(tensor.shape[axis])})"
            case t.Einsum(spec) if _is_one_product_a_tile(tensor):
                return f'jnp.einsum("{spec}", {listed})'
            case t.Einsum(spec):
                return f'einsum("{spec}", {listed})'
            case t.Convolve(spectral):
                return f"rt.{'convolve_spectral' if spectral else 'convolve'}({listed})"
            case t.Correlate(window, margins):
                return f"rt.correlate({listed}, {window.stride}, {window.dilation}, {margins})"
            case t.Map(function, exponent):
                return functions.lookup(function, exponent).jax.format(x)
        assert_never(op)
