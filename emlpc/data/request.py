"""The user's options for reading data, and all that a model and those options ask of it."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from math import isfinite
from numbers import Real
from typing import Literal, TypeAlias

import numpy as np

from emlpc.algebra import Rep
from emlpc.algebra.matrices import Array
from emlpc.backends.interface import interface_of
from emlpc.data.boxes import boxed_outputs
from emlpc.data.formats.chunks import Field, Request, listed, quoted
from emlpc.diagnostics import Code, Fault
from emlpc.ir.sets import Listed, Plain
from emlpc.model import Model
from emlpc.samples.checking import default_of
from emlpc.samples.interface import Interface
from emlpc.samples.joining import given_ports
from emlpc.samples.periodicity import PBC, reads_pbc
from emlpc.samples.records import same_key

Use: TypeAlias = Literal["training", "testing", "predicting"]

# Columns beside the ports. No port can have such a name.
WEIGHT = "/weight"  # of the sample; one output's own is under the output's name and this
GROUP = "/group"  # the text under the key of `--by`

_USUAL_KEYS = {WEIGHT: "config_weight", GROUP: "config_type"}


@dataclass(frozen=True)
class Reading:
    """The options `--columns`, `--sample`, `--skip-missing`, `--scale`, `--types`, `--weights` and `--by`."""

    columns: Mapping[str, Sequence[str]] = field(default_factory=dict)
    sample: str | None = None
    skip_missing: bool = False
    scale: Mapping[str, float] = field(default_factory=dict)
    types: Sequence[str] = ()
    weights: str | None = None
    by: str | None = None

    def __post_init__(self) -> None:
        for name, keys in self.columns.items():
            if isinstance(keys, str) or not keys:
                raise ValueError(f"columns must give a list of names for {name!r}")
        if isinstance(self.types, str):
            raise ValueError('types must be a list of symbols, such as ["W", "H"]')
        for key, factor in self.scale.items():
            if not (isinstance(factor, Real) and isfinite(factor) and factor):
                raise ValueError(f"scale must give a finite number other than 0 for {key!r}")

    def factor(self, name: str, key: str) -> float:
        """A factor for the data's own key comes before one for the name of the input or output."""
        factors = {key.casefold(): factor for key, factor in self.scale.items()}
        return factors.get(key.casefold(), factors.get(name.casefold(), 1.0))


