"""Running a stage of the network on a chunk of its rows at a time, to bound its memory.

The compiler's `loops/plan/` says what a stage is. A derivative computes each chunk again, so its
memory is bounded too.
"""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp

from emlpc.backends.jax.primitives import under_mesh
from emlpc.backends.jax.segments import segment_sum

Array = jax.Array
Network = Callable[[Any, Any, Any], Any]

# In numbers, summed over every value that is computed. Most are fused away, and few are alive at once.
MOST_AT_ONCE = 2**33  # a network with more than this runs in stages
_MOST_IN_A_CHUNK = 2**31


def by_size(at_once: Network, in_stages: Network, numbers: Callable[[Any], int]) -> Network:
    """Stages compute some values twice, so they serve only large batches, of known size, on one device."""

    def network(w: Any, run: Any, inputs: Any) -> Any:
        count = numbers(run)
        is_large = not jax.export.is_symbolic_dim(count) and count > MOST_AT_ONCE
        return (in_stages if is_large and not under_mesh(*inputs.values()) else at_once)(w, run, inputs)

    return network


def in_chunks(
    stage: Callable[..., tuple[Sequence[Array], Sequence[tuple[Array, Array]]]],
    run: Any,
    symbol: str,
    width: int,
    chunked: Sequence[tuple[Array, int]],
    result_axes: Sequence[int],
    sums: Sequence[tuple[Sequence[int], int]],
) -> list[Array]:
    """The stage's results, and then its sums. It computes `width` numbers for each of the set's rows.

    `stage(run, *chunks)` gives a chunk of each result, and for each sum its terms and their indices.
    `chunked` has each array that is cut, with its axis of rows. `sums` has each sum's shape, and its axis.
    """
    rows = run.size(symbol)
    count = min(max(-(-rows * width // _MOST_IN_A_CHUNK), 1), max(rows, 1))
    count = next((n for n in range(count, 2 * count) if rows % n == 0), count)  # which needs no padding
    length = -(-rows // count)

    def cut(x: Array, axis: int) -> Array:
        """The last chunk is filled up with copies of the last row, so that all its values are finite."""
        if spare := count * length - rows:
            x = jnp.pad(x, [(0, spare * (k == axis)) for k in range(x.ndim)], mode="edge")
        return jnp.moveaxis(x.reshape(*x.shape[:axis], count, length, *x.shape[axis + 1 :]), axis, 0)

    def joined(y: Array, axis: int) -> Array:
        y = jnp.moveaxis(y, 0, axis)
        y = y.reshape(*y.shape[:axis], count * length, *y.shape[axis + 2 :])
        return jax.lax.slice_in_dim(y, 0, rows, axis=axis)

    def step(totals: list[Array], chunk: Any) -> tuple[list[Array], Sequence[Array]]:
        real, arrays = chunk
        results, terms = stage(run._replace(rows={**run.rows, symbol: real}), *arrays)
        added = []
        for total, (x, index), (shape, axis) in zip(totals, terms, sums, strict=True):
            index = jnp.where(real.reshape(-1, *[1] * (index.ndim - 1)), index, shape[axis])
            added.append(total + segment_sum(x, index, axis, shape[axis]))
        return added, results

    chunks = jnp.arange(count * length).reshape(count, length) < rows, [cut(*pair) for pair in chunked]
    zeros = [run.full(tuple(shape), 0.0) for shape, _ in sums]
    totals, results = jax.lax.scan(jax.checkpoint(step, prevent_cse=False), zeros, chunks)
    return [*map(joined, results, result_axes), *totals]
