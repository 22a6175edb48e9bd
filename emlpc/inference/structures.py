"""One model on a structure that moves, as in dynamics: it keeps its neighbour lists and compiled shapes."""

import logging
from collections.abc import Callable, Mapping
from math import ceil
from typing import Any, TypeVar

import numpy as np

from emlpc.algebra.matrices import Array
from emlpc.backends.interface import interface_of
from emlpc.data.boxes import BOX, boxed_outputs
from emlpc.data.edge_lengths import too_short
from emlpc.diagnostics.limits import Limit
from emlpc.inference.hessian import Hessian
from emlpc.inference.moving import Moving, can_move
from emlpc.inference.running import Runner, result_dtype
from emlpc.ir.sets import Edges
from emlpc.ir.sizes import BATCH
from emlpc.model import Model, checked_weights
from emlpc.native.choice import Engine, chosen_engine, or_with_jax
from emlpc.native.skin import Skins
from emlpc.samples.checking import checked_column
from emlpc.samples.columns import Samples
from emlpc.samples.joining import Sizes, given_ports, padded_size, samples_of
from emlpc.samples.periodicity import require_images_seen
from emlpc.samples.records import same_key
from emlpc.samples.searching import Search, search_afresh, with_edges

T = TypeVar("T")

# Spare edges, as a factor. Padding is computed too, so there is little at first. Once the edges outgrow it,
# the structure is heating or shrinking, and there is enough for whole shells of neighbours to move in.
_FIRST_ROOM, _LATER_ROOM = 1.03, 1.3
_SPARE_ROWS = 128  # beside that factor: a small molecule's edges vary the most, and cost the least
_MOST_WASTE = 2  # a compiled shape serves structures down to this fraction of its size

_FIRST_CHECKS, _MOVE = 16, 0.2  # structures that are all checked; and then a move, over the shortest edge


