"""Data parallelism: every device of every host holds the weights, and a part of each batch."""

import socket
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import jax
import numpy as np
from jax.experimental.multihost_utils import process_allgather
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec, Sharding

from emlpc.diagnostics import Code, Fault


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
        """Along the second axis. Each host takes its own rows of the same chunk."""
        return _place(chunk, self._split)


def _place(arrays: Any, sharding: Sharding) -> Any:
    if sharding.is_fully_addressable:
        return jax.device_put(arrays, sharding)
    return jax.tree.map(lambda x: jax.make_array_from_callback(x.shape, sharding, x.__getitem__), arrays)


def is_first_host() -> bool:
    return jax.process_index() == 0


def on_any_host(condition: bool) -> bool:
    """The same answer on every host. All must ask at the same point of a run."""
    if jax.process_count() == 1:
        return condition
    return bool(process_allgather(np.uint8(condition)).any())


def from_first_host(number: int) -> int:
    """Host 0's number, on every host. All must ask at the same point of a run."""
    if jax.process_count() == 1:
        return number
    return int(process_allgather(np.int32(number))[0])


def require_agreement(description: str) -> None:
    """Hosts that differ would average unrelated gradients, or wait for each other for ever."""
    if jax.process_count() > 1:
        checksums = process_allgather(np.uint32(zlib.crc32(description.encode())))
        if len(set(checksums.tolist())) > 1:
            message = "the hosts differ in their model, data, settings or checkpoint"
            raise Fault(Code.TRAINING, message, "give each the same files and flags, apart from `--host`")


@contextmanager
def joined(coordinator: str, hosts: int, host: int) -> Iterator[None]:
    """Host 0 listens at the coordinator's address, and on no other interface.

    The hosts must leave the block together: JAX aborts those that wait 300 s for another.
    """
    if host == 0:  # JAX would abort the process
        address, _, port = coordinator.rpartition(":")
        family = socket.AF_INET6 if ":" in address else socket.AF_INET
        try:
            socket.create_server((address.strip("[]"), int(port)), family=family).close()
        except OSError as error:
            message = f"host 0 cannot listen at `{coordinator}`: {error.strerror}"
            raise Fault(Code.TRAINING, message, "give `--coordinator` a free port of this machine") from None
    jax.config.update("jax_enable_preemption_service", False)  # it would take SIGTERM, and do nothing
    jax.distributed.initialize(
        coordinator, hosts, host, cluster_detection_method="deactivate", coordinator_bind_address=coordinator
    )
    yield
    jax.distributed.shutdown()
