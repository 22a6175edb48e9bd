"""From a tensor program to loops over its sets.

The input is a few tensors, each with at most one set among its axes: its *rows*. `plan/` decides what each
walk over a set computes and stores. `cpu/` makes a `Schedule` of that, with tiles, vectors and threads.
"""
