"""Finding the units in which some matrices were written, so that they can be taken out.

A Lorentz boost in seconds and metres is `[[0, 1/c²], [1, 0]]`. No threshold can judge such entries, so
each matrix that a program gives is first *balanced*: with units u, it becomes `diag(1/u) @ g @ diag(u)`,
here `[[0, 1/c], [1/c, 0]]`. Written coordinates are `u * balanced`. Groups and reps hold the balanced
matrices, every decision is made on them, and a model puts the units back at its inputs and outputs.

The units are found in two steps, and neither depends on the units that it starts from.

1. Entries on a cycle i → j → ... → i cannot be scaled away. They get the least sum of squares, which
   makes an orthogonal group orthogonal again.
2. The others, such as translations, could have any size. They are brought to a mean square of 1.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from emlpc.algebra.components import components
from emlpc.algebra.matrices import Array, Matrix, distance, entries, from_entries, largest, tidy
from emlpc.algebra.scaling import least_scaled, reciprocal, scaled, without_small
from emlpc.diagnostics import Code, Fault
from emlpc.diagnostics.limits import Limit

# Units within this ratio, such as Voigt's factors of 2, do no harm and stay in the matrices.
# It is no round number, so that no program lies on the edge.
ORDINARY = 4.3
LARGEST_UNIT = 1e150
ROUGH = 1e-2  # the largest error that a learned matrix is suspected of, if no tolerance is stated


class Balanced(NamedTuple):
    """`units` is None where the written coordinates are kept."""

    matrices: list[Matrix]
    units: Array | None


def balanced(matrices: Sequence[Matrix], scales: Sequence[float | None], error: float) -> Balanced:
    """Balance matrices that act on the same coordinates, and whose balanced entries may be off by `error`.

    `scales` has the size against which each one's entries count: 1 for a group element, and None for a
    Lie generator whose own scale means nothing.
    """
    matrices = [tidy(matrix) for matrix in matrices]
    found = _balanced(matrices, scales, error)
    if _magnifies_errors(matrices, found, scales, error):
        return Balanced(matrices, None)
    return found


def exact_units(matrices: Sequence[Matrix], scales: Sequence[float | None], error: float) -> Array | None:
    """The units that are left in balanced matrices, however ordinary. None if there are none at all."""
    if all(map(_is_balanced, matrices)):
        return None
    units = np.exp(_log_units(matrices, scales, error)[0])
    found = Balanced([to_balanced(matrix, units) for matrix in matrices], units)
    return None if _magnifies_errors(matrices, found, scales, error) else units


def normalised(matrices: Sequence[Matrix], units: Array) -> Balanced:
    """Balanced matrices with known units, in the form that `balanced` gives.

    The units of coordinates that the matrices never mix are independent, so each set of coordinates that
    they do mix gets a geometric mean of 1. Duals and tensor products then keep that form.
    """
    logs = np.log(in_range(units))
    labels = mixed_sets(matrices, len(units))
    units = units / np.exp(_means(logs, labels))
    if units.max() <= ORDINARY * units.min():
        return Balanced([to_written(matrix, units) for matrix in matrices], None)
    return Balanced(list(matrices), in_range(units))


def in_range(units: Array) -> Array:
    """The units, unless a ratio of two of them could overflow."""
    if not ((units >= 1 / LARGEST_UNIT) & (units <= LARGEST_UNIT)).all():
        raise _beyond_range()
    return units


def to_balanced(matrix: Matrix, units: Array | None) -> Matrix:
    return scaled(matrix, reciprocal(units), units)


def to_written(matrix: Matrix, units: Array | None) -> Matrix:
    return scaled(matrix, units, reciprocal(units))


def mixed_sets(matrices: Sequence[Matrix], size: int) -> Array:
    """A label for each coordinate, shared by those that the matrices mix."""
    places = [entries(matrix)[:2] for matrix in matrices]
    rows, columns = np.concatenate([np.zeros((2, 0), np.intp), *places], axis=1)
    return components(size, rows, columns)


def _beyond_range() -> Fault:
    message = "the units of these coordinates are beyond the range of float64"
    return Fault(Code.BAD_VALUE, message, hint="use units that are nearer to each other, or a lower power")


def _means(values: Array, labels: Array) -> Array:
    """For each value, the mean of those with its label."""
    return np.bincount(labels, values)[labels] / np.bincount(labels)[labels]


def _balanced(matrices: list[Matrix], scales: Sequence[float | None], error: float) -> Balanced:
    if all(map(_is_balanced, matrices)):
        return Balanced(matrices, None)
    logs, meant = _log_units(matrices, scales, error)
    if np.ptp(logs) <= np.log(ORDINARY):
        # An error that is large as written, such as sin(π) times 10³⁰, must not stay.
        triples = zip(matrices, meant, scales, strict=True)
        are_small = all(distance(a, b) <= 4 * error * (scale or largest(b)) for a, b, scale in triples)
        return Balanced(matrices if are_small else meant, None)
    if np.abs(logs).max() > np.log(LARGEST_UNIT):
        raise _beyond_range()
    # Large logarithms have lost digits. So take out powers of two, which is exact, and measure the rest.
    coarse = np.exp2(np.round(logs / np.log(2)))
    rest, _ = _log_units([to_balanced(matrix, coarse) for matrix in meant], scales, error, np.log(coarse))
    units = coarse * np.exp(rest)
    return Balanced([to_balanced(matrix, units) for matrix in meant], units)


def _is_balanced(matrix: Matrix) -> bool:
    """A quick test that most matrices pass: a signed permutation, or sizes mirrored in the diagonal."""
    rows, columns, values = entries(matrix)
    sizes = np.abs(values)
    if np.array_equal(rows, np.arange(matrix.shape[0])) and (sizes == 1).all():
        return bool(np.bincount(columns).max() == 1)
    mirrored = np.lexsort((rows, columns))
    same_places = np.array_equal(rows, columns[mirrored]) and np.array_equal(columns, rows[mirrored])
    return same_places and bool((np.abs(sizes - sizes[mirrored]) <= 1e-14 * sizes).all())


class _Entries(NamedTuple):
    """The non-zero entries of several matrices. `owners` says which matrix each is in."""

    owners: Array
    rows: Array
    columns: Array
    logs: Array

    def where(self, mask: Array) -> "_Entries":
        return _Entries(*(part[mask] for part in self))

    def balanced_by(self, log_units: Array) -> "_Entries":
        return self._replace(logs=self.logs + log_units[self.columns] - log_units[self.rows])

    def peaks(self, count: int) -> Array:
        """The largest logarithm in each of the matrices; −∞ for one with no entry here."""
        peaks = np.full(count, -np.inf)
        np.maximum.at(peaks, self.owners, self.logs)
        return peaks


def _log_units(
    matrices: Sequence[Matrix], scales: Sequence[float | None], error: float, taken: Array | float = 0.0
) -> tuple[Array, list[Matrix]]:
    """The logarithms of the units, and the matrices without the entries that are errors in any units.

    Where there is a choice, the units are the nearest to 1, counting those that were `taken` out before.
    """
    size, count = matrices[0].shape[0], len(matrices)
    listed = [entries(matrix) for matrix in matrices]
    rows, columns, values = map(np.concatenate, zip(*listed, strict=True))
    owners = np.repeat(np.arange(count), [len(own[0]) for own in listed])
    every = _Entries(owners, rows, columns, np.log(np.abs(values)))
    cyclic = np.concatenate([_on_cycles(size, own[0], own[1]) for own in listed])

    # A Lie generator's entries count against those on its cycles, which have a size in any units.
    log_scales = np.log([scale or 1.0 for scale in scales])
    free = np.array([scale is None for scale in scales])
    for k in np.flatnonzero(free):
        if len((own := every.where(cyclic & (owners == k))).logs):
            log_scales[k], free[k] = own.balanced_by(_least_squares(own, size)).logs.max(), False
    every = every._replace(logs=every.logs - log_scales[owners])

    logs = _least_squares(every.where(cyclic), size)
    is_error = cyclic & (rows != columns) & (every.balanced_by(logs).logs <= np.log(error))
    firm = every.where(cyclic & ~is_error)
    if is_error.any():
        logs = _least_squares(firm, size)
    labels = components(size, firm.rows, firm.columns)
    logs -= _means(logs + taken, labels)
    links = every.where(~cyclic & (labels[rows] != labels[columns])).balanced_by(logs)
    logs += _offsets(links, labels, free)

    if not is_error.any():
        return logs, list(matrices)
    kept = (~is_error & (owners == k) for k in range(count))
    return logs, [tidy(from_entries(rows[k], columns[k], values[k], (size, size))) for k in kept]


def _on_cycles(size: int, rows: Array, columns: Array) -> Array:
    """Which entries lie within a strongly connected component of their matrix's graph."""
    graph = from_entries(rows, columns, np.ones(len(rows)), (size, size))
    if isinstance(graph, np.ndarray):
        paths = graph + np.eye(size)
        for _ in range(size.bit_length()):
            paths = np.sign(paths @ paths)
        return paths[columns, rows] > 0
    from scipy.sparse.csgraph import connected_components

    _, labels = connected_components(graph, connection="strong")
    return labels[rows] == labels[columns]


