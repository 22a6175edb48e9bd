"""What the hosts of one run must decide together. A process that has not imported JAX is the only host."""

import socket
import sys
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from emlpc.algebra.matrices import Array
from emlpc.diagnostics import Code, Fault


def host_count() -> int:
    jax = sys.modules.get("jax")
    return jax.process_count() if jax and jax.distributed.is_initialized() else 1


def is_first_host() -> bool:
    return host_count() == 1 or sys.modules["jax"].process_index() == 0


def on_any_host(condition: bool) -> bool:
    """The same answer on every host. All must ask at the same point of a run."""
    return condition if host_count() == 1 else bool(_from_each_host(np.uint8(condition)).any())


def from_first_host(value: ArrayLike) -> Array:
    """Host 0's value, on every host. All must ask at the same point of a run."""
    return np.asarray(value) if host_count() == 1 else _from_each_host(np.asarray(value)[None])[0, 0]


def require_agreement(description: str) -> None:
    """Hosts that differ would average unrelated gradients, or wait for each other for ever."""
    if host_count() > 1:
        checksums = _from_each_host(np.uint32(zlib.crc32(description.encode())))
        if len(set(checksums.tolist())) > 1:
            message = "the hosts differ in their model, data, settings or checkpoint"
            raise Fault(Code.TRAINING, message, "give each the same files and flags, apart from `--host`")


def _from_each_host(number: Any) -> Array:
    from jax.experimental.multihost_utils import process_allgather

    return process_allgather(number)


@contextmanager
def joined(coordinator: str, hosts: int, host: int) -> Iterator[None]:
    """Host 0 listens at the coordinator's address, and on no other interface.

    The hosts must leave the block together: JAX aborts those that wait 300 s for another.
    """
    import jax

    if host == 0:  # JAX would abort the process
        address, _, port = coordinator.rpartition(":")
        family = socket.AF_INET6 if ":" in address else socket.AF_INET
        try:
            socket.create_server((address.strip("[]"), int(port)), family=family).close()
        except OSError as error:
            message = f"host 0 cannot listen at `{coordinator}`: {error.strerror}"
            raise Fault(Code.TRAINING, message, "give `--coordinator` a free port of this machine") from None
    # That service would take SIGTERM, and do nothing. JAX 0.8.0 has no switch for it.
    if "jax_enable_preemption_service" in jax.config.values:
        jax.config.update("jax_enable_preemption_service", False)
    jax.distributed.initialize(
        coordinator, hosts, host, cluster_detection_method="deactivate", coordinator_bind_address=coordinator
    )
    yield
    jax.distributed.shutdown()
