"""Certified bases of invariants and equivariant maps: pure, memoised, float64."""

from emlpc.solve.equivariant import couplings, maps

__all__ = ["couplings", "maps"]
