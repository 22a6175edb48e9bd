"""Maps through shared irreducibles, taken back from the unitarised coordinates to the legs' own."""

import numpy as np

from emlpc.algebra.groups.group import Group
from emlpc.algebra.matrices import Array
from emlpc.algebra.memo import memoised
from emlpc.algebra.reps.leg import Leg
from emlpc.solve.certify import certified_residual
from emlpc.solve.irreps.decomposition import Isotypic, shared
from emlpc.solve.linalg import along_axes, cleaned, generic
from emlpc.solve.prepare.action import action


def through_irreducibles(
    group: Group, source: tuple[Leg, ...], target: tuple[Leg, ...]
) -> list[tuple[Array, Array, Array]] | None:
    """`into`, `onto` and `ends` for each shared irreducible; None if the reps do not split."""
    pairs = shared(group, source, target)
    if pairs is None:
        return None
    found = []
    for inputs, outputs in pairs:
        into, _, ends = _intertwiners(group, source, inputs)
        _, onto, _ = _intertwiners(group, target, outputs)
        found.append((into, onto, ends))
    if found:
        # One generic map through each irreducible, from a mix of its copies to a mix of its copies.
        mixed = [[np.tensordot(generic(len(side)), side, 1) for side in arrays] for arrays in found]
        sample = sum(onto.T @ end @ into for into, onto, end in mixed)
        certified_residual(target + tuple(leg.dual for leg in source), np.ravel(sample))
    return found


def _intertwiners(group: Group, legs: tuple[Leg, ...], part: Isotypic) -> tuple[Array, Array, Array]:
    """`into`, `onto` and `ends` for one side's copies of an irreducible.

    They depend on that side alone, so that a layer's change of basis undoes that of the layer before.
    """
    into, onto = _in_own_coordinates(legs, part.copies)
    ends = part.irrep.ends
    for base in _bases(group, legs):
        pairs = shared(group, legs, (base,)) if base.size == part.irrep.size else None
        for whole in (
            whole for ours, whole in pairs or () if np.array_equal(ours.irrep.operators, part.irrep.operators)
        ):
            [forward], [back] = _in_own_coordinates((base,), whole.copies)
            into, onto, ends = back.T @ into, forward.T @ onto, back.T @ ends @ forward
            return cleaned(into), cleaned(onto), cleaned(ends)
    return cleaned(into), cleaned(onto), cleaned(ends)


def _in_own_coordinates(legs: tuple[Leg, ...], copies: Array) -> tuple[Array, Array]:
    """The rows that read the copies from the legs' own coordinates, and those that write them back."""
    sizes, actions = [leg.size for leg in legs], [action(leg) for leg in legs]
    into = along_axes([None if a.change is None else a.change.T for a in actions], sizes, copies)
    return into, along_axes([a.back for a in actions], sizes, copies)


@memoised
def _bases(group: Group, legs: tuple[Leg, ...]) -> list[Leg]:
    """The reps whose coordinates an irreducible takes, if it is equivalent to one: V, then V.T."""
    acting = sorted({index for leg in legs for index in leg.support})
    bases = [Leg.base(group, index) for index in acting]
    return [rep for base in bases if not base.is_complex for rep in (base, base.dual)]
