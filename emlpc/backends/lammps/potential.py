"""The LAMMPS target's files: the rewritten model as C, the KIM model that calls it, and a Makefile."""

from collections.abc import Mapping
from functools import reduce
from importlib.resources import files

import numpy as np
from numpy.typing import DTypeLike

from emlpc.algebra.matrices import Array
from emlpc.backends.c.batch_entries import BatchEntries
from emlpc.backends.c.descriptions import real_type
from emlpc.backends.c.kernels import indented
from emlpc.backends.c.names import comment
from emlpc.backends.c.standalone import Library, about, file_pair
from emlpc.backends.interface import interface_of
from emlpc.backends.lammps.locality import LocalEnergy, refuse
from emlpc.backends.lammps.shells import ENERGIES, Shells
from emlpc.backends.lammps.species import atom_energies, species_codes
from emlpc.backends.package import initial_weights
from emlpc.ir import build
from emlpc.ir import tensors as t
from emlpc.ir.blocks import BlockGraph, Scaler
from emlpc.ir.interpreter import Interpreter
from emlpc.ir.program import Program
from emlpc.ir.sets import Listed, Plain
from emlpc.ir.sizes import Symbol
from emlpc.ir.tensors import Tensor
from emlpc.ir.typed import in_order
from emlpc.lower.program import lower
from emlpc.lower.reverse import gradients
from emlpc.samples.batches import join, totals
from emlpc.samples.preparing import prepare
from emlpc.samples.structures import same_key

_PROBE_ATOMS = 6


def library(
    graph: BlockGraph,
    scalers: Mapping[str, Scaler] | None,
    trained: Mapping[str, Array] | None,
    name: str,
    dtype: DTypeLike = np.float32,
) -> Library:
    """LAMMPS finds a model by its folder, so no file holds the `name`."""
    scalers, weights = scalers or {}, initial_weights(graph) if trained is None else trained
    output = _output(graph, "energy") or refuse("it has no output called `energy`")
    energy = LocalEnergy(graph, output)
    codes, offsets = species_codes(energy), atom_energies(energy, scalers.get(output))
    shells = Shells(energy, output)
    if forces := _output(graph, "forces"):
        _require_gradient(energy, output, forces, shells.lists[0].cutoff, scalers, weights)
    entries = _entries(shells, scalers.get(energy.position), scalers.get(output), weights, np.dtype(dtype))
    model = [
        comment(f"A KIM portable model. {about(graph, trained)}") + "\n",
        _constants(shells, codes, offsets, np.dtype(dtype)),
        _resource("shells.c"),
        _batch_of(shells, entries),
        _resource("kim.c"),
    ]
    others = {"kim_model.c": "\n".join(model).encode("ascii"), "Makefile": _resource("Makefile.in").encode()}
    return Library(file_pair(entries, about(graph, trained)) | others, entries.forms.constant_bytes)


def _resource(name: str) -> str:
    return (files("emlpc.backends.lammps") / name).read_text("utf-8")


def _output(graph: BlockGraph, key: str) -> str | None:
    """The output that ASE would take for this property."""
    return (
        key if key in graph.outputs else next((name for name in graph.outputs if same_key(key, name)), None)
    )


def _gradient(y: Tensor, name: str, shape: tuple[Symbol, int]) -> Tensor:
    """Of the sum of y, by the argument of that name."""
    arguments = [x for x in in_order([y]) if x.op == t.Argument(name)]
    return reduce(build.add, gradients(y, arguments)) if arguments else build.filled(0.0, shape)


def _require_gradient(
    energy: LocalEnergy,
    output: str,
    forces: str,
    cutoff: float,
    scalers: Mapping[str, Scaler],
    weights: Mapping[str, Array],
) -> None:
    """LAMMPS gets the energy's gradient. The model's own forces must be that, on a small random cluster."""
    interface, rng = interface_of(energy.graph), np.random.default_rng(0)
    counts = {name: _PROBE_ATOMS * isinstance(one, Plain) for name, one in interface.sets.items()}
    sample = {name: np.zeros((0, 2), int) for name, one in interface.sets.items() if isinstance(one, Listed)}
    sample |= {f"{name}_count": np.array(count) for name, count in counts.items() if count}
    for name, port in interface.inputs.items():
        shape = (counts[port.per], port.size) if port.per else (port.size,)
        sample[name] = rng.choice(np.array(port.labels, object), shape) if port.labels else np.zeros(shape)
    sample[energy.position] = rng.uniform(0, cutoff, (_PROBE_ATOMS, 3))
    samples = [prepare(interface, sample)]

    outputs = lower(energy.graph, scalers).outputs
    pair = outputs[forces], _gradient(outputs[output], energy.position, (Symbol(energy.atoms), 3))
    machine = Interpreter(weights, join(interface, samples, totals(samples)))
    machine.run(in_order(pair))
    own, slope = (machine.values[y] for y in pair)
    if own.shape != slope.shape or np.linalg.norm(own + slope) > 1e-6 * np.linalg.norm(slope):
        hint = f"to use the gradient in their place, build with `--outputs {output}`"
        refuse(f"`{forces}` is not `-grad({output}, {energy.position})`", hint)


