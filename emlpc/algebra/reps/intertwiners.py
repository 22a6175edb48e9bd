"""Whether a matrix that a program gives is an equivariant map between two reps."""

from math import sqrt

import numpy as np

from emlpc.algebra.matrices import (
    ROUNDING,
    Array,
    Matrix,
    entries,
    from_entries,
    largest,
    tidy,
)
from emlpc.algebra.reps.leg import Leg
from emlpc.algebra.reps.rep import Rep
from emlpc.algebra.scaling import reciprocal, scaled
from emlpc.diagnostics import Code, Fault
from emlpc.diagnostics.limits import Limit

MOST_SPREAD = 25  # how many entries' errors are taken to add up in one entry of a product


def equivariant_map(written: Matrix, source: Rep, target: Rep) -> Matrix:
    """The matrix M between the balanced coordinates, if ρ_target(g) M = M ρ_source(g) for every generator g.

    Coordinates that the group never mixes have independent scales. So each *block* of M, from one mixed
    set of the source to one of the target, is judged against its own largest entry: under O(2),
    `diag([1e11, 1, 2])` on `Scalar + V` fails by its block `diag([1, 2])`.
    """
    matrix = scaled(tidy(written), reciprocal(target.units), source.units)
    rows, columns, values = entries(matrix)
    if not len(values):
        return matrix
    for rep in (source, target):
        Limit.TUPLES.check(rep.size, f"the action on `{rep}`")
    before, after = source.multiplied.without_errors(), target.multiplied.without_errors()

    def blocks(rows: Array, columns: Array) -> Array:
        return after.mixed_sets[rows] * source.size + before.mixed_sets[columns]

    sizes, own_blocks = np.abs(values), blocks(rows, columns)
    peaks = _peaks(sizes, own_blocks)
    relative = from_entries(rows, columns, values / peaks, matrix.shape)
    # A block may fail if it is only an error beside the others in both its rows and its columns.
    neighbours = np.minimum(_peaks(sizes, after.mixed_sets[rows]), _peaks(sizes, before.mixed_sets[columns]))
    negligible = peaks <= source.group.tolerance * neighbours
    dropped = sizes <= ROUNDING * peaks

    for k, generator in enumerate(source.group.generators):
        *places, misses = entries(after.image(k) @ relative - relative @ before.image(k))
        failed = np.abs(misses) > _allowance(before, after, k)
        failed_blocks = blocks(*places)[failed]
        dropped |= np.isin(own_blocks, failed_blocks)
        if (serious := np.isin(failed_blocks, own_blocks[~negligible])).any():
            miss = largest(misses[failed][serious]) / generator.scale
            raise Fault(
                Code.NOT_EQUIVARIANT,
                f"this matrix is not an equivariant map from `{source}` to `{target}`",
                hint=f"to learn an equivariant one, write `linear({target})`",
                label=f"it misses commuting with `{generator.name}` by a relative {miss:.2g}",
            )
    return tidy(from_entries(rows[~dropped], columns[~dropped], values[~dropped], matrix.shape))


def _peaks(sizes: Array, labels: Array) -> Array:
    """For each entry, the largest size among those with its label."""
    _, members = np.unique(labels, return_inverse=True)
    peaks = np.zeros(members.max() + 1)
    np.maximum.at(peaks, members, sizes)
    return peaks[members]


def _allowance(before: Leg, after: Leg, k: int) -> float:
    """The amount by which a block whose largest entry is 1 may miss commuting with generator k."""
    group, slack = before.group, max(before.slack(k), after.slack(k))
    if group.factors[group.owners[k]].is_exact:
        return MOST_SPREAD * slack
    widest = max(np.bincount(leg.mixed_sets).max() for leg in (before, after))
    allowance = min(MOST_SPREAD, sqrt(widest)) * slack
    # Any matrix nearly commutes with a generator that is near the identity, though not with its powers.
    step = max(before.step(k), after.step(k))
    return min(allowance, step / 10) if step > slack else allowance
