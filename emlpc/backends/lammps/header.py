"""The constants of `potential.h`: a model's lists of edges, species, inputs and zeros of energy."""

from collections.abc import Iterable, Mapping
from itertools import accumulate

import numpy as np

from emlpc.backends.c.descriptions import real_type
from emlpc.backends.c.kernels import indented
from emlpc.backends.c.names import identifier
from emlpc.backends.lammps.locality import LocalEnergy
from emlpc.backends.lammps.shells import Shells
from emlpc.backends.lammps.species import atom_energies, default_of, species_codes
from emlpc.backends.target import Build
from emlpc.ir.blocks import Port


def value_starts(inputs: Mapping[str, Port]) -> dict[str, int]:
    """Where each input starts among the numbers of all. A label is one number."""
    ends = accumulate((len(default_of(port)) for port in inputs.values()), initial=0)
    return dict(zip(inputs, ends, strict=False))


def constants(build: Build, energy: LocalEnergy, shells: Shells) -> str:
    """`shells` is for the KIM model, and has the pair style's lists too."""
    ports, codes = build.graph.inputs, species_codes(energy)
    zeros, zero_axes = atom_energies(energy, build.scalers.get(energy.output))
    strides = {name: step // zeros.itemsize for name, step in zip(zero_axes, zeros.strides, strict=False)}
    inputs = energy.defaults | {name: ports[name] for name in zero_axes}
    defaults = [x for port in inputs.values() for x in default_of(port)]
    labels: list[str] = []
    records = []
    for name, first in value_starts(inputs).items():
        own, size = ports[name].labels or (), len(default_of(ports[name]))
        records.append([_string(name), first, size, len(labels), len(own), strides.get(name, 0)])
        labels += ["NULL" if label in ports[name].untrained else _string(label) for label in own]
    texts = ports[energy.species].labels if energy.species else None
    species = ([_string(name), _string(texts[code] if texts else name), code] for name, code in codes.items())
    lists = ([int(x.exchanges), x.shell, x.cutoff] for x in shells.lists)
    return indented(
        [
            *(f"#include <{name}.h>" for name in ("math", "stddef", "stdint")),
            "",
            f'#define STYLE "emlpc/{identifier(build.name)}"',
            f"typedef {real_type(build.dtype)} real;",
            f"enum {{ SHELLS = {shells.count}, LISTS = {len(shells.lists)}, SPECIES = {len(codes)} }};",
            f"enum {{ LABELS = {zeros.shape[-1]}, INPUTS = {len(inputs)}, VALUES = {len(defaults) or 1} }};",
            "",
            "/* Lengths are in Angstrom, and energies in eV. */",
            f"static const double CUTOFF = {max(x.cutoff for x in shells.lists)!r};",
            f"static const double REACH = {shells.reach!r};",
            *_array("struct list { int exchanges, shell; double cutoff; } LIST", map(_record, lists)),
            "/* `name` is the KIM API's, and `text` the model's own. */",
            *_array(
                "struct species { const char *name, *text; int label; } SPECIES_LABEL", map(_record, species)
            ),
            "/* Each has `size` places in DEFAULT and `labels` in LABEL. `stride` is its step in ZERO. */",
            "struct input { const char *name; int first, size, first_label, labels, stride; };",
            *_array("struct input INPUT", map(_record, records or [["NULL", 0, 0, 0, 0, 0]])),
            *_array("char *const LABEL", labels or ["NULL"]),
            *_array("double DEFAULT", map(repr, defaults or [0.0])),
            *_array("double ZERO", ("NAN" if np.isnan(x) else repr(x) for x in zeros.ravel().tolist())),
        ]
    )


def _array(declaration: str, entries: Iterable[str]) -> list[str]:
    return [f"static const {declaration}[] = {{", *(f"{entry}," for entry in entries), "};"]


def _record(fields: Iterable[object]) -> str:
    return f"{{{', '.join(map(str, fields))}}}"


def _string(text: object) -> str:
    """A C literal, in which all but letters and digits are escaped."""
    escaped = (chr(x) if chr(x).isalnum() and x < 128 else f"\\{x:03o}" for x in str(text).encode())
    return f'"{"".join(escaped)}"'
