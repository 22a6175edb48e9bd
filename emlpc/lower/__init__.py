"""Chooses how to compute each block.

Input: a block graph, and a target's `Lowering`. Output: a tensor program, which a backend only has to print.
Start at `program.py`, which runs the target's passes; `visitor.py` has the general rule for each block. Most
rules are written on `named.py`'s tensors, whose axes have names, so they need not know the order in memory.

`linear/`       linear blocks: matrix products, convolutions and means
`couplings.py`  products of two blocks
`reverse.py`    `grad`
`narrow.py`, `regroup.py`   passes that save work
`messages.py`, `pair_attention.py`, `tables.py`   rules that only some targets list
`eager/`        the choices for PyTorch and ONNX Runtime, by the price of each op
`packing/`      the walk for GPUs, which holds many small blocks as one array
"""
