"""Printing a tensor program as JAX code, in the dialect for CPUs or in the one for GPUs."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import accumulate
from string import Template
from typing import assert_never

import numpy as np

from emlpc.backends.interface import interface_of
from emlpc.backends.jax.staged_listing import counting_listing, staged_listing
from emlpc.backends.listing import DialectOp, Listing, axes_text, kept_shape, listing, size_text
from emlpc.backends.package import archive, python_package, resource, self_contained, title
from emlpc.backends.target import Build
from emlpc.ir import functions
from emlpc.ir import tensors as t
from emlpc.ir.blocks import BlockGraph
from emlpc.ir.graphs import in_order
from emlpc.ir.program import Program, Statement
from emlpc.ir.sets import Edges
from emlpc.ir.sizes import Part, Symbol, symbols
from emlpc.ir.tensors import Tensor

_NO_MODEL = BlockGraph("", "", {}, {}, {}, (), {})

_BATCH = '''

from emlpc.samples.joining import batch_type, joined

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
    arrays = load("weights.npz")
    return {name: jnp.asarray(arrays[str(k)], rt.checked(dtype)) for k, name in enumerate(WEIGHTS)}
'''


def files(
    program: Program,
    build: Build | None = None,
    dialect: "CpuDialect | None" = None,
    gpu: Program | None = None,
    fused: Program | None = None,
) -> dict[str, bytes]:
    """Print a package. Without the model's other programs, for GPUs, the first serves every device."""
    build = build or Build(program.graph)
    code, fields = (dialect or CpuDialect()).form(program)
    batch = _BATCH if interface_of(program.graph).sets else ""
    fields |= {"trained": "" if build.trained is None else _TRAINED, "batch": batch}
    sources, arrays = {}, {}
    for name, other, spelling in ("fused", fused, FusedDialect()), ("gpu", gpu, GpuDialect()):
        fields[f"{name}_form"] = f"_{name}.form" if other else "None"
        if other:
            fields["modules"] = f"from . import _{name}\n{fields['modules']}"
            own, more = spelling.form(other)
            more |= {"title": title(program.graph), "functions": own.functions, "name": name}
            sources[f"_{name}.py"] = Template(resource("jax/gpu_form.py.in")).substitute(
                more, how=spelling.how
            )
            small = {k: x.astype(np.int32) if x.dtype.kind == "i" else x for k, x in own.constants.items()}
            arrays[f"{name}_constants.npz"] = archive(small)
    return python_package("jax", build, code, sources, **fields) | arrays


def function_files(results: Mapping[str, Tensor]) -> dict[str, bytes]:
    """Print a package whose `function` computes these tensors, which belong to no model."""
    tensors = in_order(results.values())
    code, fields = CpuDialect().form(Program(_NO_MODEL, tuple(Statement(y, 0) for y in tensors), results, {}))
    arguments = [(x, x.op.name) for x in tensors if isinstance(x.op, t.Argument)]
    places = {n.name: (name, x.shape.index(n)) for x, name in arguments for n in symbols(x.shape)}
    text = Template(resource("jax/function.py.in")).substitute(
        fields, functions=code.functions, places=places
    )
    sources = {"__init__.py": text, "_runtime.py": resource("jax/runtime.py")}
    return self_contained(sources) | {"constants.npz": archive(code.constants)}


def tiled_sets(program: Program) -> list[tuple[str, str, str]]:
    """Return each set of edges that the program holds in tiles, and the sets at its ends."""
    sizes = {size for statement in program.statements for size in statement.tensor.shape}
    return [
        (name, edges.source, edges.target)
        for name, edges in program.graph.sets.items()
        if isinstance(edges, Edges) and Part.TILE.of(name) in sizes
    ]


def _fields(program: Program, imports: Sequence[str], network: str, gpu: bool) -> dict[str, str]:
    modules = ["from . import _runtime as rt", *(f"from emlpc.backends.{line}" for line in imports)]
    tiled = [(*names, gpu) for names in tiled_sets(program)]
    more = f", {tiled!r}" if tiled else ""
    return {"modules": "\n".join(modules), "type": "rt.Form", "network": network, "more": more}


