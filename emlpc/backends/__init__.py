"""Printers of the tensor program."""
