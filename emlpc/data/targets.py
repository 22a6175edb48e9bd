"""An output's data, checked, and in the order of the samples' own elements."""

import numpy as np

from emlpc.algebra.matrices import Array
from emlpc.data.request import Wanted
from emlpc.ir.signature import Role
from emlpc.samples.checking import bad_entry, checked_column
from emlpc.samples.columns import Samples
from emlpc.samples.interface import SampleError

_SKIP_HINT = "`--skip-missing` leaves an output's missing values out of the loss"


def checked_target(wanted: Wanted, layout: Samples, name: str, given: Array, weights: Array | None) -> Array:
    """Floats of the shape (rows, size): numbers, or the indices of labels or classes. NaN is left out.

    `layout` has the sizes of the output's set. An entry of a sample whose weight is 0 is NaN too.
    """
    port, classes = wanted.interface.outputs[name], wanted.classes.get(name)
    width = int(np.prod(given.shape[1:]))
    if port.labels:
        port = port._replace(size=port.size // len(port.labels))
    elif classes:
        rep = f"class labels, {' or '.join(map(str, classes))} a row"
        port = port._replace(rep=rep, size=width if width in classes else next(iter(classes)), axes=())
    try:
        values = checked_column(layout, name, port, given, gaps=True)
    except SampleError as error:
        if width == 1 and port.size > 1 and not (classes or port.labels or layout.offsets):
            error.hint = f"if these are class labels, pass `--loss {name}=cross_entropy`"
        raise

    unused = False if weights is None else layout.spread(weights == 0, port.per)[:, None]
    missing = np.isnan(values)
    if not wanted.reading.skip_missing and (wrong := missing & np.logical_not(unused)).any():
        raise bad_entry(layout, name, port, wrong, f"`{name}` is missing, or is not finite", _SKIP_HINT)
    if classes:
        count = classes[port.size]
        wrong = ~(missing | unused | ((values >= 0) & (values < count) & (values == np.floor(values))))
        if wrong.any():
            problem = f"`{name}` is {values[wrong][0]:g}, which is not a class label from 0 to {count - 1}"
            raise bad_entry(layout, name, port, wrong, problem)
    return np.where(unused, np.nan, values) if np.any(unused) else values


def given_order(name: str, edges: str, samples: Samples, given: Samples) -> Array:
    """Find each computed edge's row in the data, which lists the same edges in an order of its own."""
    ours = [samples.owners(edges), *(samples.columns[role.of(edges)] for role in (Role.SOURCE, Role.TARGET))]
    keys, shift = [edges], samples.columns.get(Role.SHIFT.of(edges))
    if shift is not None and shift.any():
        ours, keys = [*ours, shift], [*keys, f"{edges}_shift"]
    if missing := [key for key in keys if key not in given.columns]:
        problem = f"`{name}` is for each edge of `{edges}`, but there is no `{missing[0]}`"
        raise SampleError(problem, "give the edges too, as `predict` writes them", 0)
    if (wrong := samples.counts(edges) != given.counts(edges)).any():
        k = int(wrong.argmax())
        counts = given.counts(edges)[k], samples.counts(edges)[k]
        raise SampleError(f"`{name}` has {counts[0]} rows, but `{edges}` has {counts[1]} elements", "", k)

    found = np.column_stack(ours).astype(float)
    try:
        parts = [given.owners(edges), *(given.columns[key].astype(float) for key in keys)]
        stated = np.column_stack(parts).reshape(found.shape)
    except (TypeError, ValueError):
        raise SampleError(f"`{edges}` is not an array of sources and targets", "", 0) from None
    _, kinds = np.unique(np.concatenate([found, stated]), axis=0, return_inverse=True)
    own, theirs = np.split(kinds.ravel(), 2)
    rows = np.full(2 * len(own), -1)
    rows[theirs] = np.arange(len(theirs))
    if (rows[own] < 0).any():
        sample, source, target = found[rows[own].argmin(), :3]
        raise SampleError(f"`{edges}` lacks the edge from {source:g} to {target:g}", "", int(sample))
    return rows[own]
