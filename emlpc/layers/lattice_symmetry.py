"""What a group must do to a lattice: map it to itself, or with steerable kernels only keep lengths."""

from collections.abc import Sequence

import numpy as np

from emlpc.algebra.groups.group import Group
from emlpc.algebra.reps.lattices import axis_legs, axis_matrix
from emlpc.diagnostics import Code, Fault

_GROUPS = {1: "`O(1)`", 2: "`C(4)` or `D(4)`", 3: '`PointGroup("m-3m")`'}  # for a hint, by the number of axes
_STEERABLE = "give `convolve` steerable kernels, as in `support=5, frequencies=3`"


def spelt(sizes: Sequence[int]) -> str:
    return f"lattice({', '.join(map(str, sizes))})"


def _suitable(axes: int) -> str:
    return f"{_GROUPS[axes]}, or `Trivial({axes})`" if axes in _GROUPS else f"`Trivial({axes})`"


def _between_cells(name: str, hint: str) -> Fault:
    label = "it takes cells to places between cells"
    return Fault(Code.SETS, f"{name} does not map a lattice to itself", hint, label)


def require_axes(group: Group, sizes: Sequence[int]) -> None:
    """The group has a real coordinate for each axis, and keeps their lengths."""
    axes, legs = len(sizes), axis_legs(group, len(sizes))
    if legs is None:
        found = ", ".join(str(factor.size) for factor in group.factors)
        message = f"`{spelt(sizes)}` needs a coordinate for each of its axes, but `V` of {group} has {found}"
        hint = f"give one size for each coordinate, or use a group such as {_suitable(axes)}"
        if len(group.factors) > 1:
            message = f"the first factors of {group} must have the {axes} axes, but their sizes are {found}"
            hint = "put the factors that move the cells first, as in `D(4) * S(3)`"
        raise Fault(Code.SETS, message, hint)
    for leg, factor in zip(legs, group.factors, strict=False):
        if leg.is_complex or leg.units is not None or not leg.is_orthogonal:
            within = f"to act within each cell, write `Trivial({axes}) * {factor.name}`"
            raise _between_cells(factor.name, f"use a group such as {_suitable(axes)}; {within}")


def require_symmetric(group: Group, sizes: Sequence[int]) -> None:
    """The group maps the lattice to itself: it only swaps axes of equal sizes, and reverses axes."""
    axes, legs = len(sizes), axis_legs(group, len(sizes)) or []
    for leg, factor in zip(legs, group.factors, strict=False):
        if leg.permutations is None:
            raise _between_cells(factor.name, f"{_STEERABLE}; or use a group such as {_suitable(axes)}")
    for k in range(len(group.generators)):
        for first, second in np.argwhere(axis_matrix(legs, k)):
            if sizes[first] != sizes[second]:
                message = f"{group} does not map `{spelt(sizes)}` to itself"
                label = f"it takes an axis of {sizes[first]} cells to one of {sizes[second]}"
                padded = spelt([max(sizes)] * axes)
                hint = f"pad the data to `{padded}`, or use a group that only reverses axes"
                raise Fault(Code.SETS, message, hint, label)
