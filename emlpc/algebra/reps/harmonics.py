"""Harmonic tensors: the part of a symmetric power that the rep's invariant form contracts to zero."""

from math import comb

import numpy as np

from emlpc.algebra.components import components
from emlpc.algebra.echelon import orthonormal_in_units
from emlpc.algebra.matrices import (
    Array,
    Matrix,
    entries,
    from_entries,
    gram_schmidt,
    identity,
    kron,
    largest,
    snapped,
    to_dense,
)
from emlpc.algebra.memo import memoised
from emlpc.algebra.reps.constructions import in_basis
from emlpc.algebra.reps.leg import Leg
from emlpc.algebra.reps.powers import check_degree, power_images, power_units, projections
from emlpc.algebra.reps.rep import Rep
from emlpc.diagnostics import Code, Fault
from emlpc.diagnostics.limits import Limit

INDEPENDENT = 1e-9  # a projected monomial nearer than this to the earlier ones adds nothing


def harmonic(degree: int, rep: Rep) -> Rep:
    """`Harmonic(l, A)`. Its basis is the traceless parts of Sym(l, A)'s, orthonormalised in order."""
    name = f"Harmonic({degree})" if str(rep) == "V" else f"Harmonic({degree}, {rep})"
    check_degree(degree, name)
    for k in (2, degree):
        Limit.TUPLES.check(comb(rep.size + k, k) * k, f"`{name}`")
    leg, units = rep.multiplied.without_units
    if not _keeps_lengths(leg):
        _check_form(leg, name, f"`Sym({degree}, {rep})` keeps the traces, and needs no form")
    if degree <= 1:
        return rep**degree
    basis, images = _harmonic_images(leg, degree)
    if basis.shape[0] == 0:
        return 0 * rep
    traceless = Leg.of(rep.group, name, basis.shape[0], images, degree * leg.rank)
    if (units := power_units(units, degree, antisymmetric=False)) is not None:
        traceless = in_basis(traceless, written_basis(to_dense(basis), units))
    return Rep.leg(traceless)


def written_basis(basis: Array, units: Array) -> Array:
    """The basis that is orthonormal in these units, as combinations of the balanced one."""
    # Each basis vector is orthogonal to the later ones, in the written coordinates as in the balanced.
    mixing, _ = orthonormal_in_units(basis[::-1], units)
    return mixing[::-1, ::-1]


def _keeps_lengths(leg: Leg) -> bool:
    """Whether the Euclidean form is invariant. It is then the one that is used, whatever others exist."""
    return leg.size > 0 and not leg.is_complex and leg.is_orthogonal


def _check_form(leg: Leg, name: str, hint: str) -> None:
    count = len(_symmetric_forms(leg))
    if count != 1:
        problem = "has several" if count else "has none"
    else:
        values = np.linalg.svd(_symmetric_forms(leg)[0], compute_uv=False)
        if values[-1] > leg.size * leg.group.tolerance * values[0]:
            return
        problem = "has only a degenerate one"
    message = f"`{name}` needs one invariant symmetric form, but `{leg}` {problem} under {leg.group}"
    raise Fault(Code.NO_SUCH_REP, message, hint=hint)


@memoised
def _symmetric_forms(leg: Leg) -> Array:
    """A basis of the symmetric η with gᵀηg = η, of shape (count, size, size)."""
    if leg.size == 0:
        return np.zeros((0, 0, 0))
    size = comb(leg.size + 1, 2)
    threshold = 4 * leg.rank * leg.size * leg.group.tolerance
    parts = [entries(np.zeros((0, 0)))]
    for k, image in enumerate(power_images(leg, 2, False)):
        if image is not None:
            generator = leg.group.generators[k]
            constraint = image.T if generator.lie else image.T - identity(size)
            rows, columns, values = entries(constraint / max(largest(constraint), generator.scale))
            parts.append((rows + k * size, columns, values))
    rows, columns, values = map(np.concatenate, zip(*parts, strict=True))

    # A row with one entry makes its coordinate zero. That leaves about n of the n²/2 under SO(n).
    free = np.ones(size, bool)
    alone = (np.bincount(rows)[rows] == 1) & (np.abs(values) > max(threshold, 0.1))
    free[columns[alone]] = False
    kept = free[columns]
    null = _nullspace(_gathered(rows[kept], columns[kept], values[kept], np.flatnonzero(free)), threshold)
    Limit.DENSE_BYTES.check(16 * len(null) * leg.size**2, "the search for a symmetric form")
    forms = np.zeros((len(null), size), null.dtype)
    forms[:, free] = null
    _, pairs = projections(leg.size, 2, antisymmetric=False)
    return (forms @ pairs).reshape(len(null), leg.size, leg.size)


