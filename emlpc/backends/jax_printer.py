"""The old name of `jax/printer.py`."""

from emlpc.backends.jax.printer import COSTS, emit  # noqa: F401
