"""A compiler for equivariant neural networks."""
