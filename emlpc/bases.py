"""`emlpc.basis`: the invariants of one representation, without a model around them."""

from typing import get_args

import numpy as np
from numpy.typing import ArrayLike

from emlpc.algebra.matrices import Array
from emlpc.algebra.reps.rep import Rep
from emlpc.diagnostics.limits import Limit
from emlpc.elaborate import evaluate_rep
from emlpc.solve.invariants import Solver, solve_rep
from emlpc.syntax import text_source

SOLVERS: tuple[Solver, ...] = get_args(Solver)


class Basis:
    """An orthonormal basis Q of a rep's invariants, of shape (size, dimension). Only `dense` forms it.

    It is float64, or complex128 for a complex rep, whose `dimension` is over ℂ. `residual` is how far the
    generators move a generic invariant, relative to its length. `solver` names the methods that were used.
    """

    def __init__(self, rep: Rep, solver: Solver = "auto") -> None:
        solution = solve_rep(rep, solver)
        self.rep = rep
        self.size = rep.size
        self.dimension = solution.space.dimension
        self.residual = solution.residual
        self.solver = "+".join(sorted(solution.solvers)) or ("trivial" if solver == "auto" else solver)
        self._space, self._asked = solution.space, solver

    def dense(self) -> Array:
        """Q, with a column for each basis vector."""
        return self._space.rows().T

    def expand(self, coefficients: ArrayLike) -> Array:
        """Q c: from (..., dimension) to (..., size)."""
        lead, rows = self._rows(coefficients, self.dimension, "dimension")
        Limit.DENSE_BYTES.check(rows.itemsize * len(rows) * self.size, f"expanding to `{self.rep}`")
        vectors = self._space.expand(rows) if rows.size else np.zeros((len(rows), self.size), rows.dtype)
        return vectors.reshape(*lead, self.size)

    def project(self, vectors: ArrayLike) -> Array:
        """Q Qᴴ v, the nearest invariant vector: from (..., size) to (..., size)."""
        lead, rows = self._rows(vectors, self.size, "size")
        if not rows.size or not self.dimension:
            return np.zeros((*lead, self.size), rows.dtype)
        return self._space.project(rows).reshape(*lead, self.size)

    def _rows(self, values: ArrayLike, width: int, name: str) -> tuple[tuple[int, ...], Array]:
        array = np.asarray(values)
        if array.shape[-1:] != (width,):
            raise ValueError(
                f"the basis of `{self.rep}` has {name} {width}, so the last axis must have that length, "
                f"but the shape is {array.shape}"
            )
        lead = array.shape[:-1]
        array = array.astype(np.result_type(array, self._space.dtype), copy=False)
        return lead, array.reshape(np.prod(lead, dtype=int), width)

    def __reduce__(self) -> tuple[type, tuple[Rep, Solver]]:
        return Basis, (self.rep, self._asked)

    def __repr__(self) -> str:
        return f"<Basis of `{self.rep}` under {self.rep.group}: size {self.size}, dimension {self.dimension}>"


def basis(group: str, rep: str, source: str = "", *, solver: Solver = "auto") -> Basis:
    """The invariants of `rep` under `group`, or `CompileError`. Those of `A >> B` are the equivariant maps.

    Both are expressions, which may use the declarations in `source`.

    >>> basis("SO(3)", "V**4").dimension
    3
    """
    for name, text in (("group", group), ("rep", rep), ("source", source)):
        if not isinstance(text, str):
            raise TypeError(f"`{name}` must be source text, not {type(text).__name__}")
    if solver not in SOLVERS:
        raise ValueError(f"`solver` must be one of {', '.join(SOLVERS)}, not {solver!r}")
    return Basis(evaluate_rep(group, rep, text_source("<source>", source)), solver)