@dataclass(frozen=True)
class Wanted:
    """All that the converted columns depend on, beside the data. Its `repr` is part of the cache's key.

    `classes` has the scalar outputs whose data are class numbers. For each number of those that a row may
    hold, it has the classes that each picks among. `boxed` are the outputs that need a slab's volume.
    """

    interface: Interface
    reading: Reading
    use: Use
    timed: bool
    classes: Mapping[str, Mapping[int, int]]
    boxed: tuple[str, ...]

    @staticmethod
    def of(model: Model, reading: Reading, use: Use, timed: bool, classes: Collection[str]) -> "Wanted":
        interface = interface_of(model.network.graph)
        if use == "training":  # which is how a model learns another label
            inputs = {name: port._replace(untrained=()) for name, port in interface.inputs.items()}
            interface = interface._replace(inputs=inputs)
        _check_options(model, interface, reading, timed)
        logits = {name: class_logits(name, model.outputs[name]) for name in sorted(classes)}
        counts = {name: {len(one): one.shape[1] for one in choices} for name, choices in logits.items()}
        return Wanted(interface, reading, use, timed, counts, boxed_outputs(model.network.graph, interface))

    @property
    def outputs(self) -> list[str]:
        """The outputs whose data is read. Under `--ode`, the inputs' later values are the targets."""
        return [] if self.use == "predicting" or self.timed else list(self.interface.outputs)

    def field_of(self, column: str) -> str:
        """The field from which `WEIGHT` or `GROUP` is read."""
        return column if self._chosen_keys()[column] else _USUAL_KEYS[column]

    def _chosen_keys(self) -> dict[str, str | None]:
        return {WEIGHT: self.reading.weights, GROUP: self.reading.by}

    def weight_fields(self, output: str) -> list[str]:
        """The keys that may hold one output's weight. The first that a sample has counts."""
        others = {"forces": "forces", "stress": "virials"}
        names = [output, *(other for usual, other in others.items() if same_key(output, usual))]
        return [f"config_{name}_weight" for name in dict.fromkeys(names)]

    def request(self) -> Request:
        interface, fields = self.interface, {}
        for name, port in given_ports(interface).items():
            numbers = default_of(interface, name) if name in interface.inputs else None
            default = tuple(str(port.labels[int(k)]) for k in numbers or ()) if port.labels else numbers or ()
            required = numbers is None or name in self.reading.columns
            fields[name] = Field(
                port.size, port.per, required, bool(port.labels), timed=self.timed, default=default
            )
        for name in self.outputs:
            port = interface.outputs[name]
            sizes = list(self.classes.get(name, [port.size // len(port.labels or "1")]))
            fields[name] = Field(sizes[0], port.per, text=bool(port.labels), other_sizes=tuple(sizes[1:]))
            if port.per and not isinstance(interface.sets[port.per], Plain | Listed):
                fields |= {port.per: Field(2, port.per), f"{port.per}_shift": Field(0, port.per)}

        extras = {} if self.use == "predicting" else {self.field_of(GROUP): Field(1, text=True)}
        extras |= {PBC: Field(0, text=True, shared=True)} if reads_pbc(interface) else {}
        if self.use == "training":
            keys = [self.field_of(WEIGHT), *(key for x in self.outputs for key in self.weight_fields(x))]
            extras |= dict.fromkeys(keys, Field(1))
        columns = {
            **self.reading.columns,
            **{name: [key] for name, key in self._chosen_keys().items() if key},
        }
        unread = {*interface.outputs, *_USUAL_KEYS} - fields.keys() - extras.keys()
        unread |= set() if self.outputs else {"virial"}
        columns = {name: keys for name, keys in columns.items() if name not in unread}
        given = [name for name, one in interface.sets.items() if isinstance(one, Plain)]
        elements = given[0] if len(given) == 1 else None
        fields |= {name: one for name, one in extras.items() if name not in fields}
        options = self.reading.sample, self.reading.types, list(self.reading.scale)
        return Request(fields, list(interface.sets), elements, columns, *options)


def class_logits(name: str, rep: Rep) -> list[Array]:
    """The ways in which an output of scalars holds logits, each as their positions (labels, classes).

    A row has one label for each site, or a single one that picks among all the output's coordinates.
    """
    if rep.size < 2 or not all(kind.fibre.is_scalar for kind in rep.kinds):
        message = f"`cross_entropy` needs one logit for each class, but `{name}` is `{rep}`"
        raise Fault(Code.TRAINING, message, "declare it as `k*Scalar` for k classes, with k at least 2")
    first, *others = rep.kind_positions().values()
    among_all = np.arange(rep.size)[None]
    by_site = [] if others or len(first) in (1, first.size) else [first.reshape(len(first), -1).T]
    return [*by_site, among_all]


def _check_options(model: Model, interface: Interface, reading: Reading, timed: bool) -> None:
    if not interface.sets and not model.input_rep.size:
        raise Fault(Code.TRAINING, f"`{model.name}` has no inputs, so it cannot read data")
    if timed and model.input_rep != model.output_rep:
        message = (
            f"the outputs, `{model.output_rep}`, are no time derivative of the inputs, `{model.input_rep}`"
        )
        raise Fault(Code.TRAINING, message, "declare one output for each input, of its rep and in its order")
    if reading.sample is not None and not interface.sets:
        raise Fault(Code.DATA, f"`{model.name}` has no sets, so each row is a sample", "leave out `--sample`")
    known = [*given_ports(interface), *interface.outputs, *(f"{name}_count" for name in interface.sets)]
    known += [PBC] * reads_pbc(interface)
    known += ["virial"] * any(name.lower() == "stress" for name in interface.outputs)
    if unknown := [name for name in reading.columns if name not in known]:
        message = f"`--columns` names {quoted(unknown[0])}, which is no input or output"
        raise Fault(Code.DATA, message, f"it may name {listed(known)}")