class Member:
    """One member of a calculator. `names` has its output for each of ASE's properties."""

    def __init__(
        self, model: Model, weights: Mapping[str, Array], engine: str, names: Mapping[str, str]
    ) -> None:
        graph, weights = (
            model.network.graph,
            {k: x.copy() for k, x in checked_weights(model, weights).items()},
        )
        self._model, self._weights, self._names = model, weights, names
        self._interface = interface_of(graph)
        if not self._interface.sets:
            raise ValueError(f"{model.name} has no set of atoms: declare `set Atom`, and inputs `per Atom`")
        self._boxed = frozenset(boxed_outputs(graph, self._interface))
        ports = given_ports(self._interface)
        self.other_ports = {k: ports[k] for k in ports if k.lower() not in ("species", "position", "cell")}
        self.engine, self._asked_engine = chosen_engine(engine), engine
        self._search: Search = Skins(result_dtype(weights)) if self.engine == "native" else search_afresh
        self._runners: dict[frozenset[str], Runner] = {}
        self._hessian: Hessian | None = None
        self._shapes: list[Sizes] = []
        self._watch = _EdgeWatch(model)
        self._moving: dict[frozenset[str], Moving | None] = {}  # for the outputs, while this is the same:
        self._identity: object = None
        self._last: tuple[Any, Samples] | None = None  # the atomic numbers, and the sample that they were in

    def __getstate__(self) -> dict[str, Any]:
        """Compiled code cannot be pickled."""
        return self.__dict__ | {"_runners": {}, "_hessian": None, "_moving": {}}

    def on_an_engine(self, work: Callable[["Member"], T]) -> T:
        """Do the work. Where `auto` finds that the native code does not build, JAX takes over for good."""

        def attempt(engine: Engine) -> T:
            if engine != self.engine:
                self.engine, self._search, self._runners, self._hessian = engine, search_afresh, {}, None
                self._moving = {}
            return work(self)

        return or_with_jax(attempt, self.engine, self._asked_engine)

    def results(self, atoms: Any, outputs: frozenset[str], identity: object) -> dict[str, Array]:
        """`identity` is equal for structures that differ only in their positions and their cell's vectors."""
        if identity != self._identity:
            self._identity, self._moving = identity, {}
        if outputs not in self._moving:
            self._moving[outputs] = self._set_up(atoms, outputs)
        moving = self._moving[outputs]
        found, is_due = moving(atoms) if moving else None, self._watch.is_due(atoms)
        if found and not is_due:
            return found
        sample = self._sample(atoms)
        if is_due:
            self._watch.check(sample)
        return found or self._results(atoms, sample, outputs)

    def _set_up(self, atoms: Any, outputs: frozenset[str]) -> Moving | None:
        if self.engine != "native" or (outputs & self._boxed and not atoms.pbc.all()):
            return None
        runner = self._runner(outputs)
        if not can_move(runner.interface, atoms.pbc.any()):
            return None
        kept = runner.model.outputs if atoms.pbc.all() else outputs
        return Moving(runner, self._sample(atoms), kept, self._search)

    def _results(self, atoms: Any, sample: Samples, outputs: frozenset[str]) -> dict[str, Array]:
        runner, stress = self._runner(outputs), self._names.get("stress")
        is_periodic = atoms.pbc.all()
        if not is_periodic and outputs & self._boxed:
            sample = sample.with_columns({BOX: atoms.cell.array.reshape(1, 9)})
        found = runner.batch(sample, self._sizes(sample) if self.engine == "jax" else None)
        if stress and stress in found.columns and stress not in outputs:
            # One that nobody asked for is kept only if it needs no box and no warning.
            is_right = is_periodic and atoms.cell.any(1).all() and np.isfinite(found.columns[stress]).all()
            found = found if is_right else found.only(found.columns.keys() - {stress})
        runner.warn_of_not_finite(sample, found, lambda _: "the structure")
        return {name: values if found.per[name] else values[0] for name, values in found.columns.items()}

    def hessian(self, atoms: Any) -> Array | None:
        """Give None for a model without positions in space, or without forces and an energy."""
        inputs, outputs = self._interface.inputs, self._interface.outputs
        places = [k for k, port in inputs.items() if same_key(k, "positions") and port.per and port.size == 3]
        sizes = {self._names.get("forces"): 3, self._names.get("energy"): 1}
        sources = [name for name, size in sizes.items() if name and outputs[name].size == size]
        if not (places and sources):
            return None
        if not self._hessian:
            self._hessian = Hessian(self._model, self._weights, self.engine, sources[0], places[0])
        hessian = self._hessian(sample := self._sample(atoms))
        if self._watch.is_due(atoms):
            self._watch.check(sample)
        if not np.isfinite(hessian).all():
            logging.getLogger("emlpc").warning("the Hessian of %s is not finite here", self._model.name)
        return hessian

    def _sample(self, atoms: Any) -> Samples:
        """A structure as a sample. In dynamics only the geometry is read and checked again."""
        interface, limit = self._interface, Limit.EDGES.current
        if self.other_ports or not self._last or not np.array_equal(atoms.numbers, self._last[0]):
            sample = samples_of(interface, [atoms], limit, self._search)
            self._last = atoms.numbers, sample.only(interface.inputs)
        else:
            geometry = {"position": atoms.positions, "cell": atoms.cell.array * atoms.pbc[:, None]}
            sample, columns = self._last[1], {}
            for name, port in interface.inputs.items():
                if (values := geometry.get(name.lower())) is not None:
                    columns[name] = checked_column(sample, name, port, values if port.per else values[None])
            sample = sample.with_columns(columns)
            require_images_seen(interface, sample, atoms.cell.array[None], atoms.pbc[None])
            sample = with_edges(interface, sample, limit, self._search)
        return sample

    def _runner(self, outputs: frozenset[str]) -> Runner:
        """A runner for these outputs.

        In native code the stress adds little to the forces, so one program has both.
        """
        if self.engine == "native" and "stress" in self._names and self._names.get("forces") in outputs:
            outputs |= {self._names["stress"]}
        if outputs not in self._runners:
            model = self._model.only(*(name for name in self._model.outputs if name in outputs))
            self._runners[outputs] = Runner(model, self._weights, self.engine, often=True)
        return self._runners[outputs]

    def _sizes(self, sample: Samples) -> Sizes:
        """A shape that has been compiled, if one fits without much waste; or else a new one."""
        counts = {name: sample.rows(name) for name in self._interface.sets}
        edges = [name for name, one in self._interface.sets.items() if isinstance(one, Edges)]
        elements = {name: padded_size(count) for name, count in counts.items() if name not in edges}
        alike = [shape for shape in self._shapes if elements.items() <= shape.items()]
        fitting = [shape for shape in alike if all(counts[name] <= shape[name] for name in edges)]
        if fitting:
            best = min(fitting, key=lambda shape: sum(shape.values()))
            if sum(best.values()) <= _MOST_WASTE * (sum(counts.values()) + 4 * _SPARE_ROWS):
                return best
        room = _LATER_ROOM if alike and not fitting else _FIRST_ROOM
        padded = {name: padded_size(ceil(room * counts[name]) + _SPARE_ROWS) for name in edges}
        self._shapes.append({BATCH: 1, **elements, **padded})
        return self._shapes[-1]


class _EdgeWatch:
    """Warns once of an edge much shorter than any in the training data.

    A check costs a tenth of a small model's call. So in dynamics it waits until some atom has moved far.
    """

    def __init__(self, model: Model) -> None:
        self._model, self._checks = model, 0
        lengths = [own.min() for own in model.network.shortest.values()]
        self._move = _MOVE * min(lengths) if lengths else None  # None once there is nothing to say
        self._numbers, self._places = b"", np.zeros(0)

    def is_due(self, atoms: Any) -> bool:
        if self._move is None:
            return False
        places, numbers = np.concatenate([atoms.positions, atoms.cell.array]), atoms.numbers.tobytes()
        is_same = self._checks >= _FIRST_CHECKS and numbers == self._numbers
        if is_same and np.abs(places - self._places).max() < self._move:
            return False
        self._numbers, self._places, self._checks = numbers, places, self._checks + 1
        return True

    def check(self, sample: Samples) -> None:
        if warning := too_short(self._model, sample):
            logging.getLogger("emlpc").warning("%s", warning)
            self._move = None
