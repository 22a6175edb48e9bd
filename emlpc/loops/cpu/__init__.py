"""The CPU's schedule of a plan: loops over tiles of rows, with their temporaries in cache.

The output is a `Schedule` of `steps.py`, which `backends/c` prints. `scheduler.py` runs the passes in order:

    tiling      chooses the rows of a tile, and the direction of each op's vectors
    nests       writes each op as a loop or a matrix product (with `views`, `unroll` and `matmuls`)
    fusion      merges loops, so that values pass in registers
    layouts     transposes the tiles that are read in another order than they were written in
    strips      takes a row that is too wide for the cache a few sites at a time
    threads     shares out the work that has no rows
    memory      gives each buffer its place
"""
