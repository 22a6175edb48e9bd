"""The compiler's three intermediate representations, as plain immutable data.

`typed.py`    the typed graph: a node for each layer, with the representation of its result
`blocks.py`   the block graph: direct sums are split, and no group is left; `bases.py` has its bases of maps
`tensors.py`  the tensor program: array operations, ready to be printed for a backend

`functions.py` is the one table of pointwise functions, which all three share. `graphs.py` walks them.
`signature.py` types a program's arguments, and `rewriting.py` rewrites its tensors.
docs/architecture.md follows a small model through all three.
"""