def _entries(
    shells: Shells,
    length: Scaler | None,
    energy: Scaler | None,
    weights: Mapping[str, Array],
    dtype: np.dtype,
) -> BatchEntries:
    """Beside the energies, it gives `slopes{n}`: their sum's derivative by each list's offsets."""
    interface = interface_of(shells.graph)
    lists = [n for n in range(len(shells.lists)) if f"offsets{n}" in interface.inputs]
    scalers = {f"offsets{n}": Scaler(np.zeros(1), length.scale) for n in lists} if length else {}
    scalers |= {ENERGIES: Scaler(np.zeros(1), energy.scale)} if energy else {}

    def with_slopes(program: Program) -> dict[str, Tensor]:
        y = program.outputs[ENERGIES]
        names = {f"offsets{n}": f"slopes{n}" for n in lists}
        arguments = [x for x in in_order([y]) if isinstance(x.op, t.Argument) and x.op.name in names]
        found = {f"slopes{n}": build.filled(0.0, (Symbol(f"Edge{n}"), 3)) for n in lists}
        slopes = gradients(y, arguments)  # in one backward pass, which all the lists share
        for offsets, name in names.items():
            own = [slope for x, slope in zip(arguments, slopes, strict=True) if x.op == t.Argument(offsets)]
            found[name] = reduce(build.add, own) if own else found[name]
        return {ENERGIES: y, **found}

    outputs = {**interface.outputs, **{f"slopes{n}": interface.inputs[f"offsets{n}"] for n in lists}}
    interface = interface._replace(outputs=outputs)
    return BatchEntries(shells.graph, scalers, weights, "potential", dtype, with_slopes, interface)


def _constants(shells: Shells, codes: Mapping[str, int], offsets: Array, dtype: np.dtype) -> str:
    return indented(
        [
            '#include "potential.h"',
            "",
            f"typedef {real_type(dtype)} real;",
            f"enum {{ SHELLS = {shells.count}, LISTS = {len(shells.lists)}, SPECIES = {len(codes)} }};",
            "",
            "/* Lengths are in Angstrom, and energies in eV. */",
            f"static const double REACH = {shells.reach!r};",
            "static const struct { int shell; double cutoff; } LIST[LISTS] = {",
            *(f"{{{shell}, {cutoff!r}}}," for shell, cutoff in shells.lists),
            "};",
            "static const struct { const char *name; int label; } SPECIES_LABEL[SPECIES] = {",
            *(f'{{"{name}", {code}}},' for name, code in codes.items()),
            "};",
            f"static const double LABEL_ENERGY[] = {{{', '.join(map(repr, offsets.tolist()))}}};",
        ]
    )


def _batch_of(shells: Shells, entries: BatchEntries) -> str:
    counts = {f"Atom{k}": f"work->shell_sizes[{k}]" for k in range(shells.count)}
    arrays = dict.fromkeys(shells.species, "work->labels") | {f"output:{ENERGIES}": "work->energies"}
    for name, shell in shells.narrowings.items():
        counts[name] = counts[f"Atom{shell}"]
        arrays |= {f"{name}.source": "work->numbers", f"{name}.target": "work->numbers"}
    for n in range(len(shells.lists)):
        counts[f"Edge{n}"] = f"work->lists[{n}].count"
        parts = f"Edge{n}.source", f"Edge{n}.target", f"offsets{n}", f"output:slopes{n}"
        fields = (f"work->lists[{n}].{field}" for field in ("sources", "targets", "offsets", "slopes"))
        arrays |= dict(zip(parts, fields, strict=True))
    layout = entries.layout
    return indented(
        [
            "static potential_batch batch_of(const struct work *work) {",
            "const potential_batch batch = {",
            ".samples = 1,",
            *(f".{layout.counts[Symbol(name)]} = {value}," for name, value in counts.items()),
            *(f".{member.name} = {arrays[key]}," for key, member in layout.arrays.items() if key in arrays),
            "};",
            "return batch;",
            "}",
        ]
    )
