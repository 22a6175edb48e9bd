"""Until training reads a `Dataset`."""
