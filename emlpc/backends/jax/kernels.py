"""The op `Polynomial`, by cuEquivariance's `segmented_polynomial`. `ir/polynomials.py` describes it.

The kernel does not check its indices, so none that it is given may mark padding. It adds in the arrays' own
precision, so a sum that may be long is taken in parts.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from emlpc.backends.jax.platforms import has_kernels
from emlpc.backends.jax.primitives import taylor_by_derivatives
from emlpc.backends.jax.segments import LONGEST_PLAIN_SUM, gather, pad, segment_sum

Array = jax.Array

# What an index picks: one of the labels, an element that has few edges, or one that may have any number.
Picked = Literal["label", "few", "many"]


class Result(NamedTuple):
    table: np.ndarray
    shape: tuple[int, int, int]
    route: int | None


def polynomials(
    wanted: Sequence[tuple[Any, ...]],
    operands: Sequence[tuple[Array, int | None]],
    indices: Sequence[tuple[Array, Picked]],
) -> list[Array]:
    """Compute several polynomials of the same operands in one kernel. Each operand comes with its route."""
    import cuequivariance_jax as cuex
    from cuequivariance_jax.segmented_polynomials.segmented_polynomial import segmented_polynomial_p

    taylor_by_derivatives(segmented_polynomial_p)  # the library has no rule for `jet`
    results = [Result(*fields) for fields in wanted]
    routes = [*(route for _, route in operands), *(y.route for y in results)]
    shapes = [*(x.shape for x, _ in operands), *(y.shape for y in results)]
    sizes = {route: shape[0] for route, shape in zip(routes, shapes, strict=True)}
    safe = {k: _Index(*pair, sizes[k]) for k, pair in enumerate(indices)}

    inputs = [x if k is None else safe[k].read(x) for x, k in operands]
    rows = [y.shape[0] if y.route is None else safe[y.route].rows for y in results]
    found = cuex.segmented_polynomial(
        _descriptor([y.table for y in results], [shape[1:] for shape in shapes]),
        [x.reshape(len(x), -1) for x in inputs],
        [jax.ShapeDtypeStruct((count, -1), inputs[0].dtype) for count in rows],
        [None if k is None else safe[k].index for k in routes],
        method="uniform_1d" if has_kernels() else "naive",  # which is the library's own meaning, in plain JAX
        name="emlpc",
    )
    found = [x.reshape(len(x), *y.shape[1:]) for x, y in zip(found, results, strict=True)]
    return [x if y.route is None else safe[y.route].summed(x) for x, y in zip(found, results, strict=True)]


class _Index:
    """An index into `size` rows, as one that is always within `rows` others."""

    def __init__(self, index: Array, picked: Picked, size: int) -> None:
        self._size, self._owners = size, None
        self.rows = size + (picked != "label")  # padding reads, and adds to, a row of its own
        self.index = jnp.clip(index, 0, self.rows - 1)
        if picked == "many" and len(index) > LONGEST_PLAIN_SUM:
            # An element gets a row for each run of its edges.
            order = jnp.argsort(self.index)
            ends = self.index[order]
            ranks = jnp.arange(len(ends)) - jnp.searchsorted(ends, ends, method="scan_unrolled")
            runs = jnp.cumsum(ranks % LONGEST_PLAIN_SUM == 0, dtype=index.dtype) - 1
            self.rows += len(index) // LONGEST_PLAIN_SUM
            self.index = jnp.zeros_like(index).at[order].set(runs)
            self._owners = jnp.full(self.rows, size, index.dtype).at[runs].set(ends)

    def read(self, x: Array) -> Array:
        return pad(x, 0, 0, self.rows - self._size) if self._owners is None else gather(x, self._owners, 0)

    def summed(self, y: Array) -> Array:
        return y[: self._size] if self._owners is None else segment_sum(y, self._owners, 0, self._size)


def _descriptor(tables: Sequence[np.ndarray], shapes: Sequence[tuple[int, ...]]) -> Any:
    """`shapes` has the segments and channels of each operand, and then of each result."""
    import cuequivariance as cue

    count = len(shapes) - len(tables)
    variables = [(k, segment) for k in range(count) for segment in range(shapes[k][0])]
    paths = defaultdict(list)
    for result, table in enumerate(tables, count):
        for c, segment, *factors in table.tolist():
            arrays, segments = zip(*(variables[int(k)] for k in factors if k >= 0), strict=True)
            paths[*arrays, result].append(cue.segmented_polynomials.Path([*segments, int(segment)], c))
    modes = ["u" * (channels > 1) for _, channels in shapes]
    sides = [
        cue.SegmentedOperand([(channels,) * len(mode)] * segments, ndim=len(mode))
        for (segments, channels), mode in zip(shapes, modes, strict=True)
    ]
    operations = [
        (arrays, cue.SegmentedTensorProduct([(sides[k], modes[k]) for k in arrays], paths=own))
        for arrays, own in paths.items()
    ]
    return cue.SegmentedPolynomial(sides[:count], sides[count:], operations)