def _is_one_product_a_tile(einsum: Tensor) -> bool:
    """A tile's slots are rows enough for XLA's matrix kernel, which also compiles faster than a long sum."""
    places = [symbols(x.shape) for x in (einsum, *einsum.inputs)]
    return sorted(map(len, places)) == [1, 2, 2]


def _is_own_kernel(x: Tensor) -> bool:
    """Whether x is a stack of matrix products, as attention's scores are. A CPU writes those out anyway."""
    if not isinstance(x.op, t.Einsum):
        return False
    left, right, result = map(set, t.letters(x.op.spec))
    return bool(left & right & result and left - result)


class CpuDialect:
    module = "jnp"

    def form(self, program: Program) -> tuple[Listing, dict[str, str]]:
        """Return the program's code, and the fields that it fills in a template."""
        imports = ["jax.einsums import einsum, stored"]
        return listing(program, self), _fields(program, imports, "_network", gpu=False)

    def split(self, x: str, sizes: Sequence[int], axis: int) -> str:
        return f"jnp.split({x}, {list(accumulate(sizes))[:-1]}, {axis})"

    def call(self, op: DialectOp, tensor: Tensor, args: Sequence[str]) -> str:
        x, listed = args[0], ", ".join(args)
        match op:
            case t.Transpose(axes):
                return f"{x}.T" if len(axes) == 2 else f"{x}.transpose{axes}"
            case t.Broadcast():
                return f"rt.broadcast({x}, {kept_shape(tensor.shape)})"
            case t.Reduce(how, axes):
                return f"{x}.{how}({axes_text(axes)})"
            case t.Concat(axis):
                return f"jnp.concatenate([{listed}], {axis})"
            case t.Gather(axis) if tensor.inputs[1].value is not None:
                return f'jnp.take({listed}, {axis}, mode="clip")'
            case t.Gather(axis):
                along_set = isinstance(tensor.inputs[0].shape[axis], Symbol)
                return f"rt.{'gather' if along_set else 'lookup'}({listed}, {axis})"
            case t.Segment(how, axis):
                return f"rt.segment_{how}({listed}, {axis}, {size_text(tensor.shape[axis])})"
            case t.Einsum(spec) if _is_one_product_a_tile(tensor):
                return f'jnp.einsum("{spec}", {listed})'
            case t.Einsum(spec):
                return f'einsum("{spec}", {listed})'
            case t.Map() if op.is_stored and _is_own_kernel(tensor.inputs[0]) and type(self) is CpuDialect:
                return x
            case t.Map(function, exponent):
                return functions.lookup(function, exponent).jax.format(x)
        assert_never(op)


def _is_one_to_one(index: Tensor) -> bool:
    fixed = index.value
    return fixed is not None and fixed.ndim == 1 and bool(np.bincount(fixed, minlength=1).max() == 1)


class GpuDialect(CpuDialect):
    how = "in fewer and wider kernels, for GPUs"
    imports = (
        "jax.einsums import fused_einsum, stored",
        "jax.couplings import couple",
        "jax.gathers import end_to_end, pick, place",
    )

    def form(self, program: Program) -> tuple[Listing, dict[str, str]]:
        """A GPU has little memory, and a set of edges can have any size. So those also run in stages."""
        if not any(isinstance(one, Edges) for one in program.graph.sets.values()):
            return listing(program, self), _fields(program, self.imports, "_network", gpu=True)
        constants: dict[t.Data, str] = {}
        staged = staged_listing(program, self, constants)
        at_once = listing(program, self, constants)
        imports = [*self.imports, "jax.chunks import by_size, in_chunks"]
        fields = _fields(program, imports, "by_size(_network, _network_in_stages, _numbers)", gpu=True)
        return replace(at_once, functions=f"{at_once.functions}\n\n\n{staged}"), fields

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


class FusedDialect(GpuDialect):
    how = "with cuEquivariance's kernels, for NVIDIA's GPUs"

    def form(self, program: Program) -> tuple[Listing, dict[str, str]]:
        code = listing(program, self)
        numbers = counting_listing([statement.tensor for statement in program.statements])
        imports = [*self.imports, "jax.fallback import FusedForm", "jax.kernels import polynomials"]
        fields = _fields(program, imports, "_network", gpu=True) | {
            "type": "FusedForm",
            "more": ", numbers=_numbers",
        }
        return replace(code, functions=f"{code.functions}\n\n\n{numbers}"), fields
