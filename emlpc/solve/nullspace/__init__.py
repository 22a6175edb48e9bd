"""General solvers, which find the null space of the constraints numerically."""
