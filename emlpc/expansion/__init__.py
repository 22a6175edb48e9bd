"""The tools with which a layer writes itself as blocks.

Input: the blocks that hold a layer's arguments. Output: new blocks, and the weights that they declare.
Start at `builder.py`. `ports.py` finds the blocks within an input or output, and `scales.py` estimates
the sizes of values, from which the initial weights are scaled.
"""
