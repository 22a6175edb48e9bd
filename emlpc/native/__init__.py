"""The native engine: a model's tensors as C, compiled by the machine's compiler and called from Python.

Its input is a block graph with weights, and its output is arrays. Start at `network.py`. `compiled.py` makes
one program, with the compiler of `toolchain.py`. `function.py` calls it, and `team.c` shares the call.

    keys.py, packs.py            the cache's keys; and compiling each kernel only once
    scan.py, scan.c              a program on many batches in turn, as the steps of training
    choice.py, jobs.py           which engine `auto` is; and how much compilation a job repays
    skin.py, skin.c              the edges of a moving structure, without a search at each step
    bound.py                     `model.bind`, for single rows
    in_jax.py                    `model.native()`: a JAX primitive, whose rules are in `derivatives.py`
    residuals.py                 what its forward pass keeps for its gradient
    xla_call.py, xla_call.c      one such program, called through XLA's foreign function interface

Only `in_jax.py` and `xla_call.py` import JAX.
"""
