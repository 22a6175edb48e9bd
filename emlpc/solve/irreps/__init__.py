"""Decomposition into irreducible representations, and the maps that Schur's lemma then gives."""
