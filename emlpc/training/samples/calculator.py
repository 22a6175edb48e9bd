"""A model as an ASE calculator, for dynamics and relaxations."""

import os
from collections.abc import Mapping, Sequence
from math import ceil
from typing import Any

import numpy as np

from emlpc.algebra.matrices import Array
from emlpc.backends.interface import interface_of
from emlpc.diagnostics.limits import Limit
from emlpc.ir.sets import Neighbours
from emlpc.model import Model, checked_weights, load
from emlpc.native.choice import chosen_engine, predicts_faster_natively
from emlpc.native.skin import Skins
from emlpc.samples.batches import padded_size
from emlpc.samples.edges import TooManyEdges
from emlpc.samples.interface import SampleError
from emlpc.samples.preparing import Sample, Search, prepare, search_afresh
from emlpc.samples.structures import Structure, given_ports, periodic_cell, same_key
from emlpc.system.extras import require_extra
from emlpc.training.samples.dataset import located
from emlpc.training.samples.periodicity import warn_of_lost_images
from emlpc.training.samples.running import Runner, Sizes, samples_dtype
from emlpc.training.samples.structure_output import as_ase_has_it
from emlpc.training.table_output import with_label_names

try:
    from ase.calculators.calculator import Calculator as AseCalculator
    from ase.calculators.calculator import PropertyNotImplementedError, all_changes
except ImportError:  # `from emlpc import *` must work without ASE. Making a calculator names the extra.
    AseCalculator, all_changes = object, []  # type: ignore[assignment,misc]

_STANDARD = ("energy", "forces", "stress")