def _least_squares(cyclic: _Entries, size: int) -> Array:
    """Step 1: the log-units in which these entries have the least sum of squares."""
    moved = cyclic.where(cyclic.rows != cyclic.columns)
    if not len(moved.logs):
        return np.zeros(size)
    squares = np.exp(2 * (moved.logs - moved.logs.max()))
    by_row, by_column = np.bincount(moved.rows, squares, size), np.bincount(moved.columns, squares, size)
    if np.ptp(moved.logs) < 10 and np.allclose(by_row, by_column, rtol=1e-15, atol=0):  # at the minimum
        return np.zeros(size)
    return least_scaled(moved.logs, [(moved.columns, 1), (moved.rows, -1)], size, pull=0.0)


def _offsets(links: _Entries, labels: Array, free: Array) -> Array:
    """Step 2: a log-unit for each set of coordinates with one label, from the entries that link the sets.

    A `free` generator has no cycle, and its scale is one more unknown. Only the largest entry by which
    each matrix links two sets counts.
    """
    _, sets, sizes = np.unique(labels, return_inverse=True, return_counts=True)
    keys = np.stack([links.owners, sets[links.rows], sets[links.columns]])
    (owners, rows, columns), members = np.unique(keys, axis=1, return_inverse=True)
    logs = links._replace(owners=members.ravel()).peaks(len(owners))
    # A free generator with one link says nothing: its own scale absorbs any change.
    links = _Entries(owners, rows, columns, logs).where(~free[owners] | (np.bincount(owners)[owners] > 1))
    if not len(links.logs):
        return np.zeros(len(labels))

    count = len(sizes) + len(free)
    incidence = [(links.columns, 1), (links.rows, -1), (len(sizes) + links.owners, -1 * free[links.owners])]
    solution = least_scaled(links.logs, incidence, count, pull=1.0)

    # Of all the solutions, take the one whose units are nearest to 1.
    Limit.DENSE_BYTES.check(8 * count**2, "finding the units of these matrices")
    gram = np.zeros((count, count))
    for j, s in incidence:
        for k, t in incidence:
            np.add.at(gram, (j, k), s * t)
    values, vectors = np.linalg.eigh(gram)
    null = vectors[: len(sizes), values < 1e-9]
    offsets, weights = solution[: len(sizes)], np.sqrt(sizes)
    offsets = offsets - null @ np.linalg.lstsq(weights[:, None] * null, weights * offsets, 1e-9)[0]
    return offsets[sets]


