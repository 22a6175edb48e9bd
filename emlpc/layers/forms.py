"""A fibre's form: the one invariant inner product by which `rmsnorm` and `attention` measure it."""

from dataclasses import dataclass, field, replace

import numpy as np

from emlpc.algebra.matrices import Array
from emlpc.algebra.reps.homogeneous import is_homogeneous
from emlpc.algebra.reps.rep import Rep
from emlpc.algebra.reps.summand import Summand
from emlpc.diagnostics import Code, Fault
from emlpc.expansion.builder import Builder, labels_of
from emlpc.ir.blocks import Block
from emlpc.layers import hints
from emlpc.layers.checks import keeps_lengths
from emlpc.layers.pairing import pairings


@dataclass(frozen=True, eq=False)
class Form:
    """⟨x, y⟩ = xᵀ · matrix · y, on balanced coordinates. No matrix stands for the identity."""

    matrix: Array | None = field(default=None, repr=False)

    @property
    def is_symmetric(self) -> bool:
        """A fibre's only form is symmetric or antisymmetric, since its transpose is invariant too."""
        return self.matrix is None or bool(np.vdot(self.matrix, self.matrix.T) > 0)

    def dense(self, size: int) -> Array:
        return np.eye(size) if self.matrix is None else self.matrix

    def applied(self, b: Builder, y: Block) -> Block:
        """matrix · y on each fibre, so that the form becomes a plain sum of products."""
        if self.matrix is None:
            return y
        labels = labels_of(y.shape, fibre="left")
        return b.couple(
            [(y, labels)], replace(labels, fibre=("out",)), {}, tensor=self.matrix[None, :, :, None]
        )


def form_of(fibre: Summand, layer: str, otherwise: str = "") -> Form:
    """Euclidean if the group keeps the fibre's lengths, and else its only form, scaled as in `inner`.

    `otherwise` is the hint for a fibre that has none, or several.
    """
    if keeps_lengths(fibre):
        return Form()
    one = Rep.of(fibre.legs[0].group, [(1, fibre)])
    forms = [form for pairing in pairings(one, one) for form in pairing.forms]
    if len(forms) == 1:
        return Form(forms[0])
    found = f"{len(forms)} invariant forms" if forms else "no invariant form"
    message = f"`{layer}` needs one way to measure `{fibre}`, and under {one.group} it has {found}"
    hint = (
        otherwise or "`select` the summands that have one, such as `Scalar`, and `concat` the rest afterwards"
    )
    raise Fault(Code.NOT_ORTHOGONAL, message, hints.POINT_HINT if is_homogeneous(fibre) else hint)
