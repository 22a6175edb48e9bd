"""Certified bases of invariants and equivariant maps: pure, memoised, float64."""
