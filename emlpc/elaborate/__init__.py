"""Syntax tree to typed graph."""
