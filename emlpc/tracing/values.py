"""Every intermediate value of a model on a few rows, and which of them is the first that is not finite."""

from collections.abc import Iterable, Mapping

import numpy as np

from emlpc.algebra.matrices import Array
from emlpc.backends.interface import interface_of
from emlpc.ir import tensors as t
from emlpc.ir.graphs import in_order
from emlpc.ir.interpreter import Interpreter
from emlpc.ir.program import Program
from emlpc.ir.signature import Signature
from emlpc.ir.tensors import Tensor
from emlpc.lower.reverse import gradients


class Values:
    """`layers` gives each tensor's layer, in an order in which they can be computed, and `arrays` its value.

    With `dropped`, dropout drops every copy, and otherwise none.
    """

    def __init__(
        self,
        program: Program,
        weights: Mapping[str, Array],
        inputs: Mapping[str, Array],
        dtype: str,
        dropped: bool = False,
    ) -> None:
        self.graph, self.dtype = program.graph, dtype
        self.layers = {statement.tensor: statement.layer for statement in program.statements}
        for name, y in program.outputs.items():  # the assembly of an output belongs to its last layer
            own = max((block.layer for block in self.graph.results[name]), default=0)
            self.layers |= {x: own for x in in_order([y]) if self.layers[x] == len(self.graph.layers)}
        self._backward: set[Tensor] = set()
        sizes = Signature(interface_of(self.graph)).sizes(inputs)
        self._machine = Interpreter(weights, inputs, dtype, sizes)
        self.arrays = self._machine.values

        self._machine.run(tensor for tensor in self.layers if not tensor.inputs)
        for tensor in self.layers:
            if dropped and isinstance(tensor.op, t.Noise):
                self.arrays[tensor] = np.zeros_like(self.arrays[tensor])
        self._machine.run(tensor for tensor in self.layers if tensor.inputs)

    def differentiate(self, y: Tensor) -> list[Tensor]:
        """Compute y's gradient by each weight. Each step counts to the latest layer that it reads."""
        weights = [tensor for tensor in self.layers if isinstance(tensor.op, t.Parameter)]
        found = gradients(y, weights)
        new = [tensor for tensor in in_order(found) if tensor not in self.layers]
        self._backward.update(new)
        for tensor in new:
            forward = [source for source in tensor.inputs if source not in self._backward]
            layers = [self.layers[source] for source in forward or tensor.inputs]
            self.layers[tensor] = max(layers, default=0)
        self._machine.run(new)
        return found

    def is_derivative(self, tensor: Tensor) -> bool:
        """Whether a `grad` or `differentiate` made it."""
        return tensor in self._backward or self.graph.layers[self.layers[tensor]].op == "grad"

    def is_finite(self, tensor: Tensor) -> bool:
        return bool(np.isfinite(self.arrays[tensor]).all())

    def largest(self, tensors: Iterable[Tensor]) -> float:
        return max((float(np.abs(self.arrays[tensor]).max(initial=0)) for tensor in tensors), default=0.0)

    def needed(self, results: Iterable[Tensor]) -> list[Tensor]:
        """All that the results are computed from, in order."""
        found = set(in_order(results))
        return [tensor for tensor in self.layers if tensor in found]

    def first_not_finite(self, results: Iterable[Tensor]) -> Tensor | None:
        """The earliest tensor from which values that are not finite lead all the way to a result.

        So the infinity in `exp(-1/d)` at d = 0, which does no harm, is not blamed for a later `log(-1)`.
        """
        suspects, first = set(results), None
        for tensor in reversed(self.layers):
            if tensor in suspects and not self.is_finite(tensor):
                suspects.update(tensor.inputs)
                first = tensor
        return first
