"""The plan: which tensors each walk over a set computes, and which it stores for later walks.

It knows nothing of tiles, vectors or threads, so native code and JAX's stages for GPUs both follow it.

    shapes      a tensor's rows, and the sizes of one row
    sites       rows that are wide because they have many sites
    simplify    rewrites the ops that have no loop of their own
    stages      finds the walk in which each tensor can be computed
    recompute   chooses between storing a value for a later walk and computing it again there
"""
