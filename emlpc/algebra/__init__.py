"""Groups and representations, as immutable values."""
