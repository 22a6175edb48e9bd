"""Pictures of a basis: entries that share a weight share a colour, and those that are always 0 are white."""

from math import ceil, isqrt, prod

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import hsv_to_rgb
from matplotlib.figure import Figure, SubFigure
from matplotlib.ticker import MaxNLocator

from emlpc.algebra.matrices import Array
from emlpc.algebra.reps.rep import Rep
from emlpc.bases import Basis
from emlpc.diagnostics.limits import Limit
from emlpc.solve.linalg import generic
from emlpc.solve.structure.grids import grid_of

PANELS = 24  # more patterns than this are not drawn one by one
CHANNELS = 8  # on each side of a filter bank
MARKED = 1300  # entries, up to which a minus sign can be read
PIXELS = 2048  # on each side; a larger matrix shows its top left corner


def draw(basis: Basis, sides: tuple[Rep, Rep] | None, title: str) -> Figure:
    """The whole pattern as a matrix. Beside it, the filters on a grid, or else each weight's own pattern."""
    labels, negative = sharing(basis)
    rows, columns = (sides[1].size, sides[0].size) if sides else _matrix_shape(basis.rep)
    count = int(labels.max(initial=-1)) + 1
    filters = _filters(basis.rep, rows)
    apart = 1 < count <= PANELS and min(rows, columns) > 1

    figure = Figure(figsize=(12, 6) if filters is not None or apart else (6.5, 6), layout="constrained")
    figure.suptitle(f"{title}: dimension {basis.dimension:,}", parse_math=False)
    halves = figure.subfigures(1, 2 if filters is not None or apart else 1, squeeze=False)[0]
    whole = np.arange(min(rows, PIXELS))[:, None] * columns + np.arange(min(columns, PIXELS))
    axes = halves[0].subplots()
    _show(axes, labels[whole], negative[whole])
    corner = "" if whole.size == basis.size else f" (the top left corner of {rows}×{columns})"
    axes.set_title(f"one colour for each shared weight{corner}", fontsize=10)
    if sides:
        axes.set(xlabel="input coordinate", ylabel="output coordinate")
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))

    if filters is not None:
        halves[1].suptitle("filters at the middle cell: outputs across, inputs down", fontsize=10)
        for panel, places in zip(
            _panels(halves[1], *filters.shape[:2]), np.concatenate(filters), strict=True
        ):
            _show(panel, labels[places], negative[places])
    elif apart:
        halves[1].suptitle(f"each of the {count} colours alone", fontsize=10)
        across = isqrt(count - 1) + 1
        for label, panel in enumerate(_panels(halves[1], ceil(count / across), across)):
            panel.set_visible(label < count)
            _show(panel, np.where(labels[whole] == label, label, -1), None)
    return figure


def sharing(basis: Basis) -> tuple[Array, Array]:
    """Each entry's class, by first entry (-1 where it is always 0), and whether it opposes that first entry.

    Two entries are in one class when their ratio is the same in every invariant vector.
    """
    Limit.DENSE_BYTES.check(64 * basis.size, f"a picture of `{basis.rep}`")
    first, second = basis.expand(generic(2, basis.dimension))
    lengths = np.hypot(np.abs(first), np.abs(second))
    alive = np.flatnonzero(lengths > max(1e-9, 30 * basis.residual) * lengths.max(initial=0.0))
    ratios = np.arctan((second[alive] / first[alive]).real)
    order = np.argsort(ratios, kind="stable")
    classes = np.empty(len(alive), int)
    classes[order] = np.cumsum(np.diff(ratios[order], prepend=-np.inf) > max(1e-11, 1e3 * basis.residual))
    _, leaders, classes = np.unique(classes, return_index=True, return_inverse=True)
    labels, negative = np.full(basis.size, -1), np.zeros(basis.size, bool)
    labels[alive] = np.argsort(np.argsort(leaders))[classes]
    negative[alive] = (first[alive] / first[alive[leaders]][classes]).real < 0
    return labels, negative


def _matrix_shape(rep: Rep) -> tuple[int, int]:
    """A tensor product is cut between the factors nearest its middle. A sum is one row."""
    sizes = [leg.size for leg in rep.terms[0].summand.legs] if rep.copies == 1 else []
    rows = min((prod(sizes[:k]) for k in range(len(sizes) + 1)), key=lambda n: max(n, rep.size // n))
    return rows, rep.size // rows


def _filters(rep: Rep, rows: int) -> Array | None:
    """For maps from an image to an image, the entries of each filter: (inputs, outputs, height, width)."""
    banks = []
    for (copies, summand), positions in rep.term_positions():
        cells = [k for k, leg in enumerate(summand.legs) if len(grid_of(leg) or ()) == 2]
        if len(cells) != 2 or summand.legs[cells[0]] != summand.legs[cells[1]]:
            continue
        height, width = grid_of(summand.legs[cells[0]]) or ()
        positions = positions.reshape(copies, *(leg.size for leg in summand.legs))
        positions = np.moveaxis(positions, [k + 1 for k in cells], [0, -1])[height // 2 * width + width // 2]
        banks.append(positions.reshape(-1, height, width))
    if not banks or len({bank.shape[1:] for bank in banks}) > 1:
        return None
    bank = np.concatenate(banks)
    outputs, inputs = (np.unique(n, return_inverse=True)[1] for n in divmod(bank[:, 0, 0], rep.size // rows))
    if len(bank) != (inputs.max() + 1) * (outputs.max() + 1):
        return None
    return bank[np.lexsort((outputs, inputs))].reshape(inputs.max() + 1, -1, *bank.shape[1:])[
        :CHANNELS, :CHANNELS
    ]


def _panels(figure: SubFigure, rows: int, columns: int) -> list[Axes]:
    if rows == 1 and columns in (4, 8):  # the turns of one filter, in rows that fill the space
        rows, columns = 2, columns // 2
    return [*figure.subplots(rows, columns, squeeze=False, subplot_kw={"xticks": [], "yticks": []}).flat]


def _show(axes: Axes, labels: Array, negative: Array | None) -> None:
    if not labels.size:
        return
    # After 20 colours that are easily told apart, steps by irrational fractions spread the rest.
    turns = np.multiply.outer(labels, [0.618034, 0.754878, 0.569840]) % 1
    colours = hsv_to_rgb(turns * [1, 0.6, 0.4] + [0, 0.35, 0.6])
    table = colormaps["tab20"](np.r_[0:20:2, 1:20:2])[:, :3]
    colours[labels < len(table)] = table[labels[labels < len(table)]]
    colours[labels < 0] = 1.0
    stretched = max(labels.shape) > 12 * min(labels.shape)
    axes.imshow(colours, interpolation="nearest", aspect="auto" if stretched else "equal")
    if negative is not None and labels.size <= MARKED:
        rows, columns = np.nonzero(negative)
        axes.hlines(rows, columns - 0.25, columns + 0.25, colors="black", linewidths=1.2)
