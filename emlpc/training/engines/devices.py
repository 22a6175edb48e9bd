"""Data parallelism: every device of every host holds the weights, and a part of each batch."""

from typing import Any

import jax
import numpy as np
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec, Sharding


class Devices:
    def __init__(self) -> None:
        devices = jax.devices()
        self.count = len(devices)
        self.everywhere: Sharding = jax.device_put(0, jax.local_devices()[0]).sharding
        self._split: Sharding = self.everywhere
        if self.count > 1:  # without a mesh, the emitted code has faster kernels on a CPU
            mesh = Mesh(np.array(devices), ("batch",), axis_types=(AxisType.Auto,))
            self.everywhere = NamedSharding(mesh, PartitionSpec())
            self._split = NamedSharding(mesh, PartitionSpec(None, "batch"))

    def replicate(self, arrays: Any) -> Any:
        return _place(arrays, self.everywhere)

    def split(self, chunk: Any) -> Any:
        """Split a chunk along its second axis. Each host takes its own rows of the same chunk."""
        return _place(chunk, self._split)


def _place(arrays: Any, sharding: Sharding) -> Any:
    if sharding.is_fully_addressable:
        return jax.device_put(arrays, sharding)
    return jax.tree.map(lambda x: jax.make_array_from_callback(x.shape, sharding, x.__getitem__), arrays)
