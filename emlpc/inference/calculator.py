"""A model, or a committee of them, as an ASE calculator, for dynamics and relaxations."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, TypeVar

import numpy as np

from emlpc.algebra.matrices import Array
from emlpc.data.conversion import located
from emlpc.data.formats.results import SPREAD, with_label_names
from emlpc.data.formats.structure_output import as_ase_has_it
from emlpc.inference.committee import Committee
from emlpc.inference.structures import Member
from emlpc.samples.edges import TooManyEdges
from emlpc.samples.interface import SampleError
from emlpc.samples.records import Record, matching
from emlpc.system.extras import require_extra

try:
    from ase import Atoms
    from ase.calculators.calculator import Calculator as AseCalculator
    from ase.calculators.calculator import PropertyNotImplementedError, all_changes
    from ase.calculators.singlepoint import SinglePointCalculator
    from ase.outputs import Properties, all_outputs
except ImportError:  # `from emlpc import *` must work without ASE. Making a calculator names the extra.
    AseCalculator, all_changes = object, []  # type: ignore[assignment,misc]

T = TypeVar("T")


class Calculator(AseCalculator):
    """`Calculator(checkpoint)` or `Calculator(model, params)`: each output of the model is a property.

    A list of checkpoints, or of pairs `(model, params)`, is a committee. Each output is then their mean, and
    `NAME_std` is their standard deviation.

    It computes in the weights' type. The energy and the forces come together; any other output is computed
    when it is asked for, or when it was for the structure before. `engine` is `native`, `jax`, or `auto` for
    the faster of them.
    """

    def __init__(self, model: Any, params: Any = None, *, engine: str = "auto") -> None:
        require_extra("ase", "ase")
        super().__init__()
        self._committee = Committee.of(model, params)
        self.model, self._ports = self._committee.model, self._committee.ports()

        self._outputs = {name: name for name in self.model.outputs}  # by ASE's name for each property
        for own, kind in all_outputs.items():
            per_atom = getattr(kind, "shapespec", ())[:1] == ("natoms",)
            fitting = [name for name in self.model.outputs if bool(self._ports[name].per) == per_atom]
            for name in matching(own, fitting)[:1]:
                self._outputs.setdefault(own, name)
        if "energy" in self._outputs:
            self._outputs.setdefault("free_energy", self._outputs["energy"])
        spreads = self._outputs.items() if self._committee.has_spread else ()
        self._aliases = {own + SPREAD: name + SPREAD for own, name in spreads} | self._outputs
        self._outputs = {own + SPREAD: name for own, name in spreads} | self._outputs
        self.implemented_properties = list(self._outputs)
        self._together = {self._outputs[name] for name in ("energy", "forces") if name in self._outputs}
        self._stresses = {self._outputs[name] for name in ("stress", "stresses") if name in self._outputs}

        self._members = [Member(*member, engine, self._outputs) for member in self._committee.members]
        self._asked: set[str] = set()  # the outputs, for the present structure
        self._asked_before: set[str] = set()
        self._other_ports = {k: port for one in self._members for k, port in one.other_ports.items()}
        self._other_inputs: dict[str, Any] = {}
        self.__setstate__({})

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        if any(matching(name, all_outputs) for name in self._other_ports):
            _watch_attachments()

    @property
    def engine(self) -> str:
        return self._members[0].engine

    def _get_name(self) -> str:
        return "emlpc"

    def check_state(self, atoms: Any, tol: float | None = None) -> list[str]:
        """ASE compares only the geometry. An input such as `atoms.info["field"]` may change too.

        Without a tolerance the comparison is exact, and several times faster.
        """
        if tol is not None or self.atoms is None:
            changes = list(super().check_state(atoms, tol))
        else:
            before, after = _state(self.atoms), _state(atoms)
            changes = [k for k in all_changes if before[k] != after[k] and k not in self.ignored_changes]
        if changes:
            return changes
        now = self._read_other_inputs(atoms)
        return [name for name in now if not np.array_equal(now[name], self._other_inputs.get(name, ()))]

    def _read_other_inputs(self, atoms: Any) -> dict[str, Any]:
        """ASE puts some of a file's keys, such as `charge`, among its results. They go back on the atoms."""
        if not self._other_ports:
            return {}
        record, found = Record(atoms, with_results=False, taken=self._other_ports), {}
        stored = atoms.calc.results if isinstance(atoms.calc, SinglePointCalculator) else {}
        for name, port in self._other_ports.items():
            pair = record.find(name, port.size, bool(port.per))
            for key in matching(name, stored, self._other_ports) if not pair else ():
                if (getattr(all_outputs.get(key), "shapespec", ())[:1] == ("natoms",)) == bool(port.per):
                    own = f"initial_{key}" if key in ("charges", "magmoms") else key
                    (atoms.arrays if port.per else atoms.info)[own] = np.array(stored[key])
                    pair = own, stored[key]
            found[name] = pair and np.array(pair[1])
        return found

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
        properties = properties or (["energy"] if "energy" in self._outputs else list(self.model.outputs))
        if unknown := [name for name in properties if name not in self._outputs]:
            raise PropertyNotImplementedError(f"{self.model.name} has no output `{unknown[0]}`")
        if system_changes or system_changes is None:
            self.results = {}
            self._asked, self._asked_before = set(), self._asked
        self._other_inputs, self.atoms = self._snapshot(atoms)
        wanted = self._wanted({self._outputs[name] for name in properties})
        others = [x if x is None else (x.dtype, x.shape, x.tobytes()) for x in self._other_inputs.values()]
        identity = self.atoms.numbers.tobytes(), self.atoms.pbc.tobytes(), others
        found = self._committee.combined(self._on_each(lambda one: one.results(self.atoms, wanted, identity)))
        found = with_label_names(found, self._ports)
        for own, name in (dict(zip(found, found, strict=True)) | self._aliases).items():
            if name in found:
                self.results[own] = as_ase_has_it(own, found[name], self._ports.get(name))

    def get_hessian(self, atoms: Any = None) -> Array:
        """Give −∂forces/∂positions exactly, as (3n, 3n). In a crystal, an atom's images all move with it."""
        _, atoms = self._snapshot(atoms)
        found = self._on_each(lambda member: member.hessian(atoms))
        if any(one is None for one in found):
            raise PropertyNotImplementedError(
                "a Hessian needs the input `position`, and `forces` or `energy`"
            )
        return sum(found) / len(found)  # type: ignore[arg-type,return-value]

    def _snapshot(self, atoms: Any) -> tuple[dict[str, Any], Any]:
        """Give the other inputs and a copy of the structure, which is the last one if none is given."""
        atoms = self.atoms if atoms is None else atoms
        if atoms is None:
            raise ValueError("nothing has been calculated yet, so give the atoms")
        return self._read_other_inputs(atoms), atoms.copy()

    def _on_each(self, compute: Callable[[Member], T]) -> list[T]:
        try:
            return [member.on_an_engine(compute) for member in self._members]
        except TooManyEdges as error:
            raise located(error, "the structure") from None
        except SampleError as error:
            problem = f"the structure does not fit {self.model.name}: {error.problem}"
            raise SampleError(problem, error.hint) from None

    def _wanted(self, asked: set[str]) -> frozenset[str]:
        """The outputs to compute, when these are asked for."""
        self._asked |= asked
        wanted, together, stresses = asked | self._asked_before, self._together, self._stresses
        if wanted & (together | stresses):  # a stress takes the same derivatives
            wanted |= together
        if wanted & stresses and self.atoms.cell.rank < 3:
            if asked & stresses:
                raise PropertyNotImplementedError("a structure without three cell vectors has no stress")
            wanted -= stresses
        return frozenset(wanted)


def _state(atoms: Any) -> dict[str, bytes | None]:
    arrays = {**atoms.arrays, "cell": atoms.cell.array, "pbc": atoms.pbc}
    return {name: arrays[name].tobytes() if name in arrays else None for name in all_changes}


@cache
def _watch_attachments() -> None:
    """Let a `Calculator` read its inputs from a file's results, before attaching it throws those away.

    ASE's own hook, `set_atoms`, is called too late. Other calculators are attached just as before.
    """
    plain: Any = Atoms.calc

    def attach(atoms: Any, calculator: Any) -> None:
        if isinstance(calculator, Calculator) and getattr(atoms, "calc", None) is not None:
            calculator._read_other_inputs(atoms)
        plain.fset(atoms, calculator)

    Atoms.calc = plain.setter(attach)  # type: ignore[method-assign]
