"""Chooses how to compute each block.

Input: a block graph, and a backend's `Costs`. Output: a tensor program, which a backend only has to print.
Start at `program.py`, which visits the blocks in order and then runs the rewrites. Most lowerings are
written on `named.py`'s tensors, whose axes have names, so they need not know the order in memory.

`linear/`       linear blocks: matrix products, convolutions and means
`couplings.py`  products of two blocks
`reverse.py`    `grad`
`packing/`, `stages.py`   for GPUs: many small blocks as one array, and large batches in chunks
`narrow.py`, `regroup.py`, `schedule.py`   rewrites that save work
"""
