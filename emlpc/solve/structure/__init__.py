"""Exact solvers for groups that permute coordinates, perhaps with signs. They need no threshold.

The input is legs whose images are signed permutations. The output labels each index tuple with its orbit,
since an invariant is constant on orbits. Start with `orbits.py`, which serves any such group. `partitions.py`
only counts, for S(n) and A(n), and `grids.py` finds convolutions. `clusters.py` first separates the axes on
which different factors of a direct product act.
"""
