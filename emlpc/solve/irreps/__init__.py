"""Decomposition into irreducible representations, and the maps that Schur's lemma then gives.

The input is two tensor products of legs. The output is their shared irreducibles, each with the maps onto
its copies, or None if a rep is not completely reducible. Start with `decomposition.py`, which takes a product
one factor at a time. `splitting.py` does one such step, and `maps.py` turns the result into a layer's basis.
`couplings.py` does the same for a product of reducible fibres.
"""
