"""The last stage: from a tensor program (`ir.program.Program`) to the files of a package.

Each target has a printer, whose `emit` returns file names with their bytes. Start at `jax_printer.py`.
The JAX and PyTorch printers spell single ops, `listing.py` arranges them into a Python function for each
layer, and `package.py` puts those into the target's template (`*_package.py.in`) and writes the folder.
`onnx_printer.py` builds a graph instead, after `onnx_rewrites.py` has replaced the ops that ONNX lacks.
All three multiply as `lower/contractions.py` plans: see `products.py`, and `jax_products.py` for JAX.

A JAX package also has a form for GPUs: `jax_platforms.py` chooses it, and `jax_stages.py` prints its stages.

The compiler never imports the runtimes, or any other file here that imports JAX. It copies them into
packages, which run without emlpc. `loader.py` imports such a package from memory, for `Model.apply`.
"""
