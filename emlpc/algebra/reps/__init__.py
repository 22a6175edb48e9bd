"""Representations, and the constructions that make one from another."""
