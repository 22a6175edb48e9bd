"""The native engine. The model, its loss, their gradient and the update are one program."""

from collections.abc import Mapping
from functools import partial
from typing import NamedTuple

import numpy as np

from emlpc.algebra.matrices import Array
from emlpc.data.sampler import EMPTY
from emlpc.ir import build
from emlpc.ir import tensors as t
from emlpc.ir.program import Program
from emlpc.ir.rewriting import transformed
from emlpc.ir.signature import BLOCK_SIZE, replica
from emlpc.ir.sizes import BATCH, Part, Symbol
from emlpc.ir.tensors import Tensor
from emlpc.lower.reverse import gradients
from emlpc.native.function import aligned
from emlpc.native.jobs import effort_for
from emlpc.native.network import NativeNetwork
from emlpc.native.scan import Scan
from emlpc.samples.columns import offsets_of
from emlpc.samples.joining import arrays_of
from emlpc.training.batches import Chunk
from emlpc.training.engines.stepper import Stepper
from emlpc.training.features import Change, change_arguments, model_tensors
from emlpc.training.loss import LOSS, batch_loss, penalty
from emlpc.training.objective import Objective
from emlpc.training.update import LATEST, PENALTY_FACTOR, Plan, State, argument, key

_WIDEST_VECTOR = 16  # numbers


class NativeStepper(Stepper):
    """A whole chunk is one call, which changes the state in place."""

    def __init__(self, objective: Objective, changes: Mapping[str, Change]) -> None:
        super().__init__(objective, changes, _WIDEST_VECTOR)
        self._fixed = {name: self._placed(x) for name, x in change_arguments(changes).items()}
        graph, layout = objective.graph, self.update.layout
        own = {name: Tensor(t.Parameter(name), (), shape) for name, shape in layout.shapes.items()}
        ports = objective.interface.outputs.items()
        found = {k: argument(f"{k}/found", Symbol(port.per or BATCH), port.size) for k, port in ports}
        weights = model_tensors(changes, own)
        score = _Score(weights, batch_loss(objective, found), layout.split(self.update.slot(LATEST)))
        gradient = {name: argument(f"{name}/gradient", *x.shape) for name, x in own.items()}
        added = build.multiply(penalty(objective, weights), argument(PENALTY_FACTOR))
        step = partial(_step, score, own, added, self.update.results(gradient, argument("total")))
        self._train = Scan(
            NativeNetwork(graph, self.dtype, results=step, noisy=True, quick_tables=True), LOSS
        )
        # Tables would save little of a run's time here, and where they fail, cost one more compilation.
        self._evaluate = Scan(
            NativeNetwork(graph, self.dtype, results=partial(_loss, score), tables=False), LOSS
        )

    def expect(self, numbers: float) -> None:
        self._train.network.effort = self._evaluate.network.effort = effort_for(self.objective.graph, numbers)

    def arranged(self, chunk: Chunk) -> tuple[dict[str, Array], dict[Symbol, Array]]:
        """The arrays with the batches end to end, as `Scan` takes them, and each set's rows in each batch.

        All the samples are joined at once, since making each batch apart would outlast a small model's step.
        """
        samples, signature = chunk.samples, self.objective.signature
        arrays = arrays_of(self.objective.interface._replace(tabled=(), probed=()), samples)
        arrays, _ = signature.for_loops(arrays, {k: Symbol(x) for k, x in samples.per.items() if x})
        starts = {BATCH: offsets_of((chunk.places != EMPTY).sum(1))}
        counts = {Symbol(name): samples.counts(name) for name in samples.offsets}
        for name in signature.attended:
            blocks = -(-samples.counts(name) // BLOCK_SIZE)
            counts |= {Part.BLOCK.of(name): blocks, Part.PAIR.of(name): blocks**2}
        for name, (rows, _) in signature.replicas.items():
            counts |= {replica(name, own): samples.counts(name) * counts.get(own, 1) for own in rows}
        starts |= {rows: offsets_of(own)[starts[BATCH]] for rows, own in counts.items()}
        sizes = {rows: np.diff(own) for rows, own in starts.items()}
        for name, index in signature.arguments.items():
            if name in arrays and isinstance(index.into, Symbol) and chunk.used > 1:
                before = starts[index.into][:-1].astype(np.int32).repeat(sizes[index.rows])
                arrays[name] = arrays[name] - before.reshape(-1, *[1] * (len(index.shape) - 1))
        return arrays, sizes

    def train(self, state: State, chunk: Chunk, start: int, plan: Plan) -> tuple[State, Array]:
        arrays, sizes = _used_part(chunk)
        shared = self._fixed | {key(slot): vector for slot, vector in state.items()}
        each = arrays | self.update.schedule(start + np.arange(chunk.used), plan)
        return state, self._train(shared, each, sizes, self.objective.settings.seed, start)

    def evaluate(self, weights: Array, chunk: Chunk) -> float:
        arrays, sizes = _used_part(chunk)
        return sum(self._evaluate({**self._fixed, key(LATEST): weights}, arrays, sizes).tolist())

    def _placed(self, vector: Array) -> Array:
        return aligned(vector, self.dtype)


class _Score(NamedTuple):
    """The model's `weights` from the optimiser's, the `loss` from its outputs, and the optimiser's weights as
    `parts` of the state. A step is a function of such tensors alone, so that the cache can tell two apart.
    """

    weights: Mapping[str, Tensor]
    loss: Tensor
    parts: Mapping[str, Tensor]

    def of(self, program: Program) -> Tensor:
        outputs = _substituted(program.outputs, t.Parameter, self.weights)
        return _substituted(
            {LOSS: self.loss}, t.Argument, {key(f"{k}/found"): y for k, y in outputs.items()}
        )[LOSS]


def _loss(score: _Score, program: Program) -> dict[str, Tensor]:
    return _substituted({LOSS: score.of(program)}, t.Parameter, score.parts)


def _step(
    score: _Score, own: Mapping[str, Tensor], added: Tensor, update: Mapping[str, Tensor], program: Program
) -> dict[str, Tensor]:
    """The weights become parts of their vector only at the end, since a rewrite may skip such a view."""
    total = build.add(loss := score.of(program), added)
    found = zip(own.items(), gradients(total, list(own.values())), strict=True)
    given = {key(f"{name}/gradient"): build.broadcast(y, x.shape) for (name, x), y in found}
    new = _substituted(update, t.Argument, {**given, key("total"): total})
    return _substituted({LOSS: loss, **new}, t.Parameter, score.parts)


def _used_part(chunk: Chunk) -> tuple[dict[str, Array], dict[Symbol, Array]]:
    arrays, sizes = chunk.arrays
    return arrays, {rows: counts[: chunk.used] for rows, counts in sizes.items()}


def _substituted(
    results: Mapping[str, Tensor], kind: type[t.Argument | t.Parameter], values: Mapping[str, Tensor]
) -> dict[str, Tensor]:
    return transformed(results, lambda y: values.get(y.op.name, y) if isinstance(y.op, kind) else y)
