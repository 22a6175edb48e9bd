"""Whether data has the targets that a run needs, and what the user should know of it."""

from collections.abc import Iterator

import numpy as np

from emlpc.data.dataset import Dataset
from emlpc.data.formats.chunks import bad_data, listed
from emlpc.training.settings import Settings


def targets_of(data: Dataset) -> list[str]:
    """The outputs that have data; under `--ode`, the inputs."""
    return list(data.interface.inputs) if data.wanted.timed else data.targets


def check_targets(data: Dataset, settings: Settings, like: Dataset | None = None) -> None:
    """With `like`, the data is to validate what is trained on that."""
    ports = list(data.interface.inputs if settings.ode else data.interface.outputs)
    wanted, present = targets_of(like) if like else ports, targets_of(data)
    if not any(name in present and settings.weight.get(name, 1) for name in wanted):
        hint = f"the loss is taken on {listed(wanted)}; `--columns` reads data of another name"
        raise bad_data(data.source, "there is no data for any output that has a weight", hint)
    for name in wanted:
        if name not in present and (name in settings.loss or settings.weight.get(name, 0)):
            raise bad_data(
                data.source, f"no sample has `{name}`", f"`--columns {name}=KEY` reads another key"
            )
        if settings.ode and data.whole.columns[name].shape[1] < 2:
            hint = "give an `.npz` file whose arrays have the shape (trajectories, times, ...)"
            raise bad_data(data.source, f"`{name}` has no time axis, which `--ode` needs", hint)


def gaps(data: Dataset) -> Iterator[str]:
    """A sentence for each output that lacks some or all of its data."""
    for name in data.wanted.outputs:
        if name not in data.targets:
            yield f"`{name}` has no data, so it is not trained"
            continue
        known = data.known(name)
        entries = data.counts(data.whole.per[name]) * data.whole.columns[name].shape[1]
        if lacking := np.count_nonzero((known == 0) & (entries > 0)):
            yield f"{lacking:,} of the {data.size:,} samples lack `{name}`, and are not scored on it"
        total = entries[known > 0].sum()
        if missing := total - known.sum():
            yield f"{missing:,} of the {total:,} values of `{name}` are missing, and are skipped"
