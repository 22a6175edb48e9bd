"""The typed graph and the block graph."""
