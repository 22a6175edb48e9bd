"""Exact bases for permutation groups, periodic grids and direct products."""
