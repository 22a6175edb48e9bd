"""The paper's constraint matrix C of a tensor product: every operator, stacked, formed on demand."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from math import prod

import numpy as np

from emlpc.algebra.matrices import Array, Matrix, identity, kron, largest, to_sparse
from emlpc.algebra.reps.leg import Leg
from emlpc.solve.linalg import along_axis
from emlpc.solve.prepare.action import action
from emlpc.solve.prepare.generators import kappas
from emlpc.solve.prepare.steps import Step, combination
from emlpc.solve.prepare.thinning import MANY

MERGED_UP_TO = 32  # a product with a smaller matrix costs no less: memory sets the pace


@dataclass(frozen=True, eq=False)
class Constraints:
    """`operators[k][axis]` is operator k on one axis, or None. `kappa[k]` is as in `generators.py`."""

    sizes: tuple[int, ...]
    operators: tuple[tuple[Matrix | None, ...], ...]
    kappa: tuple[float, ...]

    @staticmethod
    def unitarised(legs: Sequence[Leg], chosen: Sequence[int] | None = None) -> "Constraints":
        """The constraints of the `chosen` operators of each leg's action, or of them all."""
        kappa, actions = kappas(legs[0].group), [action(leg) for leg in legs]
        chosen = range(len(kappa)) if chosen is None else chosen
        return _merged(legs, [([own.operators[k] for own in actions], kappa[k]) for k in chosen])

    @staticmethod
    def given(legs: Sequence[Leg]) -> "Constraints":
        """The constraints of the generators as given.

        A generic combination of many Lie generators stands for them all.
        """
        generators = legs[0].group.generators
        lie = [k for k, generator in enumerate(generators) if generator.lie]
        units = np.array([1 / generators[k].scale for k in lie])
        if len(lie) <= MANY:
            weights = np.diag(units)
        else:  # these numbers must have nothing to do with the generic ones that the solvers use
            weights = np.random.default_rng(1).standard_normal((1, len(lie))) * units
        step = Step((), tuple(map(combination, weights)))
        distinct = {leg.digest: leg for leg in legs}
        combined = {digest: step([leg.image(k) for k in lie]) for digest, leg in distinct.items()}
        operators = [([combined[leg.digest][k] for leg in legs], 0.0) for k in range(len(step.rows))]
        for k, generator in enumerate(generators):
            if not generator.lie:
                operators.append(([leg.image(k) - identity(leg.size) for leg in legs], 1.0))
        sizes = tuple(leg.size for leg in legs)
        if prod(sizes) > MERGED_UP_TO:
            return _merged(legs, operators)
        # One tiny vector is checked sooner than the axes are multiplied out.
        return Constraints(
            sizes, tuple(tuple(parts) for parts, _ in operators), tuple(k for _, k in operators)
        )

    @property
    def size(self) -> int:
        return prod(self.sizes)

    @cached_property
    def dtype(self) -> np.dtype:
        return np.result_type(
            float, *{m.dtype for operator in self.operators for m in operator if m is not None}
        )

    @cached_property
    def scales(self) -> list[float]:
        """Each operator's rough norm, at least 1: its largest entry if Lie, and its stretch if discrete."""
        scales = []
        for operator, kappa in zip(self.operators, self.kappa, strict=True):
            parts = [m for m in operator if m is not None]
            stretches = (largest(identity(m.shape[0]) + kappa * m) for m in parts)
            scales.append(max(1.0, prod(stretches) if kappa else max(map(largest, parts))))
        return scales

    @property
    def growth(self) -> float:
        return max([1.0, *(scale for scale, kappa in zip(self.scales, self.kappa, strict=True) if kappa)])

    @cached_property
    def adjoint(self) -> "Constraints":
        operators = tuple(
            tuple(None if m is None else m.conj().T.copy() for m in operator) for operator in self.operators
        )
        return Constraints(self.sizes, operators, self.kappa)

    def apply(self, k: int, rows: Array) -> Array:
        """Operator k applied to each row."""
        parts = [
            (m, prod(self.sizes[axis + 1 :])) for axis, m in enumerate(self.operators[k]) if m is not None
        ]
        rows = rows.astype(np.result_type(rows, self.dtype), copy=False)
        total = along_axis(*parts[0], rows)
        for part in parts[1:]:
            total += along_axis(*part, rows + self.kappa[k] * total if self.kappa[k] else rows)
        return total

    def gram(self, rows: Array) -> Array:
        """CᴴC applied to each row."""
        total = np.zeros(rows.shape, self.dtype)
        for k in range(len(self.operators)):
            total += self.adjoint.apply(k, self.apply(k, rows))
        return total

    @property
    def entries(self) -> int:
        """A bound on the number of non-zero entries in C."""
        total = 0.0
        for operator, kappa in zip(self.operators, self.kappa, strict=True):
            parts = [kappa * m + identity(m.shape[0]) if kappa else m for m in operator if m is not None]
            per_row = [(m != 0).sum() / m.shape[0] for m in parts]
            total += 1 + prod(per_row) if kappa else sum(per_row)
        return int(total * self.size)

    def dense(self) -> Array:
        unit = np.eye(self.size)
        return np.concatenate([unit[:0], *(self.apply(k, unit).T for k in range(len(self.operators)))])

    def multiplied(self) -> Iterator[Matrix]:
        """Each operator as one matrix."""
        for operator, kappa in zip(self.operators, self.kappa, strict=True):
            yield _multiplied(self.sizes, operator, kappa)

    def sparse(self) -> Matrix:
        from scipy.sparse import vstack

        blocks = (np.zeros((1, self.size)), *self.multiplied())
        return vstack([to_sparse(block) for block in blocks], format="csc")


def _multiplied(sizes: Sequence[int], operator: Sequence[Matrix | None], kappa: float) -> Matrix:
    """An operator on a tensor product, as one matrix."""
    parts = [
        0.0 * identity(size) if part is None else part for size, part in zip(sizes, operator, strict=True)
    ]
    total = parts[0]
    for part in parts[1:]:
        before, after = identity(total.shape[0]), identity(part.shape[0])
        if kappa == 1:  # for a permutation, this keeps every product as sparse as the result
            total = kron(before + total, after + part) - identity(total.shape[0] * part.shape[0])
        else:
            total = kron(total, after) + kron(before + kappa * total, part)
    return total


def _merged(legs: Sequence[Leg], operators: Sequence[tuple[Sequence[Matrix | None], float]]) -> Constraints:
    """Multiply out runs of small axes, and drop the operators that do nothing."""
    runs: list[list[int]] = [[]]
    for axis in reversed(range(len(legs))):  # from the end, so that no stride is short
        size = prod(legs[k].size for k in runs[0])
        if size > 1 and size * legs[axis].size > MERGED_UP_TO:
            runs.insert(0, [])
        runs[0].insert(0, axis)

    def merge(operator: Sequence[Matrix | None], kappa: float, run: list[int]) -> Matrix | None:
        total = _multiplied([legs[k].size for k in run], [operator[k] for k in run], kappa)
        return total if largest(total) else None

    merged = [(tuple(merge(operator, kappa, run) for run in runs), kappa) for operator, kappa in operators]
    kept = [(operator, kappa) for operator, kappa in merged if any(m is not None for m in operator)]
    sizes = tuple(prod(legs[k].size for k in run) for run in runs)
    return Constraints(sizes, tuple(operator for operator, _ in kept), tuple(kappa for _, kappa in kept))
