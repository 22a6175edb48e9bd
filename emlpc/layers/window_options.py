"""`convolve`'s `support`, `stride`, `dilation` and `padding`, as a window for each axis."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import combinations
from typing import Any, NamedTuple

from emlpc.algebra.groups.group import Group
from emlpc.algebra.reps.lattices import axis_leg
from emlpc.diagnostics import Code, Fault
from emlpc.ir.windows import Window
from emlpc.layers.lattice_symmetry import spelt
from emlpc.layers.lattices import require_positive

_PADDINGS = ("zeros", "periodic", "none")
_SEARCHED = 16  # how far a hint looks for an option or a size that works


class _Axis(NamedTuple):
    window: Window
    size: int
    padded: bool

    @property
    def count(self) -> int:  # type: ignore[override]
        return self.window.count(self.size, self.padded)

    def works(self, **changes: Any) -> bool:
        """Whether the windows can lie symmetrically, after these changes to them."""
        window = replace(self.window, **changes)
        return window.is_centred(self.size, window.count(self.size, self.padded))


def placed_windows(
    group: Group, sizes: Sequence[int], options: Mapping[str, Any]
) -> tuple[tuple[Window, ...], list[int]]:
    """The window along each axis, and the number of them. Each option is one value, or one for each axis."""
    listed = [_for_each_axis(group, sizes, name, value) for name, value in options.items()]
    axes = []
    for size, support, stride, dilation, padding in zip(sizes, *listed, strict=True):
        require_positive(support=support, stride=stride, dilation=dilation)
        if padding not in _PADDINGS:
            raise Fault(Code.BAD_VALUE, f'`padding` is "zeros", "periodic" or "none", not "{padding}"')
        window = Window(support, stride, dilation, padding == "periodic")
        axes.append(_Axis(window, size, padding != "none"))
    if not all(axis.works() for axis in axes):
        raise _off_centre(axes)
    return tuple(axis.window for axis in axes), [axis.count for axis in axes]


def _for_each_axis(group: Group, sizes: Sequence[int], name: str, value: Any) -> Sequence[Any]:
    """Axes that the group turns into each other must agree, but for the padding of axes of unequal sizes."""
    if isinstance(value, int | str):
        return [value] * len(sizes)
    if len(value) != len(sizes):
        message = f"`{name}` has {len(value)} entries, but `{spelt(sizes)}` needs {len(sizes)}"
        raise Fault(Code.ARGUMENTS, message, "give one entry for each axis, or a single value for them all")
    mixed = axis_leg(group, len(sizes)).mixed_sets
    for a, b in combinations(range(len(sizes)), 2):
        if mixed[a] == mixed[b] and value[a] != value[b] and (name != "padding" or sizes[a] == sizes[b]):
            message = f"{group} turns axis {a + 1} into axis {b + 1}, so they need the same `{name}`"
            hint = f"write `{_option(name, [value[a]])}`, or use a group that keeps these axes apart"
            raise Fault(Code.SUPPORT, message, hint + ", such as `D(2)`" * (len(sizes) == 2))
    return value


def _option(name: str, values: Sequence[int | str]) -> str:
    texts = [f'"{value}"' if isinstance(value, str) else str(value) for value in values]
    return f"{name}={texts[0]}" if len(set(texts)) == 1 else f"{name}=[{', '.join(texts)}]"


def _off_centre(axes: Sequence[_Axis]) -> Fault:
    """The error for windows that cannot lie symmetrically. Its hint has the nearest values that can."""
    fixes = []
    for name in ("support", "stride"):
        values = []
        for axis in axes:  # axes with equal windows keep equal ones
            alike = [other for other in axes if other.window == axis.window]
            near = _around(getattr(axis.window, name))
            values += [value for value in near if all(x.works(**{name: value}) for x in alike)][:1]
        if len(values) == len(axes):
            fixes.append(f"`{_option(name, values)}`")
    nearest = []
    for axis in axes:
        least = axis.size if axis.padded else max(axis.size, axis.window.extent)
        nearest += [size for size in _around(least) if axis._replace(size=size).works()][:1]
    if len(nearest) == len(axes):
        fixes.append(f"a `{spelt(nearest)}` here")

    hint = f"the nearest that work: {', or '.join(fixes)}" if fixes else "write `support=1, stride=1`"
    lattice = spelt([axis.size for axis in axes])
    for window in (axis.window for axis in axes if axis.count < 1):
        message = f"a window {window.extent} cells wide does not fit in `{lattice}` without padding"
        return Fault(Code.SUPPORT, message, hint)
    names = ["support", "stride", "dilation"][: 2 + any(axis.window.dilation > 1 for axis in axes)]
    options = ", ".join(f"`{_option(name, [getattr(axis.window, name) for axis in axes])}`" for name in names)
    message = f"windows with {options} cannot lie symmetrically on `{lattice}`"
    return Fault(Code.SUPPORT, message, hint, "they would move the centre by half a cell")


def _around(number: int) -> list[int]:
    """The positive integers near one, nearest first, and the larger before the smaller."""
    near = range(number + _SEARCHED, max(number - _SEARCHED, 0), -1)
    return sorted(near, key=lambda other: abs(other - number))
