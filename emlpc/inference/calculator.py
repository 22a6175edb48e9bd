"""A model as an ASE calculator, for dynamics and relaxations."""

import logging
import os
from collections.abc import Mapping, Sequence
from math import ceil
from typing import Any

import numpy as np

from emlpc.algebra.matrices import Array
from emlpc.backends.interface import interface_of
from emlpc.data.boxes import BOX, boxed_outputs
from emlpc.data.conversion import located
from emlpc.data.edge_lengths import too_short
from emlpc.data.formats.results import with_label_names
from emlpc.data.formats.structure_output import as_ase_has_it
from emlpc.diagnostics.limits import Limit
from emlpc.inference.running import Runner, result_dtype
from emlpc.ir.sets import Edges
from emlpc.ir.sizes import BATCH
from emlpc.model import Model, checked_weights, load
from emlpc.native.choice import chosen_engine, predicts_faster_natively
from emlpc.native.skin import Skins
from emlpc.samples.checking import checked_column
from emlpc.samples.columns import Samples
from emlpc.samples.edges import TooManyEdges
from emlpc.samples.interface import SampleError
from emlpc.samples.joining import Sizes, given_ports, padded_size, samples_of
from emlpc.samples.periodicity import require_images_seen
from emlpc.samples.records import Record, matching, same_key
from emlpc.samples.searching import Search, search_afresh, with_edges
from emlpc.system.extras import require_extra

try:
    from ase.calculators.calculator import Calculator as AseCalculator
    from ase.calculators.calculator import PropertyNotImplementedError, all_changes
    from ase.outputs import Properties, all_outputs
except ImportError:  # `from emlpc import *` must work without ASE. Making a calculator names the extra.
    AseCalculator, all_changes = object, []  # type: ignore[assignment,misc]

# The columns of a file that ASE keeps among a calculator's results, and what sets them on the atoms.
_SETTERS = {"charges": "set_initial_charges", "magmoms": "set_initial_magnetic_moments"}

# Spare edges, as a factor. Padding is computed too, so there is little at first. Once the edges outgrow it,
# the structure is heating or shrinking, and there is enough for whole shells of neighbours to move in.
_FIRST_ROOM, _LATER_ROOM = 1.03, 1.3
_SPARE_ROWS = 128  # beside that factor: a small molecule's edges vary the most, and cost the least
_MOST_WASTE = 2  # a compiled shape serves structures down to this fraction of its size

_FIRST_CHECKS, _MOVE = 16, 0.2  # structures that are all checked; and then a move, over the shortest edge


class _EdgeWatch:
    """Warns once of an edge much shorter than any in the training data.

    A check costs a tenth of a small model's call. So in dynamics it waits until some atom has moved far.
    """

    def __init__(self, model: Model) -> None:
        self._model, self._checks = model, 0
        lengths = [own.min() for own in model.network.shortest.values()]
        self._move = _MOVE * min(lengths) if lengths else None  # None once there is nothing to say
        self._numbers, self._places = np.zeros(0), np.zeros(0)

    def check(self, atoms: Any, sample: Samples) -> None:
        if self._move is None:
            return
        places = np.concatenate([atoms.positions, atoms.cell.array])
        is_same = self._checks >= _FIRST_CHECKS and np.array_equal(atoms.numbers, self._numbers)
        if is_same and np.abs(places - self._places).max() < self._move:
            return
        self._numbers, self._places, self._checks = atoms.numbers, places, self._checks + 1
        if warning := too_short(self._model, sample):
            logging.getLogger("emlpc").warning("%s", warning)
            self._move = None


