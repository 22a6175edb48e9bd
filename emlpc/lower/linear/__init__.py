"""Lowering a linear block, y[o] = Σ w[i, k, o] · basis[k] · x[i], to a few matrix products.

Input: the block, and its inputs' values. Output: its value. Start at `block.py`. It asks `routes.py` for
the cheapest way to apply each factor of a basis, lets `term.py` write each term as matrix products,
and joins the products that end alike. `partitions.py` has the means and diagonals of S(n).
"""
