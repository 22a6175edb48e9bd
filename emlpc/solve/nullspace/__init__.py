"""Solvers for any group: the invariants as the null space of the stacked constraint operators.

The input is a tensor product of legs, and the output is an orthonormal basis in unitarised coordinates.
Start with `svd.py`, the direct method. `krylov.py` needs only products with the constraints. Two others
shrink the problem before the SVD: `weight_zero.py` to the vectors that a torus (`torus.py`) fixes, and
`orbit_sums.py` to those that the permutations among the generators fix.
"""
