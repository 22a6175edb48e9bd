"""A large factor of few orbits, applied without its matrix.

Under S(100), the maps from `Sym(2, V)` to itself are 9 matrices of 5050 × 5050. Between two pairs of sites,
an orbit holds those that are equal (1 in each row), that share a site (196), or that share none (4,753). The
first two are short sums of gathered entries. The last is the sum over all pairs, less the other two.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from emlpc.algebra.matrices import Array
from emlpc.ir.bases import Orbits
from emlpc.lower import named
from emlpc.lower.named import Axis, Named, size_of

ENTRIES_FROM = 2**22  # a smaller matrix is cheap to form
MOST_ORBITS = 32
SPARSE_BELOW = 0.125  # of a row, that one orbit may gather
GATHERED_AT_ONCE = 2**16  # entries of one sample


@dataclass(frozen=True, eq=False)
class Gathered:
    """y[rows[i]] = Σⱼ values[i, j] · x[columns[i, j]], and 0 on the other rows."""

    rows: Array
    columns: Array
    values: Array


@dataclass(frozen=True, eq=False)
class Complement:
    """y = left · (right · x) − Σ multiples[k] · (orbit k applied to x)."""

    left: Array
    right: Array
    multiples: Mapping[int, float]


SparseMaps = Mapping[int, Gathered | Complement]  # by orbit; the gathered ones come first


def sparse_maps(factor: Orbits) -> SparseMaps:
    """Return each orbit's map; or none, if the factor is small or an orbit has no sparse form."""
    longest = SPARSE_BELOW * factor.index.shape[1]
    if factor.index.size < ENTRIES_FROM or longest < 1 or factor.dimension > MOST_ORBITS:
        return {}
    gathered: dict[int, Gathered] = {}
    for k in range(factor.dimension):
        members = _members(factor, k)
        counts = np.count_nonzero(members, axis=1)
        if 0 < counts.max() <= longest and np.isin(counts, [0, counts.max()]).all():
            gathered[k] = _gathered(members, factor.values)
    maps: dict[int, Gathered | Complement] = dict(gathered)
    for k in sorted(set(range(factor.dimension)) - set(gathered)):
        if (complement := _complement(factor, k, gathered)) is None:
            return {}
        maps[k] = complement
    return maps


def _members(factor: Orbits, k: int) -> Array:
    return (factor.index == k) & (factor.values != 0)


def _gathered(members: Array, values: Array) -> Gathered:
    rows, columns = np.nonzero(members)
    met = np.unique(rows)
    return Gathered(met, columns.reshape(len(met), -1), values[rows, columns].reshape(len(met), -1))


def _complement(factor: Orbits, k: int, gathered: Mapping[int, Gathered]) -> Complement | None:
    """Write orbit k as a block of equal entries less some gathered orbits, if it is that."""
    members = _members(factor, k)
    rows, columns = np.asarray(members.any(axis=1)), np.asarray(members.any(axis=0))
    value = factor.values.max(where=members, initial=-np.inf)
    if factor.values.min(where=members, initial=np.inf) != value:
        return None
    multiples, gaps = {}, np.count_nonzero(rows) * np.count_nonzero(columns) - np.count_nonzero(members)
    for other, own in gathered.items():
        if rows[own.rows].all() and columns[own.columns].all() and np.ptp(own.values) == 0:
            multiples[other] = float(value / own.values[0, 0])
            gaps -= own.values.size
    return None if gaps else Complement(value * rows, 1.0 * columns, multiples)


def spread(x: Named, maps: SparseMaps, ins: Sequence[Axis], k: Axis, outs: Sequence[Axis]) -> Named:
    """Apply every map to the axes `ins` of x. The result has the axis k of maps, and `outs`."""
    source = Axis("source", size_of(ins), ins[0].rank)
    target = Axis("target", size_of(outs), ins[0].rank)
    x = x.having(ins).regrouped(ins, [source])
    images: dict[int, Named] = {}
    for number, own in maps.items():
        if isinstance(own, Gathered):
            images[number] = _gather_and_add(x, own, source, target)
        else:
            total = named.contract(Named.of(own.right, [source]), x, [source])
            less = [images[other].scaled(-factor) for other, factor in own.multiples.items()]
            images[number] = named.add([named.multiply(total, Named.of(own.left, [target])), *less])
    ordered = (images[number].regrouped([target], outs) for number in sorted(images))
    return named.concat([(image, k.resized(1)) for image in ordered], k)


def _gather_and_add(x: Named, own: Gathered, source: Axis, target: Axis) -> Named:
    [row, place] = source.split(("row", len(own.rows)), ("place", own.columns.shape[1]))
    if own.columns.size <= GATHERED_AT_ONCE:
        flat = source.resized(own.columns.size)
        entries = x.taken(source, own.columns.ravel(), flat).regrouped([flat], [row, place])
        sums = named.multiply(entries, Named.of(own.values, [row, place])).reduced([place])
    else:  # a chain of pointwise sums, which a backend runs without holding all its terms
        lines = zip(own.columns.T, own.values.T, strict=True)
        sums = named.add(named.multiply(x.taken(source, at, row), Named.of(by, [row])) for at, by in lines)
    positions, met = np.zeros(size_of([target]), int), np.zeros(size_of([target]))
    positions[own.rows], met[own.rows] = np.arange(len(own.rows)), 1.0
    return named.multiply(sums.taken(row, positions, target), Named.of(met, [target]))
