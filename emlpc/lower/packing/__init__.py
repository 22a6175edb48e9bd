"""Lowering a layer of many small blocks as a few wide operations, for a device on which a kernel is dear.

Input: a layer's blocks. Output: where their entries lie in packs, which are arrays (entries, rows).
Start at `layers.py`, which decides whether to pack a layer, and takes its blocks in stages: one matrix
product for all the linear blocks that are ready, one gather for all the products, and so on.

`terms.py`    sparse sums of products, as arrays of indices
`entries.py`  each block, entry by entry, as such terms
`packs.py`    the packs, and how terms are computed from them
`matrices.py` the dense matrices, which are all filled from the weights at once
`regions.py`, `fusing.py`   the blocks that one of cuEquivariance's kernels can compute, and the walk for them
"""
