"""The LAMMPS target's files: the rewritten model as C, the KIM model that calls it, and a Makefile."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial

import numpy as np
from numpy.linalg import norm

from emlpc.algebra.matrices import Array
from emlpc.backends.c import target as c
from emlpc.backends.c.batch_entries import BatchEntries
from emlpc.backends.c.batch_layout import output_name
from emlpc.backends.c.descriptions import real_type
from emlpc.backends.c.kernels import indented
from emlpc.backends.c.lowering import gradients_by_key
from emlpc.backends.c.names import comment
from emlpc.backends.c.program import source_of
from emlpc.backends.interface import interface_of
from emlpc.backends.lammps.locality import LocalEnergy, refuse
from emlpc.backends.lammps.shells import ENERGIES, Shells
from emlpc.backends.lammps.species import atom_energies, species_codes
from emlpc.backends.target import Build, Package
from emlpc.ir.blocks import BlockGraph
from emlpc.ir.graphs import in_order
from emlpc.ir.interpreter import Interpreter
from emlpc.ir.program import Program
from emlpc.ir.scalers import Scaler
from emlpc.ir.sets import Listed, Plain
from emlpc.ir.signature import Role
from emlpc.ir.sizes import Symbol
from emlpc.ir.tensors import Tensor
from emlpc.lower.program import Lowering
from emlpc.samples.joining import arrays_of, samples_of
from emlpc.samples.records import matching

_PROBE_ATOMS = 6
_resource = partial(source_of, package="emlpc.backends.lammps")


def emit(build: Build) -> Package:
    """LAMMPS finds a model by its folder, so no file holds the build's name."""
    output = _output(build.graph, "energy") or refuse("it has no output called `energy`")
    energy = LocalEnergy(build.graph, output)
    codes, offsets = species_codes(energy), atom_energies(energy, build.scalers.get(output))
    shells = Shells(energy, output)
    _probe(build, energy, output, {edges.cutoff for edges in shells.lists})
    entries = _entries(build, shells, build.scalers.get(energy.position), build.scalers.get(output))
    model = [
        comment(f"A KIM portable model. {c.about(build)}") + "\n",
        _constants(shells, codes, offsets, build.dtype),
        _resource("shells.c"),
        _batch_of(shells, entries, energy.defaults),
        _resource("kim.c"),
    ]
    others = {"kim_model.c": "\n".join(model).encode("ascii"), "Makefile": _resource("Makefile.in").encode()}
    return Package(c.file_pair(entries, c.about(build)) | others)


def _output(graph: BlockGraph, key: str) -> str | None:
    """Return the output that ASE would take for this property."""
    return next(iter(matching(key, graph.outputs)), None)


def _probe(build: Build, energy: LocalEnergy, output: str, cutoffs: set[float]) -> None:
    """Refuse a model that would differ from ASE's on small random clusters, one for each cutoff."""
    interface, rng = interface_of(build.graph), np.random.default_rng(0)
    counts = {name: _PROBE_ATOMS * isinstance(one, Plain) for name, one in interface.sets.items()}
    sample = {name: np.zeros((0, 2), int) for name, one in interface.sets.items() if isinstance(one, Listed)}
    sample |= {f"{name}_count": np.array(count) for name, count in counts.items() if count}
    for name, port in interface.inputs.items():
        shape = (counts[port.per], port.size) if port.per else (port.size,)
        labels = [x for x in port.labels or () if x not in build.graph.inputs[name].untrained]
        if name not in energy.defaults:
            sample[name] = rng.choice(np.array(labels, object), shape) if labels else np.zeros(shape)
    clusters = [sample | {energy.position: rng.uniform(0, x, (_PROBE_ATOMS, 3))} for x in sorted(cutoffs)]
    arrays = arrays_of(interface, samples_of(interface, clusters))

    outputs, forces = build.program(Lowering()).outputs, _output(build.graph, "forces")
    by_position = gradients_by_key(outputs[output], {energy.position: (Symbol(energy.atoms), 3)})
    wanted = [by_position[energy.position], outputs[forces or output]]
    machine = Interpreter(build.weights, arrays)
    machine.run(in_order(wanted))
    gradient, own = (machine.values[y] for y in wanted)
    if forces and (own.shape != gradient.shape or norm(own + gradient) > 1e-6 * norm(gradient)):
        hint = f"to use the gradient in their place, build with `--outputs {output}`"
        refuse(f"`{forces}` is not `-grad({output}, {energy.position})`", hint)
    torques = np.cross(arrays[energy.position], gradient)
    if norm(torques.sum(0)) > 1e-5 * norm(torques):
        hint = (
            "LAMMPS takes the stress to be symmetric, which needs a model over O(3) or SO(3), without `relax`"
        )
        refuse(f"`{output}` changes when the atoms are rotated, so its shear stresses would be wrong", hint)


def _entries(build: Build, shells: Shells, length: Scaler | None, energy: Scaler | None) -> BatchEntries:
    """Beside the energies, the C target gives their sum's gradient by each input of offsets."""
    interface = interface_of(shells.graph)
    offsets = {name: port for name, port in interface.inputs.items() if not port.labels}
    scalers = dict.fromkeys(offsets, Scaler(np.zeros(1), length.scale)) if length else {}
    scalers |= {ENERGIES: Scaler(np.zeros(1), energy.scale)} if energy else {}

    def results(program: Program) -> dict[str, Tensor]:
        shapes = {name: (Symbol(port.per), 3) for name, port in offsets.items()}
        return {**program.outputs, **gradients_by_key(program.outputs[ENERGIES], shapes)}

    own = replace(build, graph=shells.graph, scalers=scalers, trained=build.weights, name="potential")
    return BatchEntries(own, results, interface._replace(outputs={**interface.outputs, **offsets}))


def _constants(shells: Shells, codes: Mapping[str, int], offsets: Array, dtype: str) -> str:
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


def _batch_of(shells: Shells, entries: BatchEntries, defaults: Mapping[str, int]) -> str:
    counts = {f"Atom{k}": f"work->shell_sizes[{k}]" for k in range(shells.count)}
    arrays = dict.fromkeys(shells.species, "work->labels") | {output_name(ENERGIES): "work->energies"}
    arrays |= {f"label{k}": f"defaults + {k}" for k in range(len(defaults))}
    for name, shell in shells.narrowings.items():
        counts[name] = counts[f"Atom{shell}"]
        arrays |= dict.fromkeys([Role.SOURCE.of(name), Role.TARGET.of(name)], "work->numbers")
    for n in range(len(shells.lists)):
        counts[f"Edge{n}"], offsets = f"work->lists[{n}].count", f"offsets{n}"
        parts = Role.SOURCE.of(f"Edge{n}"), Role.TARGET.of(f"Edge{n}"), offsets, output_name(offsets)
        fields = (f"work->lists[{n}].{field}" for field in ("sources", "targets", "offsets", "gradients"))
        arrays |= dict(zip(parts, fields, strict=True))
    layout, labels = entries.layout, ", ".join(map(str, defaults.values()))
    return indented(
        [
            "static potential_batch batch_of(const struct work *work) {",
            *([f"static const int32_t defaults[] = {{{labels}}};"] if defaults else []),
            "const potential_batch batch = {",
            ".samples = 1,",
            *(f".{layout.counts[Symbol(name)]} = {value}," for name, value in counts.items()),
            *(f".{member.name} = {arrays[key]}," for key, member in layout.arrays.items() if key in arrays),
            "};",
            "return batch;",
            "}",
        ]
    )


TARGET = replace(c.TARGET, emit=emit, made_by_user=("libkim-api-portable-model.so",))
