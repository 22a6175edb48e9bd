"""The built-in layers. Each is written in one place, in three parts:

- a typing rule, which admits only what commutes with the group, and gives a node of the typed graph;
- `expand`, which writes the layer as blocks;
- `meaning`, its slow and obvious definition, against which the compiled code is tested.

Input: a layer's arguments, as nodes and constants. Output: a node, or a `Fault` that offers the fix.
Start at `op.py`, and then read `norms.py` as an example. `LAYERS` maps each name to its rule.
"""

from importlib import import_module
from pkgutil import iter_modules

from emlpc.layers.op import LAYERS

# A module enters its own layers in `LAYERS`, so a new file needs no line here.
for _module in iter_modules(__path__):
    import_module(f"{__name__}.{_module.name}")

__all__ = ["LAYERS"]
