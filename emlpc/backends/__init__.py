"""The last stages: from a block graph to the files of a package. Start at `target.py`, the one interface.

Each target has a folder, whose `target.py` lists its passes and costs, and whose printer spells the tensor
program. JAX and PyTorch spell single ops, `listing.py` arranges them into a Python function for each layer,
and `package.py` puts those into the target's template. ONNX builds a graph instead, and C prints loops.
The first three multiply as `lower/contractions.py` plans: see `arrangements.py`, and `jax/einsums.py`.

The compiler never imports a file here that imports JAX or PyTorch. It copies them into packages, which run
without emlpc. `loader.py` imports such a package from memory.
"""
