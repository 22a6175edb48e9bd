"""Where an ONNX graph may use the runtime's quick activations.

onnxruntime's `Sigmoid` and `Elu` are right to 1e-7, but not to a relative 1e-7: sigmoid(-20) is 0, and so
its logarithm is -inf. The spellings that keep the small values take twice the time, and several nodes.
The quick ones are enough for an ordinary hidden layer, whose values are only added up with learned weights.
"""

from emlpc.ir import functions
from emlpc.ir import tensors as t
from emlpc.ir.graphs import downstream
from emlpc.ir.program import Program
from emlpc.ir.sizes import symbols
from emlpc.ir.tensors import Tensor


def hidden_activations(program: Program) -> set[Tensor]:
    """Return the pointwise values in which an absolute error of 1e-7 does no harm.

    Such a value meets learned weights before any output, function or product of data reads it.
    And no function that magnifies small values, such as a logarithm or a division, comes anywhere after it.
    """
    tensors = [statement.tensor for statement in program.statements]
    learned = downstream(tensors, lambda y: isinstance(y.op, t.Parameter), lambda y: not symbols(y.shape))

    exposed = set(program.outputs.values())  # read with no weights in between
    magnified: set[Tensor] = set()
    for y in reversed(tensors):
        singular = isinstance(y.op, t.Map) and functions.lookup(y.op.function, y.op.exponent).singular
        if singular or y in magnified:
            magnified.update(y.inputs)
        if y.op.is_product and not learned.isdisjoint(y.inputs):
            continue
        of_data = y.op.is_product and all(symbols(x.shape) for x in y.inputs)
        if y in exposed or of_data or isinstance(y.op, t.Map | t.Select):
            exposed.update(y.inputs)
    return {y for y in tensors if isinstance(y.op, t.Map)} - exposed - magnified
