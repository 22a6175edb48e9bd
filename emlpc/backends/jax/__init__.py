"""The JAX target. Start at `target.py`.

A package has a form for CPUs and one for GPUs. `platforms.py` chooses between them when code is lowered.
`in_memory.py` serves emlpc itself. `runtime.py` is copied into packages, with all that it imports.
"""
