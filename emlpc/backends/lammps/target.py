"""The LAMMPS target's files: the rewritten model as C, the two interfaces that call it, and a Makefile."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from emlpc.backends.c import target as c
from emlpc.backends.c.forms import Forms
from emlpc.backends.c.kernels import indented
from emlpc.backends.c.lowering import NATIVE, gradients_by_key, tabulated_program, target_sets
from emlpc.backends.c.names import comment
from emlpc.backends.c.program import headers, source_of
from emlpc.backends.interface import interface_of
from emlpc.backends.lammps.exchange import ATOMS, BUSIEST, OWN, with_exchanges
from emlpc.backends.lammps.header import constants, value_starts
from emlpc.backends.lammps.locality import LocalEnergy, refuse
from emlpc.backends.lammps.probe import output_for, probe
from emlpc.backends.lammps.shells import ENERGIES, Shells
from emlpc.backends.target import Build, Package
from emlpc.diagnostics import Code, Fault
from emlpc.ir.scalers import Scaler
from emlpc.ir.signature import Role, Signature
from emlpc.ir.sizes import BATCH, Symbol
from emlpc.loops.plan.shapes import Results

_resource = partial(source_of, package="emlpc.backends.lammps")


def emit(build: Build) -> Package:
    output = output_for(build.graph, "energy") or refuse("it has no output called `energy`")
    energy = LocalEnergy(build.graph, output)
    exchanging = Shells(energy, exchanges=True)
    shells = Shells(energy, exchanges=False, taken=exchanging.lists)
    about = comment(c.about(build)) + "\n"
    header = [about, constants(build, energy, shells), _resource("rank.h")]
    header.append(f"#define HAS_TORQUE {probe(build, energy, {edges.cutoff for edges in shells.lists}):d}\n")
    source = [
        about,
        '#include "potential.h"\n',
        headers(np.dtype(build.dtype).itemsize),
        source_of("library.c"),
        _resource("exchange.c"),
        _programs(build, energy, exchanging, shells),
        _resource("rank.c"),
    ]
    files = {"potential.c": "\n".join(source), "potential.h": "\n".join(header)}
    copied = {"pair.cpp": "pair.cpp", "kim_model.c": "kim.c", "Makefile": "Makefile.in"}
    files |= {name: _resource(resource) for name, resource in copied.items()}
    return Package({name: text.encode("ascii") for name, text in files.items()})


def _programs(build: Build, energy: LocalEnergy, exchanging: Shells, shells: Shells) -> str:
    """Both graphs as forms of one model, so that they share their kernels and weights."""
    counts, arrays = _arguments(energy, shells)
    signatures = (Signature(interface_of(one.graph)) for one in (exchanging, shells))
    targets = {edges: atoms for signature in signatures for edges, atoms in target_sets(signature).items()}
    forms = Forms(build, targets, list(arrays), list(map(Symbol, counts)))
    lines = [
        "struct form {",
        "size_t (*bytes)(const ptrdiff_t *counts);",
        "int (*call)(void *const *arrays, const ptrdiff_t *counts, void *workspace);",
        "};",
        f"#define COUNTS {{{', '.join(f'(ptrdiff_t){count}' for count in counts.values())}}}",
        f"#define ARRAYS {{{', '.join(arrays.values())}}}",
    ]
    for table, one in ("EXCHANGING", exchanging), ("IN_SHELLS", shells):
        lines.append(f"static const struct form {table}[] = {{")
        for kind, results in _results(build, energy, one):
            name = f"{table.lower()}_{kind}"
            forms.add(name, results, revised=with_exchanges if one.exchanges else lambda schedule: schedule)
            lines.append(f"{{{name}_bytes, {name}_call}},")
        lines.append("};")
    return f"{forms.text}\n{indented(lines)}"


def _results(build: Build, energy: LocalEnergy, shells: Shells) -> Iterator[tuple[str, Results]]:
    """Each form's energies, and their sum's gradient by each input of offsets. A table is tried first."""
    graph, given = shells.graph, build.scalers
    shapes = {name: (Symbol(x.per), 3) for name, x in graph.inputs.items() if x.per and not x.labels}
    lengths = dict.fromkeys(shapes, energy.position) | {ENERGIES: energy.output}
    scalers = {name: Scaler(np.zeros(1), given[old].scale) for name, old in lengths.items() if old in given}
    scalers |= {f"input{k}": given[name] for k, name in enumerate(energy.defaults) if name in given}
    programs = {"exact": replace(build, graph=graph, scalers=scalers).program(NATIVE)}
    if build.dtype == "float32":
        inputs = {name: given[name] for name in energy.defaults if name in given}
        if reason := replace(build, scalers=inputs).needs_float64:
            raise Fault(Code.NOT_FINITE, reason, "build with `--dtype float64`")
        if tabulated := tabulated_program(graph, scalers, differentiated=True):
            programs = {"tabulated": tabulated} | programs
    for kind, program in programs.items():
        gradients = gradients_by_key(program.outputs[ENERGIES], shapes)
        yield kind, {**program.outputs, **{f"{name}.gradients": y for name, y in gradients.items()}}


def _arguments(energy: LocalEnergy, shells: Shells) -> tuple[dict[str, str], dict[str, str]]:
    """The C expression, in `potential_run`, for each set's count and for each array."""
    counts: dict[str, str] = {
        BATCH: "1",
        ATOMS: "work->atoms",
        OWN: "work->shell_sizes[0]",
        BUSIEST: "busiest",
    }
    arrays = {ENERGIES: "work->terms", Role.SAMPLE.of(ATOMS): "work->zeros"}
    for k in range(shells.count):
        counts[f"Atom{k}"] = f"work->shell_sizes[{k}]"
        arrays |= {f"species{k}": "work->labels", Role.SAMPLE.of(f"Atom{k}"): "work->zeros"}
    for k, (name, first) in enumerate(value_starts(energy.defaults).items()):
        arrays[f"input{k}"] = f"work->{'choices' if energy.defaults[name].labels else 'values'} + {first}"
    for name, shell in shells.narrowings.items():
        counts[name] = counts[f"Atom{shell}"]
        arrays |= dict.fromkeys([Role.SOURCE.of(name), Role.TARGET.of(name)], "work->numbers")
    for n in range(len(shells.lists)):
        counts[f"Edge{n}"] = f"work->lists[{n}].count"
        keys = Role.SOURCE.of(f"Edge{n}"), Role.TARGET.of(f"Edge{n}"), f"offsets{n}", f"offsets{n}.gradients"
        fields = (f"work->lists[{n}].{field}" for field in ("sources", "targets", "offsets", "gradients"))
        arrays |= dict(zip(keys, fields, strict=True))
    return counts, arrays


_COMPILED = "exchanging.o", "in_shells.o", "plugin.so", "libkim-api-portable-model.so"
TARGET = replace(c.TARGET, emit=emit, made_by_user=_COMPILED)
