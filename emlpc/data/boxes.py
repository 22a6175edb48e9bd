"""The stress of a slab, a wire or a molecule. ASE takes it over the whole box, vacuum and all.

A model's `cell` has zeros where a structure does not repeat, and so no volume. No edge has a shift along such
a direction, so once the edges are found, the box can stand in for the cell and change nothing but the volume.
"""

import numpy as np

from emlpc.algebra.matrices import Array
from emlpc.ir.blocks import BlockGraph
from emlpc.ir.learned import is_derivative
from emlpc.samples.checking import cell_inputs
from emlpc.samples.columns import Samples
from emlpc.samples.interface import Interface

BOX = "/box"  # the column of the cell with all three vectors


def boxed_outputs(graph: BlockGraph, interface: Interface) -> tuple[str, ...]:
    """The stresses: outputs with ASE's names for them, and any other derivative per sample but a vector."""
    if not any(interface.inputs[cell].size == 9 for cell in cell_inputs(interface)[:1]):
        return ()

    return tuple(
        name
        for name, port in interface.outputs.items()
        if name.lower() in ("stress", "stresses")
        or (not port.per and port.size != 3 and is_derivative(graph, name))
    )


def has_vacuum(interface: Interface, samples: Samples) -> bool:
    return bool((samples.columns[BOX] != samples.columns[cell_inputs(interface)[0]]).any())


def in_boxes(interface: Interface, samples: Samples, chosen: Array | bool = True) -> Samples:
    """The samples, with the box as the cell of the chosen ones."""
    cell = cell_inputs(interface)[0]
    boxes = np.where(np.reshape(chosen, (-1, 1)), samples.columns[BOX], samples.columns[cell])
    return samples.with_columns({cell: boxes})