class Calculator(AseCalculator):
    """`Calculator(checkpoint)` or `Calculator(model, params)`: each output of the model is a property.

    It computes in the weights' type. The energy and the forces come together; any other output is computed
    when it is asked for, or when it was for the structure before. `engine` is `native`, `jax`, or `auto` for
    the faster of them.
    """

    def __init__(
        self,
        model: Model | str | os.PathLike[str],
        params: Mapping[str, Any] | None = None,
        *,
        engine: str = "auto",
    ) -> None:
        require_extra("ase", "ase")
        super().__init__()
        if not isinstance(model, Model):
            model, saved = load(model)
            params = saved if params is None else params
        if params is None:
            raise ValueError("a model holds no weights: write `Calculator(model, params)`")
        self.model, self._params = model, checked_weights(model, params)
        self._interface = interface_of(model.network.graph)
        if not self._interface.sets:
            raise ValueError(f"{model.name} has no set of atoms: declare `set Atom`, and inputs `per Atom`")

        self._outputs = {name: name for name in model.outputs}  # by ASE's name for each property
        for own, kind in all_outputs.items():
            per_atom = getattr(kind, "shapespec", ())[:1] == ("natoms",)
            fitting = [name for name, port in self._interface.outputs.items() if bool(port.per) == per_atom]
            for name in matching(own, fitting)[:1]:
                self._outputs.setdefault(own, name)
        if "energy" in self._outputs:
            self._outputs.setdefault("free_energy", self._outputs["energy"])
        self.implemented_properties = list(self._outputs)
        self._boxed = frozenset(boxed_outputs(model.network.graph, self._interface))
        ports = given_ports(self._interface)
        self._other_ports = {k: ports[k] for k in ports if k.lower() not in ("species", "position", "cell")}

        self.engine = chosen_engine(engine, predicts_faster_natively(model.network.graph))
        self._search: Search = Skins(result_dtype(self._params)) if self.engine == "native" else search_afresh
        self._runners: dict[frozenset[str], Runner] = {}
        self._shapes: list[Sizes] = []
        self._asked: set[str] = set()  # the outputs, for the present structure
        self._asked_before: set[str] = set()
        self._other_inputs: dict[str, Any] = {}
        self._watch = _EdgeWatch(model)
        self._last: tuple[Any, Samples] | None = None  # the atomic numbers, and the sample that they were in

    def __getstate__(self) -> dict[str, Any]:
        """Compiled code cannot be pickled."""
        return self.__dict__ | {"_runners": {}}

    def _get_name(self) -> str:
        return "emlpc"

    def check_state(self, atoms: Any, tol: float | None = None) -> list[str]:
        """ASE compares only the geometry. An input such as `atoms.info["field"]` may change too.

        Without a tolerance the comparison is exact, and several times faster.
        """
        if changes := list(super().check_state(atoms, tol)):
            return changes
        now = self._read_other_inputs(atoms)
        return [name for name in now if not np.array_equal(now[name], self._other_inputs.get(name, ()))]

    def _read_other_inputs(self, atoms: Any) -> dict[str, Any]:
        record = Record(atoms, with_results=False, taken=self._other_ports)
        found = {
            name: record.find(name, port.size, bool(port.per)) for name, port in self._other_ports.items()
        }
        return {name: pair and np.array(pair[1]) for name, pair in found.items()}

    def get_property(self, name: str, atoms: Any = None, allow_calculation: bool = True) -> Any:
        value = super().get_property(name, atoms, allow_calculation)
        if allow_calculation:
            self._asked.add(self._outputs[name])
        return value

    def export_properties(self) -> Any:
        """ASE's `get_properties` takes only the properties that ASE knows."""
        return Properties({name: value for name, value in self.results.items() if name in all_outputs})

    def calculate(
        self, atoms: Any = None, properties: Sequence[str] | None = None, system_changes: Any = all_changes
    ) -> None:
        atoms = self.atoms if atoms is None else atoms
        properties = properties or (["energy"] if "energy" in self._outputs else list(self.model.outputs))
        if unknown := [name for name in properties if name not in self._outputs]:
            raise PropertyNotImplementedError(f"{self.model.name} has no output `{unknown[0]}`")
        if system_changes or system_changes is None:
            self.results = {}
            self._asked, self._asked_before = set(), self._asked
        self.atoms = atoms.copy()
        try:
            self._other_inputs = self._read_other_inputs(atoms)
            found = self._compute(self._wanted({self._outputs[name] for name in properties}))
        except TooManyEdges as error:
            raise located(error, "the structure") from None
        except SampleError as error:
            raise SampleError(
                f"the structure does not fit {self.model.name}: {error.problem}", error.hint
            ) from None

        ports = self._interface.outputs
        found = with_label_names(found, ports)
        self.results |= {name: as_ase_has_it(name, value, ports.get(name)) for name, value in found.items()}
        for own, name in self._outputs.items():
            if name in found and own != name:
                self.results[own] = as_ase_has_it(own, found[name], ports[name])

    def _wanted(self, asked: set[str]) -> frozenset[str]:
        """The outputs to compute, when these are asked for."""
        self._asked |= asked
        wanted = asked | self._asked_before
        together = {self._outputs[name] for name in ("energy", "forces") if name in self._outputs}
        stresses = {self._outputs[name] for name in ("stress", "stresses") if name in self._outputs}
        if wanted & (together | stresses):  # a stress takes the same derivatives
            wanted |= together
        if wanted & stresses and self.atoms.cell.rank < 3:
            if asked & stresses:
                raise PropertyNotImplementedError("a structure without three cell vectors has no stress")
            wanted -= stresses
        return frozenset(wanted)

    def _compute(self, outputs: frozenset[str]) -> dict[str, Array]:
        self._require_no_lost_inputs()
        runner, stress = self._runner(outputs), self._outputs.get("stress")
        sample = self._sample()
        self._watch.check(self.atoms, sample)
        is_periodic = self.atoms.pbc.all()
        if not is_periodic and outputs & self._boxed:
            sample = sample.with_columns({BOX: self.atoms.cell.array.reshape(1, 9)})
        found = runner.batch(sample, self._sizes(sample) if self.engine == "jax" else None)
        if stress and stress in found.columns and stress not in outputs:
            # One that nobody asked for is kept only if it needs no box and no warning.
            is_right = (
                is_periodic and self.atoms.cell.any(1).all() and np.isfinite(found.columns[stress]).all()
            )
            found = found if is_right else found.only(found.columns.keys() - {stress})
        runner.warn_of_not_finite(sample, found, lambda _: "the structure")
        return {name: values if found.per[name] else values[0] for name, values in found.columns.items()}

    def _sample(self) -> Samples:
        """In dynamics only the geometry changes, so only that is read and checked again."""
        interface, atoms, limit = self._interface, self.atoms, Limit.EDGES.current
        if self._other_ports or not self._last or not np.array_equal(atoms.numbers, self._last[0]):
            sample = samples_of(interface, [atoms], limit, self._search)
            self._last = atoms.numbers, sample.only(interface.inputs)
            return sample
        geometry = {"position": atoms.positions, "cell": atoms.cell.array * atoms.pbc[:, None]}
        sample, columns = self._last[1], {}
        for name, port in interface.inputs.items():
            if (values := geometry.get(name.lower())) is not None:
                columns[name] = checked_column(sample, name, port, values if port.per else values[None])
        sample = sample.with_columns(columns)
        require_images_seen(interface, sample, atoms.cell.array[None], atoms.pbc[None])
        return with_edges(interface, sample, limit, self._search)

    def _require_no_lost_inputs(self) -> None:
        """A default must not stand in for a file's column that attaching this calculator has thrown away."""
        for name, port in self._other_ports.items():
            for own, setter in _SETTERS.items() if port.per and self._other_inputs[name] is None else ():
                if same_key(name, own):
                    problem = f"it has no `{name}`, or ASE kept it in the calculator that this one replaced"
                    hint = f"first call `atoms.{setter}(values)`, even if they are the default"
                    raise SampleError(problem, hint)

    def _runner(self, outputs: frozenset[str]) -> Runner:
        """In native code the stress adds little to the forces, so one program has both."""
        if self.engine == "native" and "stress" in self._outputs and self._outputs.get("forces") in outputs:
            outputs |= {self._outputs["stress"]}
        if outputs not in self._runners:
            ordered = [name for name in self.model.outputs if name in outputs]
            self._runners[outputs] = Runner(self.model.only(*ordered), self._params, self.engine, often=True)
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