# Spare edges, as a factor. Padding is computed too, so there is little at first. Once the edges outgrow it,
# the structure is heating or shrinking, and there is enough for whole shells of neighbours to move in.
_FIRST_ROOM, _LATER_ROOM = 1.03, 1.3
_SPARE_ROWS = 128  # beside that factor: a small molecule's edges vary the most, and cost the least
_MOST_WASTE = 2  # a compiled shape serves structures down to this share of its size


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
        self._outputs |= {own: name for name in model.outputs for own in _STANDARD if same_key(own, name)}
        if "energy" in self._outputs:
            self._outputs.setdefault("free_energy", self._outputs["energy"])
        self.implemented_properties = list(self._outputs)

        self.engine = chosen_engine(engine, predicts_faster_natively(model.network.graph))
        self._search: Search = (
            Skins(samples_dtype(self._params)) if self.engine == "native" else search_afresh
        )
        self._runners: dict[frozenset[str], Runner] = {}
        self._shapes: list[Sizes] = []
        self._asked: set[str] = set()  # the outputs, for the present structure
        self._asked_before: set[str] = set()
        self._other_inputs: dict[str, Array] = {}
        self._has_warned = False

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

    def _read_other_inputs(self, atoms: Any) -> dict[str, Array]:
        structure = Structure(atoms, with_results=False)
        ports = given_ports(self._interface)
        others = [name for name in ports if name.lower() not in ("species", "position", "cell")]
        return {name: np.array(structure.get(name, ports[name])) for name in others}

    def get_property(self, name: str, atoms: Any = None, allow_calculation: bool = True) -> Any:
        value = super().get_property(name, atoms, allow_calculation)
        if allow_calculation:
            self._asked.add(self._outputs[name])
        return value

    def calculate(
        self, atoms: Any = None, properties: Sequence[str] = ("energy",), system_changes: Any = all_changes
    ) -> None:
        atoms = self.atoms if atoms is None else atoms
        if unknown := [name for name in properties if name not in self._outputs]:
            raise PropertyNotImplementedError(f"{self.model.name} has no output `{unknown[0]}`")
        if system_changes:
            self.results = {}
            self._asked, self._asked_before = set(), self._asked
        self.atoms = atoms.copy()
        self._other_inputs = self._read_other_inputs(atoms)

        asked = {self._outputs[name] for name in properties}
        self._asked |= asked
        together = {self._outputs[name] for name in ("energy", "forces") if name in self._outputs}
        wanted = asked | self._asked_before
        stress = self._outputs.get("stress")
        if wanted & together or stress in wanted:  # the stress takes the same derivatives
            wanted |= together
        if stress in wanted and atoms.cell.rank < 3:
            if stress in asked:
                raise PropertyNotImplementedError("a structure without three cell vectors has no stress")
            wanted.remove(stress)
        try:
            found = self._compute(frozenset(wanted))
        except TooManyEdges as error:
            raise located(error, "the structure") from None
        except SampleError as error:
            raise SampleError(
                f"the structure does not fit {self.model.name}: {error.problem}", error.hint
            ) from None

        found = with_label_names(found, self._interface.outputs)
        for name, value in found.items():
            self.results[name] = as_ase_has_it(name, value, self._interface.outputs.get(name))
        for own, name in self._outputs.items():
            if name in found:
                self.results[own] = as_ase_has_it(own, found[name], self._interface.outputs[name])

    def _compute(self, outputs: frozenset[str]) -> dict[str, Array]:
        stress = self._outputs.get("stress")
        runner = self._runner(outputs)
        sample = prepare(self._interface, self.atoms, Limit.EDGES.current, self._search)
        if not self._has_warned:
            self._has_warned = warn_of_lost_images(self.atoms, self._interface, "the structure")
        sizes = self._sizes(sample) if self.engine == "jax" else None
        [found] = runner([sample], sizes)
        if stress in found and stress not in outputs and not self._is_stress_of_the_box(found[stress]):
            del found[stress]
        runner.warn_of_not_finite([sample], [found], lambda _: "the structure")

        if stress in outputs and not self.atoms.pbc.all():
            found[stress] = runner([self._in_its_box(sample)], sizes)[0][stress]
        return found

    def _runner(self, outputs: frozenset[str]) -> Runner:
        """In native code the stress adds little to the forces, so one program has both."""
        if self.engine == "native" and "stress" in self._outputs and self._outputs.get("forces") in outputs:
            outputs |= {self._outputs["stress"]}
        if outputs not in self._runners:
            ordered = [name for name in self.model.outputs if name in outputs]
            self._runners[outputs] = Runner(self.model.only(*ordered), self._params, self.engine, often=True)
        return self._runners[outputs]

    def _is_stress_of_the_box(self, stress: Array) -> bool:
        """Whether one that nobody asked for can be kept as it is, with no second run and no warning."""
        return bool(periodic_cell(self.atoms).any(1).all() and np.isfinite(stress).all())

    def _in_its_box(self, sample: Sample) -> Sample:
        """The model's cell has no volume for a slab, whose stress ASE takes over its box, vacuum and all."""
        cells = [
            one.cell for one in self._interface.sets.values() if isinstance(one, Neighbours) and one.cell
        ]
        return sample._replace(
            inputs={**sample.inputs, **dict.fromkeys(cells, self.atoms.cell.reshape(1, 9))}
        )

    def _sizes(self, sample: Sample) -> Sizes:
        """A shape that has been compiled, if one fits without much waste; or else a new one."""
        counts = sample.counts
        elements = {name: padded_size(count) for name, count in counts.items() if name not in sample.edges}
        alike = [shape for shape in self._shapes if elements.items() <= shape.items()]
        fitting = [shape for shape in alike if all(counts[name] <= shape[name] for name in sample.edges)]
        if fitting:
            best = min(fitting, key=lambda shape: sum(shape.values()))
            if sum(best.values()) <= _MOST_WASTE * (sum(counts.values()) + 4 * _SPARE_ROWS):
                return best
        room = _LATER_ROOM if alike and not fitting else _FIRST_ROOM
        edges = {name: padded_size(ceil(room * counts[name]) + _SPARE_ROWS) for name in sample.edges}
        self._shapes.append({"batch": 1, **elements, **edges})
        return self._shapes[-1]
