"""The JAX target. Start at `printer.py`."""
