"""What the solvers are compared with. It shares no code with them."""

import numpy as np

from tests.algebra.spelled import images


def null_projector(rep):
    """The projector onto a rep's invariants, by one dense SVD of the generators as written."""
    constraints = [
        image / generator.scale if generator.lie else image - np.eye(rep.size)
        for generator, image in zip(rep.group.generators, images(rep), strict=True)
    ]
    stacked = np.linalg.qr(np.vstack([np.zeros((rep.size, rep.size)), *constraints]), mode="r")
    _, values, rows = np.linalg.svd(stacked)
    assert not ((values > 1e-10) & (values < 1e-5)).any()
    return projector(rows[values <= 1e-10].conj())


def projector(rows):
    """Onto the span of rows, which must be independent."""
    columns, values, _ = np.linalg.svd(rows.T, full_matrices=False)
    assert (values > 1e-6 * values.max(initial=0.0)).all()
    return columns @ columns.conj().T


def assert_invariant(basis, tolerance=1e-9):
    """A random element fixes a random vector of the space, and `expand` and `project` act as Q and QQᴴ."""
    rng = np.random.default_rng(0)
    coefficients = rng.normal(size=basis.dimension)
    vector, length = basis.expand(coefficients), np.linalg.norm(coefficients)
    assert abs(np.linalg.norm(vector) - length) <= 1e-11 * length
    assert np.linalg.norm(basis.project(vector) - vector) <= 1e-11 * length
    assert np.linalg.norm(basis.rep.act(basis.rep.group.sample(rng), vector) - vector) <= tolerance * length
