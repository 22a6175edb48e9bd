"""What a writer is given: a model's results, and the data that they are for."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from emlpc.algebra.matrices import Array
from emlpc.diagnostics import Code, Fault
from emlpc.samples.columns import Samples
from emlpc.samples.interface import Interface
from emlpc.samples.ports import Port

SPREAD = "_std"  # after an output's name, for the standard deviation of a committee


@dataclass(frozen=True)
class Results:
    """`outputs` also has the edges that an output is per. Before they are computed, it is the `inputs`.

    With a `time_step`, the outputs are rollouts of the inputs: (samples, times, size).
    """

    interface: Interface
    inputs: Samples
    outputs: Samples
    columns: Mapping[str, Sequence[str]]  # `--columns`, which renames outputs
    structures: Callable[[], Iterator[Any]] | None = None  # reads the data again, as `ase.Atoms`
    sample_column: str = "sample"
    time_step: float | None = None

    def named(self) -> Samples:
        """Give the outputs with their labels by name."""
        named = with_label_names(self.outputs.columns, {} if self.time_step else self.interface.outputs)
        per = {
            name: self.outputs.per.get(name, self.outputs.per.get(name.removesuffix("_logits")))
            for name in named
        }
        return Samples(self.outputs.size, named, per, self.outputs.offsets)


def unwritable(message: str, hint: str = "") -> Fault:
    return Fault(Code.UNWRITABLE_OUTPUT, message, hint)


def with_label_names(arrays: Mapping[str, Array], ports: Mapping[str, Port]) -> dict[str, Array]:
    """A `OneOf` output becomes its likeliest labels, and its logits move to `NAME_logits`.

    Where a logit is not finite no label is likeliest, and the name is `nan`.
    """
    named = {}
    for name, values in arrays.items():
        labels = ports[name].labels if name in ports else None
        if not labels:
            named[name] = values
            continue
        if f"{name}_logits" in arrays:
            message = f"the logits of `{name}` would be written over the output `{name}_logits`"
            raise unwritable(message, "choose one of them with `--outputs`")
        logits = values.reshape(*values.shape[:-1], values.shape[-1] // len(labels), len(labels))
        likeliest = np.array(labels)[logits.argmax(-1)]
        finite = np.isfinite(logits).all(-1)
        named[name] = likeliest if finite.all() else np.where(finite, likeliest.astype(str), "nan")
        named[f"{name}_logits"] = values
    return named
