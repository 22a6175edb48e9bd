"""The operators and built-in functions of compile time: values in, and a value or a `Fault` out.

They see no syntax. Start at `builtins.py`, which turns a Python function's signature into the checks of its
arguments. To add a built-in, write it in the `*_functions.py` of its subject and list it in `FUNCTIONS`
there. The built-in layers are not here, but in `emlpc.layers`.
"""
