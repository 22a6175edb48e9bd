"""The old name of `jax/primitives.py`."""

from emlpc.backends.jax.primitives import under_mesh  # noqa: F401
