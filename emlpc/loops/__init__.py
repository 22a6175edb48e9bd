"""From a tensor program to loops over tiles of rows, which `backends/c` prints.

The input is a few tensors with at most one symbolic axis each, their *rows*. The output is a `Plan` of
`steps.py`: regions that each walk one set's rows, a tile at a time, with their temporaries in cache.
Start at `planner.py`, which runs the passes in order:

    simplify    rewrites the ops that have no loop of their own
    stages      finds which tensors can be computed in one walk over the rows
    recompute   chooses between storing a value for a later walk, and computing it again there
    nests       writes each op as a loop or a matrix product (with `views`, `lanes`, `unroll`, `products`)
    fusion      merges loops, so that values pass in registers
    layouts     transposes the tiles that are read in another order than they were written in
    memory      gives each buffer its place
"""
