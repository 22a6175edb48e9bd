"""The `emlpc` command."""
