"""Certified bases of invariants and equivariant maps: pure, memoised, float64."""

from emlpc.solve.equivariant import all_couplings, check_maps, couplings, maps

__all__ = ["all_couplings", "check_maps", "couplings", "maps"]
