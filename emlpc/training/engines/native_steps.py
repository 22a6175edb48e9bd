"""The native engine. The model, its loss, their gradient and the update are one program."""

from collections.abc import Mapping

import numpy as np

from emlpc.algebra.matrices import Array
from emlpc.data.sampler import EMPTY
from emlpc.ir import build
from emlpc.ir import tensors as t
from emlpc.ir.program import Program
from emlpc.ir.rewriting import transformed
from emlpc.ir.sizes import BATCH, Part, Symbol
from emlpc.ir.tensors import Tensor
from emlpc.lower.reverse import gradients
from emlpc.native.function import aligned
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
        self._own = {
            name: Tensor(t.Parameter(name), (), shape) for name, shape in self.update.layout.shapes.items()
        }
        self._weights = model_tensors(changes, self._own)
        graph, dtype = objective.graph, self.dtype
        self._train = Scan(
            NativeNetwork(graph, dtype, results=self._step, noisy=True, quick_tables=True), LOSS
        )
        self._evaluate = Scan(NativeNetwork(graph, dtype, results=self._loss), LOSS)

    def arranged(self, chunk: Chunk) -> tuple[dict[str, Array], dict[Symbol, Array]]:
        """The arrays with the batches end to end, as `Scan` takes them, and each set's rows in each batch.

        All the samples are joined at once, since making each batch apart would outlast a small model's step.
        """
        samples, signature = chunk.samples, self.objective.signature
        arrays = arrays_of(self.objective.interface._replace(tabled=()), samples)
        arrays, _ = signature.sorted_by_target(arrays, {k: Symbol(x) for k, x in samples.per.items() if x})
        arrays |= signature.pairs(arrays)
        starts = {BATCH: offsets_of((chunk.places != EMPTY).sum(1))}
        starts |= {Symbol(name): offsets[starts[BATCH]] for name, offsets in samples.offsets.items()}
        for name in signature.attended:
            starts[Part.PAIR.of(name)] = offsets_of(samples.counts(name) ** 2)[starts[BATCH]]
        sizes = {rows: np.diff(own) for rows, own in starts.items()}
        for name, index in signature.arguments.items():
            if name in arrays and isinstance(index.into, Symbol) and chunk.used > 1:
                arrays[name] = arrays[name] - starts[index.into][:-1].astype(np.int32).repeat(
                    sizes[index.rows]
                )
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

    def _loss(self, program: Program) -> dict[str, Tensor]:
        return self._from_state({LOSS: self._batch_loss(program)})

    def _step(self, program: Program) -> dict[str, Tensor]:
        loss = self._batch_loss(program)
        total = build.add(
            loss, build.multiply(penalty(self.objective, self._weights), argument(PENALTY_FACTOR))
        )
        found = dict(zip(self._own, gradients(total, list(self._own.values())), strict=True))
        return self._from_state({LOSS: loss, **self.update.results(found, total)})

    def _batch_loss(self, program: Program) -> Tensor:
        return batch_loss(self.objective, _with_weights(program.outputs, self._weights))

    def _from_state(self, results: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """The weights become parts of their vector only now, since a rewrite may skip such a view."""
        return _with_weights(results, self.update.layout.split(self.update.slot(LATEST)))


def _used_part(chunk: Chunk) -> tuple[dict[str, Array], dict[Symbol, Array]]:
    arrays, sizes = chunk.arrays
    return arrays, {rows: counts[: chunk.used] for rows, counts in sizes.items()}


def _with_weights(results: Mapping[str, Tensor], weights: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return transformed(results, lambda y: weights[y.op.name] if isinstance(y.op, t.Parameter) else y)
