"""Writing a foreign model's source, from its family's template."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from importlib.resources import files
from itertools import groupby
from string import Template
from textwrap import fill

from emlpc.algebra.matrices import Array
from emlpc.importers.conventions import Table
from emlpc.importers.fields import number, shown
from emlpc.importers.irreps import Counts, Irrep
from emlpc.samples.labels import SYMBOLS
from emlpc.syntax import text_source
from emlpc.syntax.formatter import format_source


@dataclass(frozen=True)
class Foreign:
    """A model that has been read. `settings` fill the template of its `family`.

    `zeros` has the energy that is added for each of the `atomic_numbers`.
    """

    family: str
    settings: Mapping[str, object]
    table: Table
    atomic_numbers: Sequence[int]
    zeros: Array
    has_parity: bool = True
    head: str | None = None
    dtype: str = "float32"


def source_of(foreign: Foreign, file: str) -> str:
    """The source, with only those of the template's layers that it uses."""
    if len({*foreign.atomic_numbers}) != len(foreign.atomic_numbers):
        raise ValueError("it lists an element twice")
    settings = {
        "origin": shown(file) + (f", with the head {shown(foreign.head)}" if foreign.head else ""),
        "elements": _list(f'"{SYMBOLS[number]}"' for number in foreign.atomic_numbers),
        "group": "O(3)" if foreign.has_parity else "SO(3)",
        **foreign.settings,
    }
    shared, own = (
        files(__package__).joinpath(f"{x}.emlp.in").read_text("utf-8") for x in ("shared", foreign.family)
    )
    heading, *paragraphs = re.split(
        r"\n\n(?=\S)", Template(own.replace("$shared\n", shared)).safe_substitute(settings)
    )
    kept: list[str] = []
    for paragraph in reversed(paragraphs):  # each comes before those that use it
        name = re.match(r"(?:#.*\n)*(?:layer|let) (\w+)", paragraph)
        if not name or re.search(rf"^[^#\n]*\b{name[1]}\b", "\n".join(kept), re.MULTILINE):
            kept.insert(0, paragraph)
    return format_source(text_source(foreign.family, "\n\n".join([heading, *kept])))


def _list(items: Iterable[str]) -> str:
    return f"[\n{fill(', '.join(items) + ',', 108, initial_indent='  ', subsequent_indent='  ')}\n]"


def numbers_text(values: Array, name: str) -> str:
    return _list(repr(number(x, name)) for x in values)


def rep_text(counts: Counts, has_parity: bool = True) -> str:
    """Irreps as a rep, such as `8*Scalar + 4*Det*V`."""

    def summand(irrep: Irrep) -> str:
        name = ("Scalar", "V")[irrep.degree] if irrep.degree < 2 else f"Harmonic({irrep.degree})"
        is_pseudo = has_parity and irrep.parity != (-1) ** irrep.degree
        return f"Det*{name}".removesuffix("*Scalar") if is_pseudo else name

    return " + ".join(f"{copies}*{summand(irrep)}" for irrep, copies in counts.items())


def stages_text(network: Sequence[Array], activation: str) -> str:
    """All but the last layer of a network of scalars, as stages of a pipeline."""
    stages = []
    for width, run in groupby(matrix.shape[1] for matrix in network[:-1]):
        stage, count = f"linear({width}*Scalar, bias=false) |> {activation}", len([*run])
        stages.append(f"\n|> repeat {count} {{ {stage} }}" if count > 1 else f"\n|> {stage}")
    return "".join(stages)
