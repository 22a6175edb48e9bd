"""The old name of `jax/printer.py`."""

from emlpc.backends.jax.printer import files as emit  # noqa: F401
from emlpc.lower.costs import Costs

COSTS = Costs(pads=True)
