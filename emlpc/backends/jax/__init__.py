"""The JAX target. Start at `target.py`."""
