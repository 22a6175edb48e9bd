"""Typed graph to block graph."""
