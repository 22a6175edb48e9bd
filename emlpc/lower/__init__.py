"""Block graph to tensor program."""