def invariant_form(leg: Leg) -> Array:
    """The symmetric form by which traces are taken, scaled so that its largest entry is 1."""
    form = np.eye(leg.size) if _keeps_lengths(leg) else _symmetric_forms(leg)[0]
    return to_dense(snapped(form / form.flat[np.abs(form).argmax()]))


def trace_map(form: Array, degree: int) -> Matrix:
    """The map from `Sym(degree)` to `Sym(degree - 2)`: two indices, contracted by the form."""
    *_, lower, upper = projections(len(form), degree, antisymmetric=False)
    contraction = kron(identity(lower.shape[1] // len(form)), form.reshape(1, -1))
    return contraction @ kron(lower.T, identity(len(form))) @ upper.T


@memoised
def traceless_basis(leg: Leg, degree: int) -> Matrix:
    return _ordered_kernel(trace_map(invariant_form(leg), degree))


@memoised
def _harmonic_images(leg: Leg, degree: int) -> tuple[Matrix, tuple[Matrix | None, ...]]:
    """The orthonormal basis, as rows on the coordinates of the symmetric power, and the images on it."""
    basis = traceless_basis(leg, degree)
    images = (
        None if image is None else snapped(basis.conj() @ image @ basis.T, generator.scale)
        for generator, image in zip(leg.group.generators, power_images(leg, degree, False), strict=True)
    )
    return basis, tuple(images)


def _ordered_kernel(trace: Matrix) -> Matrix:
    """Gram-Schmidt of the unit vectors' projections onto the kernel of a map of full row rank, as rows."""
    rows, columns, values = entries(trace)
    untouched = np.delete(np.arange(trace.shape[1]), columns)
    parts = [(untouched, untouched, np.ones(len(untouched)))]  # rows are labelled by their unit vector
    height = trace.shape[0]
    blocks = components(height + trace.shape[1], rows, height + columns)[rows]  # rows that share no column
    for label in np.unique(blocks):
        inside = blocks == label
        support = np.unique(columns[inside])
        block = _gathered(rows[inside], columns[inside], values[inside], support)
        null = np.linalg.svd(block)[2][len(block) :].conj()
        mixing, kept = gram_schmidt(null.conj().T, INDEPENDENT)
        parts.append((np.repeat(support[kept], len(support)), np.tile(support, len(kept)), mixing @ null))
    labels, columns, values = (np.concatenate(part, axis=None) for part in zip(*parts, strict=True))
    order, rows = np.unique(labels, return_inverse=True)
    return from_entries(rows, columns, values, (len(order), trace.shape[1]))


def _gathered(rows: Array, columns: Array, values: Array, support: Array) -> Array:
    """The dense matrix of some entries, without its empty rows, on the sorted columns `support`."""
    used, rows = np.unique(rows, return_inverse=True)
    Limit.DENSE_BYTES.check(16 * max(len(used), len(support)) * len(support), "this harmonic rep")
    block = np.zeros((len(used), len(support)), values.dtype)
    block[rows, np.searchsorted(support, columns)] = values
    return block


def _nullspace(matrix: Array, threshold: float) -> Array:
    _, values, vectors = np.linalg.svd(matrix, full_matrices=matrix.shape[0] < matrix.shape[1])
    return vectors[np.count_nonzero(values > threshold) :].conj()
