"""Tracing a value that is not finite to the first layer that gave one, and to its line of the source."""
