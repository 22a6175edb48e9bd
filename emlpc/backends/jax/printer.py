"""The JAX target: a package that imports only jax and numpy."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import accumulate
from string import Template
from typing import assert_never

import numpy as np

from emlpc.algebra.matrices import Array
from emlpc.backends.interface import interface_of
from emlpc.backends.jax.stages import staged_listing
from emlpc.backends.listing import DialectOp, Listing, axes_text, kept_shape, listing, size_text
from emlpc.backends.package import archive, python_package, resource, title
from emlpc.ir import functions
from emlpc.ir import tensors as t
from emlpc.ir.program import Program
from emlpc.ir.sets import Edges
from emlpc.ir.sizes import Symbol, symbols
from emlpc.ir.tensors import Tensor
from emlpc.lower.contractions import XLA_GPU
from emlpc.lower.costs import Costs

COSTS = Costs(pads=True, tiled_from=64)

# An H100 does about 25 million multiply-adds in float32 in a microsecond. It takes nearly 2 µs for the
# smallest kernel, and moves a number to or from memory in the time of 30 multiply-adds.
GPU_COSTS = Costs(
    machine=XLA_GPU,
    batch=512,
    element=30,
    operation=4.5e7,
    pads=True,
    tiled_from=64,
    fold=False,
    gpu=True,
    pack=True,
)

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


def emit(
    program: Program, trained: Mapping[str, Array] | None = None, for_gpu: Program | None = None
) -> dict[str, bytes]:
    """The package's files. Without the model's program `for_gpu`, the first serves every device."""
    code, batch = _listing(program), _BATCH if interface_of(program.graph).sets else ""
    fields = _fields(program) | {
        "trained": "" if trained is None else _TRAINED,
        "batch": batch,
        "with_sets": str(bool(batch)),
        "gpu_form": "_gpu.form" if for_gpu else "None",
    }
    if for_gpu is None:
        return python_package("jax", program.graph, code, trained, None, **fields)
    gpu_code = _listing(for_gpu)
    gpu_fields = _fields(for_gpu) | {"title": title(program.graph), "functions": gpu_code.functions}
    gpu_source = Template(resource("jax/gpu_form.py.in")).substitute(gpu_fields)
    fields["modules"] = f"from . import _gpu\n{fields['modules']}"
    contents = python_package("jax", program.graph, code, trained, {"_gpu.py": gpu_source}, **fields)
    small = {k: x.astype(np.int32) if x.dtype.kind == "i" else x for k, x in gpu_code.constants.items()}
    return contents | {"gpu_constants.npz": archive(small)}


def _listing(program: Program) -> Listing:
    if not _has_stages(program):
        return listing(program, _JaxOnGpu() if program.for_gpu else _Jax())
    constants: dict[t.Data, str] = {}
    staged = staged_listing(program, _JaxOnGpu(), constants)
    at_once = listing(program, _JaxOnGpu(), constants)
    return replace(at_once, functions=f"{at_once.functions}\n\n\n{staged}")


def _has_stages(program: Program) -> bool:
    """A GPU has little memory, and a set of edges can have any size."""
    return program.for_gpu and any(isinstance(one, Edges) for one in program.graph.sets.values())


def _fields(program: Program) -> dict[str, str]:
    """What the templates of both forms need."""
    einsum = "fused_einsum" if program.for_gpu else "einsum"
    modules = ["from . import _runtime as rt", f"from emlpc.backends.jax.products import {einsum}, stored"]
    network = "_network"
    if program.for_gpu:
        modules.append("from emlpc.backends.jax.couplings import couple")
        modules.append("from emlpc.backends.jax.gathers import end_to_end, pick, place")
    if _has_stages(program):
        modules.append("from emlpc.backends.jax.chunks import by_size, in_chunks")
        network = "by_size(_network, _network_in_stages, _numbers)"
    tiled = f", {found!r}" if (found := tiled_sets(program)) else ""
    return {"modules": "\n".join(modules), "network": network, "tiled": tiled}


def tiled_sets(program: Program) -> list[tuple[str, str, str, bool]]:
    """Each set of edges that the program holds in tiles, the sets at its ends, and `for_gpu`."""
    sizes = {size for statement in program.statements for size in statement.tensor.shape}
    return [
        (name, edges.source, edges.target, program.for_gpu)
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


def _is_one_to_one(index: Tensor) -> bool:
    fixed = index.value
    return fixed is not None and fixed.ndim == 1 and bool(np.bincount(fixed, minlength=1).max() == 1)


class _JaxOnGpu(_Jax):
    def call(self, op: DialectOp, tensor: Tensor, args: Sequence[str]) -> str:
        match op:
            case t.Gather(axis) if tensor.inputs[1].value is not None and len(tensor.inputs[1].shape) == 1:
                return f"pick({', '.join(args)}, {axis})"
            case t.Segment("sum", axis) if _is_one_to_one(tensor.inputs[1]):
                return f"place({', '.join(args)}, {axis}, {tensor.shape[axis]})"
            case t.Einsum(spec):
                return f'fused_einsum("{spec}", {", ".join(args)})'
            case t.Concat() if len(tensor.shape) == 1:
                return f"end_to_end([{', '.join(args)}])"
        return super().call(op, tensor, args)
