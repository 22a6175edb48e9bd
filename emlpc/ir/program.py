"""A whole tensor program: its tensors in an order in which they can be computed."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

from emlpc.ir.blocks import BlockGraph
from emlpc.ir.graphs import downstream
from emlpc.ir.tensors import Tensor


@dataclass(frozen=True)
class Statement:
    """A tensor and the layer that first needs it. `rep` is set if it is a block of that layer's result.

    `layer` indexes the graph's layers. One past the last stands for the assembly of the outputs.
    """

    tensor: Tensor
    layer: int
    rep: str = ""


@dataclass(frozen=True, eq=False)
class Program:
    """`statements` holds every tensor once, layer by layer and after its inputs.

    Each output has the shape (rows, size). `ways` says in a few words how each layer was lowered.
    """

    graph: BlockGraph
    statements: tuple[Statement, ...]
    outputs: Mapping[str, Tensor]
    ways: Mapping[int, tuple[str, ...]]

    @cached_property
    def on_data(self) -> tuple[Statement, ...]:
        """The work that must be done for each batch."""
        found = downstream((statement.tensor for statement in self.statements), lambda y: y.op.is_data)
        return tuple(statement for statement in self.statements if statement.tensor in found)

    @cached_property
    def on_weights(self) -> tuple[Statement, ...]:
        """The rest, such as expanding kernels. It can all run first, and once for any number of batches."""
        on_data = set(self.on_data)
        return tuple(statement for statement in self.statements if statement not in on_data)
