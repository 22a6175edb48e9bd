"""Running rows again in the plain interpreter, to see where they stopped being finite."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from math import sqrt

import numpy as np

from emlpc.algebra.matrices import Array
from emlpc.diagnostics import Code, Diagnostic
from emlpc.ir import blocks, build
from emlpc.ir.blocks import BlockGraph
from emlpc.ir.functions import lookup
from emlpc.ir.scalers import Scaler
from emlpc.ir.signature import REAL
from emlpc.ir.tensors import Tensor
from emlpc.lower.couplings import expand_couplings
from emlpc.lower.program import Lowering, lower
from emlpc.model import Model
from emlpc.passes.units import with_block_outputs
from emlpc.tracing.causes import Cause, cause_of, cause_of_growth
from emlpc.tracing.places import place_of
from emlpc.tracing.values import Values

_MOST_NUMBERS = 2**24  # in the blocks of the rows that are run together; every value is kept
_UNFOLDED = Lowering(tensor_passes=(expand_couplings,))  # so that no product spans two layers


def find_cause(
    model: Model,
    weights: Mapping[str, Array],
    inputs: Mapping[str, Array],
    dtype: str,
    outputs: Iterable[str],
    *,
    scalers: Mapping[str, Scaler] | None = None,
    training: bool = False,
) -> Cause | None:
    """Why these outputs, or their squares, are not finite. None if they are.

    The inputs are (rows, size), in the network's units unless `scalers` are given. For a model with sets,
    they are the arrays of a batch without padding.
    With `training`, dropout and the gradients by the weights are suspects too.
    """
    graph = model.network.graph
    program = lower(_with_singular_values(graph), scalers, _UNFOLDED)
    results = [program.outputs[name] for name in outputs]
    has_dropout = any(isinstance(block.op, blocks.Noise) for block in graph.blocks)
    at_once = 1 + _MOST_NUMBERS // (1 + sum(block.shape.size for block in graph.blocks))
    for dropped in (False, True) if training and has_dropout else (False,):
        for rows in [inputs] if REAL in inputs else _some_rows(inputs, at_once):
            values = Values(program, weights, rows, dtype, dropped)
            cause = _in_values(values, results)
            if training and not cause:
                cause = _in_gradients(values, results)
            if cause:
                return cause._replace(label="where `dropout` gives 0") if dropped else cause
    return None


def explained(model: Model, cause: Cause | None, code: Code, message: str, hint: str = "") -> Diagnostic:
    """A message about a value that is not finite, with its cause and line. `hint` serves if there is none."""
    if cause is None:
        return Diagnostic(code, message, hint=hint)
    place = place_of(model, cause.layer)
    message = f"{message}: `{place.name}` {cause.problem}"
    return Diagnostic(code, message, place.span, cause.label, cause.hint, place.calls)


def _with_singular_values(graph: BlockGraph) -> BlockGraph:
    """`grad(x**0.5, x)` never computes the root itself. As an extra output it is there, to take the blame."""
    ops = ((k, x, x.op) for k, x in enumerate(graph.blocks) if isinstance(x.op, blocks.Pointwise))
    singular = {f"/{k}": x for k, x, op in ops if lookup(op.function, op.exponent).singular}
    return with_block_outputs(graph, singular)


def _some_rows(inputs: Mapping[str, Array], at_once: int) -> Iterator[dict[str, Array]]:
    for start in range(0, len(next(iter(inputs.values()))), at_once):
        yield {name: values[start : start + at_once] for name, values in inputs.items()}


def _in_values(values: Values, results: Sequence[Tensor]) -> Cause | None:
    if first := values.first_not_finite(results):
        return cause_of(values, first)
    # A loss or an error squares the result. A backend's own order of products may overflow sooner, too.
    limit = sqrt(np.finfo(values.dtype).max) / 100
    if values.largest(results) <= limit:
        return None
    first = next(tensor for tensor in values.needed(results) if values.largest([tensor]) > limit)
    problem = f"reaches {values.largest([first]):.2g}, and sums of such squares overflow {values.dtype}"
    return cause_of_growth(values, first, problem)


def _in_gradients(values: Values, results: Sequence[Tensor]) -> Cause | None:
    """Each result's square stands in for its loss."""
    for y in results:
        if first := values.first_not_finite(values.differentiate(build.multiply(y, y))):
            return cause_of(values, first)
    return None
