"""One computation as a call of native code from XLA, on a batch that may be padded.

Padding comes last in each array. So native code is given the numbers of real rows, and never sees the rest.
"""

from collections.abc import Mapping, Sequence
from functools import cache
from hashlib import sha256
from importlib.resources import files
from itertools import count
from pathlib import Path
from typing import TypeAlias

import jax
import jax.numpy as jnp
import numpy as np

from emlpc.ir.blocks import BlockGraph
from emlpc.ir.sets import Edges, Plain
from emlpc.ir.sizes import BATCH, Size, Symbol
from emlpc.lower.tables import KNOT, KNOTS, knot_counts
from emlpc.native.derivatives import Computation
from emlpc.native.function import Function
from emlpc.native.network import FEW_ROWS, NativeNetwork, row_counts

Arrays: TypeAlias = Mapping[str, jax.Array]
Counts: TypeAlias = Mapping[Symbol, jax.Array | int]

_numbers = count()


def padded_rows(
    graph: BlockGraph, arrays: Mapping[str, jax.core.ShapedArray | jax.Array]
) -> dict[Symbol, int]:
    """Each set's rows, with its padding."""
    rows = row_counts(graph, {name: np.broadcast_to(0, x.shape) for name, x in arrays.items()})
    pairs = (f"{name}.pair" for name in graph.sets if f"{name}.pair.target" in arrays)
    return rows | {Symbol(name): arrays[f"{name}.target"].shape[0] for name in pairs}


def concrete(shape: Sequence[Size], rows: Mapping[Symbol, int]) -> tuple[int, ...]:
    return tuple(rows[size] if isinstance(size, Symbol) else size for size in shape)


def computed(computation: Computation, dtype: np.dtype, arrays: Arrays) -> list[jax.Array]:
    """As `NativeNetwork` does, it tries tables of more and more knots, and at last the program without."""
    graph, network = computation.source.graph, _network(computation, dtype)
    rows = padded_rows(graph, arrays)
    counts = _real_rows(graph, arrays, rows) if len(rows) > 1 else rows

    def exactly() -> list[jax.Array]:
        one_row = len(rows) == 1 and rows[BATCH] <= FEW_ROWS
        return _called(network.form(one_row=one_row).function, arrays, rows, counts)[0]

    edges = [rows[Symbol(name)] for name, one in graph.sets.items() if isinstance(one, Edges)]
    knots = knot_counts(max(edges, default=0))
    if knots and network.has_tables:
        function = network.form(tabulated=True).function
        with_knots = {**arrays, KNOTS: jnp.arange(max(knots), dtype=dtype)}

        def attempt(tries: jax.Array) -> tuple[jax.Array, list[jax.Array], jax.Array]:
            real = {**counts, KNOT: jnp.array(knots)[tries]}
            return tries + 1, *_called(function, with_knots, rows | {KNOT: max(knots)}, real)

        _, tabulated, failed = jax.lax.while_loop(
            lambda state: state[2] & (state[0] < len(knots)),
            lambda state: attempt(state[0]),
            attempt(jnp.array(0, np.int32)),
        )
        results = jax.lax.cond(failed, exactly, lambda: tabulated)
    else:
        results = exactly()
    if len(rows) == 1:
        return results
    return [
        _zero_padding(y, shape, counts) for y, shape in zip(results, computation.shapes.values(), strict=True)
    ]


def _network(computation: Computation, dtype: np.dtype) -> NativeNetwork:
    if dtype not in computation.networks:
        graph, scalers, noisy = computation.source
        header = (Path(jax.ffi.include_dir()) / "xla" / "ffi" / "api" / "c_api.h").read_text("utf-8")
        computation.networks[dtype] = NativeNetwork(
            graph,
            dtype,
            scalers=scalers,
            results=lambda program: {str(k): y for k, y in enumerate(computation.results(program).values())},
            noisy=noisy,
            tables=computation.may_tabulate,
            extra=header + (files("emlpc.native") / "xla_call.c").read_text("utf-8"),
        )
    return computation.networks[dtype]


def _real_rows(graph: BlockGraph, arrays: Arrays, rows: Mapping[Symbol, int]) -> Counts:
    """A padding row's index points past the end. If any real row comes after one, the count is −1."""
    real = {BATCH: arrays["batch.real"] != 0}
    for name, definition in graph.sets.items():
        if isinstance(definition, Edges):
            real[Symbol(name)] = arrays[f"{name}.target"] < rows[Symbol(definition.target)]
        elif isinstance(definition, Plain):
            real[Symbol(name)] = arrays[f"{name}.sample"] < rows[BATCH]
        if f"{name}.pair.target" in arrays:
            real[Symbol(f"{name}.pair")] = arrays[f"{name}.pair.target"] < rows[Symbol(name)]
    return {size: jnp.where((mask[1:] > mask[:-1]).any(), -1, mask.sum()) for size, mask in real.items()}


def _called(
    function: Function, arrays: Arrays, rows: Mapping[Symbol, int], counts: Counts
) -> tuple[list[jax.Array], jax.Array]:
    """The results, whose padding rows are not written; and whether a table failed."""
    listing, written = function.listing, list(function.plan.results.values())
    assert listing.arrays[: len(written)] == written and list(function.plan.results) == list(function.shapes)
    operands = []
    for buffer in listing.arrays[len(written) :]:
        dtype = np.int32 if buffer.is_index else function.dtype
        operand = jnp.asarray(arrays[buffer.name] if buffer.constant is None else buffer.constant, dtype)
        if operand.size != buffer.size * (rows[buffer.rows] if buffer.rows else 1):
            raise ValueError(f"`{buffer.name}` has {operand.size} numbers, which do not fit the batch")
        operands.append(operand)
    threads = function.threads([1, *(rows[size] for size in listing.sets)])
    header = jnp.array([threads, 1, *(counts[size] for size in listing.sets)], np.int32)
    types = [
        jax.ShapeDtypeStruct(concrete(shape, rows), function.dtype) for shape in function.shapes.values()
    ]
    call = jax.ffi.ffi_call(_registered(function), [*types, jax.ShapeDtypeStruct((), np.int32)])
    *results, status = call(header, *operands)
    return results, status != 0


@cache
def _registered(function: Function) -> str:
    """Its name in XLA. With the hash, code that another process exported cannot call the wrong function."""
    name = f"emlpc_{next(_numbers)}_{sha256(function.listing.text.encode()).hexdigest()[:16]}"
    jax.ffi.register_ffi_target(name, jax.ffi.pycapsule(function.library.xla_handler), platform="cpu")
    return name


def _zero_padding(y: jax.Array, shape: Sequence[Size], counts: Counts) -> jax.Array:
    if not isinstance(shape[0], Symbol):
        return y
    return jnp.where(jax.lax.broadcasted_iota(np.int32, y.shape, 0) < counts[shape[0]], y, 0)
