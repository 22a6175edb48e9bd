"""Certified bases of invariants and equivariant maps: pure, memoised, float64.

The input is summands from `algebra/`. The output is a basis: of the equivariant linear maps between two
(`maps`), of the Clebsch–Gordan coefficients of three (`couplings`), or of a rep's invariants (`solve_rep`).
The first two are in balanced coordinates, as a model is, and the last is in the written ones.

Start with `invariants.py`, which chooses a method, and `equivariant.py`, which does so for maps. The methods
are in `structure/` (permutations), `irreps/` (Schur's lemma) and `nullspace/` (any group). `prepare/` makes
their constraints, and `certify.py` refuses an answer that is in doubt. docs/solving.md has the overview.
"""

from emlpc.solve.equivariant import all_couplings, check_maps, couplings, forms, maps, spans_only

__all__ = ["all_couplings", "check_maps", "couplings", "forms", "maps", "spans_only"]
