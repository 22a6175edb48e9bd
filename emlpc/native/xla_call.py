"""One computation as a call of native code from XLA, on a batch that may be padded.

Padding comes last in each array. So native code is given the numbers of real rows, and never sees the rest.
"""

from collections.abc import Mapping, Sequence
from functools import cache
from itertools import count
from pathlib import Path
from typing import TypeAlias

import jax
import jax.numpy as jnp
import numpy as np

from emlpc.backends.c.program import source_of
from emlpc.ir.sizes import Size, Symbol
from emlpc.native.derivatives import Computation
from emlpc.native.function import Function
from emlpc.native.network import NativeNetwork

Arrays: TypeAlias = Mapping[str, jax.Array]
Counts: TypeAlias = Mapping[Symbol, jax.Array | int]

_numbers = count()


def concrete(shape: Sequence[Size], rows: Mapping[Symbol, int]) -> tuple[int, ...]:
    return tuple(rows[size] if isinstance(size, Symbol) else size for size in shape)


def computed(computation: Computation, dtype: np.dtype, arrays: Arrays) -> list[jax.Array]:
    """Return the results, which are 0 in the padding. A count of −1 says that a real row follows padding."""
    network = _network(computation, dtype)
    rows, has_sets = network.signature.sizes(arrays), bool(network.signature.sets)
    masks = network.signature.real_rows(arrays) if has_sets else {}
    counts = rows | {size: jnp.where((x[1:] > x[:-1]).any(), -1, x.sum()) for size, x in masks.items()}
    first, *exact = network.forms(rows)
    results, failed = _called(first, arrays, rows, counts)
    if exact:
        results = jax.lax.cond(failed, lambda: _called(exact[0], arrays, rows, counts)[0], lambda: results)
    real = (masks.get(Symbol(shape[0])) for shape in computation.shapes.values())
    return [y if x is None else jnp.where(x, y.T, 0).T for y, x in zip(results, real, strict=True)]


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
            program=computation.kept.program if computation.kept else None,
            extra=header + source_of("xla_call.c", "emlpc.native"),
        )
    return computation.networks[dtype]


def _called(
    function: Function, arrays: Arrays, rows: Mapping[Symbol, int], counts: Counts
) -> tuple[list[jax.Array], jax.Array]:
    """The results, whose padding rows are not written; and whether a table failed."""
    program, operands = function.program, []
    for k, (name, per, size, is_index) in list(enumerate(program.operands))[len(program.shapes) :]:
        values = function.constants[k] if k in function.constants else arrays[name]
        operands.append(jnp.asarray(values, np.int32 if is_index else function.dtype))
        assert operands[-1].size == size * (rows[per] if per else 1), name
    threads = function.threads([1, *(rows[size] for size in program.sets)])
    header = jnp.array([threads, 1, *(counts[size] for size in program.sets)], np.int32)
    types = [jax.ShapeDtypeStruct(concrete(shape, rows), function.dtype) for shape in program.shapes.values()]
    call = jax.ffi.ffi_call(_registered(function), [*types, jax.ShapeDtypeStruct((), np.int32)])
    *results, status = call(header, *operands)
    return results, status != 0


@cache
def _registered(function: Function) -> str:
    """Return its name in XLA. With the hash, another process's exported code cannot call the wrong one."""
    name = f"emlpc_{next(_numbers)}_{function.program.digest[:16]}"
    jax.ffi.register_ffi_target(name, jax.ffi.pycapsule(function.library.xla_handler), platform="cpu")
    return name
