"""Between the data's units and the network's. Origins and scalers come out in float64, before rounding."""

from collections.abc import Mapping
from functools import cached_property, lru_cache

import numpy as np

from emlpc.algebra.matrices import Array
from emlpc.backends.interface import interface_of
from emlpc.data.boxes import BOX, boxed_outputs, has_vacuum, in_boxes
from emlpc.data.request import WEIGHT
from emlpc.model import Model
from emlpc.samples.columns import Samples
from emlpc.samples.origins import Origins, centred, moved
from emlpc.samples.scaling import to_data, to_network


class Units:
    """The conversions of one model."""

    def __init__(self, model: Model) -> None:
        self.graph, self.scalers = model.network.graph, model.network.scalers
        self.interface = interface_of(self.graph)
        self._ports = {**self.interface.inputs, **self.interface.outputs}
        # A solver adds the outputs to the inputs, so outputs that are points would not follow a shift.
        moves_states = model.network.time_step is not None
        self._may_centre = not (moves_states and any(port.points for port in self.interface.outputs.values()))

    @cached_property
    def boxed(self) -> tuple[str, ...]:
        return boxed_outputs(self.graph, self.interface)

    def to_network(self, samples: Samples, dtype: str) -> tuple[Samples, Origins]:
        """The inputs, edges, targets and weights, and the origins that were taken out."""
        near, origins = centred(self.interface, samples) if self._may_centre else (samples, {})
        columns = {}
        with np.errstate(over="ignore"):  # what is not finite is traced afterwards
            for name, values in near.columns.items():
                if name in self.scalers:
                    values = to_network(self.graph, self.scalers, name, values, samples)
                if name == WEIGHT or not name.startswith("/"):
                    columns[name] = values.astype(dtype, copy=False) if values.dtype.kind == "f" else values
        return Samples(samples.size, columns, samples.per, samples.offsets), origins

    def to_data(
        self, found: Mapping[str, Array], samples: Samples, origins: Origins, strict: bool = True
    ) -> Samples:
        """What the network gave for the samples, in float64. `strict` is that of `scaling.to_data`."""
        columns = {k: to_data(self.graph, self.scalers, k, x, samples, strict) for k, x in found.items()}
        per = {name: self._ports[name].per for name in columns}
        return moved(self._ports, Samples(samples.size, columns, per, samples.offsets), origins, 1)


units_of = lru_cache(maxsize=8)(Units)


def in_network_units(model: Model, samples: Samples, dtype: str) -> Samples:
    """Samples to train on. A slab that has data for a stress gets its whole box as its cell."""
    units = units_of(model)
    if BOX in samples.columns and has_vacuum(units.interface, samples):
        has_data = np.zeros(samples.size, bool)
        for name in samples.columns.keys() & units.boxed:
            has_data |= samples.summed(~np.isnan(samples.columns[name]).all(1), samples.per[name]) > 0
        samples = in_boxes(units.interface, samples, has_data)
    return units.to_network(samples, dtype)[0]
