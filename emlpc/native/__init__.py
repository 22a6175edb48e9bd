"""The native engine: a model's tensors as C, compiled by the machine's compiler and called from Python.

Its input is a block graph with weights, and its output is arrays. Start at `network.py`. `function.py` calls
one compiled program, `toolchain.py` compiles and caches, and `team.c` shares a call among threads.
Nothing here imports JAX but `in_jax.py`.
"""