def _magnifies_errors(
    written: Sequence[Matrix], found: Balanced, scales: Sequence[float | None], error: float
) -> bool:
    """Whether the units that were found only come of taking errors for entries.

    A learned translation `[[0, 1], [ε, 0]]` looks like a boost in odd units. But its other errors then grow
    to about √ε, which leaves it neither normal, as a true boost would be, nor free of doubtful entries.
    """
    units = found.units
    if units is None:
        return False
    sizes = [scale or largest(matrix) for matrix, scale in zip(written, scales, strict=True)]
    rough = max(error, ROUGH)
    for before, after, size, scale in zip(written, found.matrices, sizes, scales, strict=True):
        rows, columns, values = entries(before)
        was = np.abs(values) / size
        now = np.abs(values) * (units[columns] / units[rows]) / (scale or largest(after) or 1.0)
        grown = (was <= rough) & (now > error)
        if not grown.any() or _is_normal(after, error):
            continue
        # One such entry is a sign if the tolerance covers it. Without that, most of them must be so.
        stated = (was[grown] <= error) & (now[grown] < max(1e-5, 1e6 * error))
        unstated = now[grown] < 3 * np.sqrt(was[grown])
        bound = error if stated.any() else rough
        if stated.any() or unstated.mean() > 0.5:
            cleaned = [without_small(m, bound * own) for m, own in zip(written, sizes, strict=True)]
            return _balanced(cleaned, scales, error).units is None
    return False


def _is_normal(matrix: Matrix, error: float) -> bool:
    adjoint = matrix.conj().T
    return distance(matrix @ adjoint, adjoint @ matrix) <= 4 * matrix.shape[0] * error * largest(matrix) ** 2
