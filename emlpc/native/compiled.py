"""From tensors to a loaded library. What a call needs is cached with it, so a later process plans nothing."""

import ctypes
import json
import re
from collections import OrderedDict
from collections.abc import Mapping, Sequence
from hashlib import sha256
from math import prod
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from emlpc.algebra.matrices import Array
from emlpc.backends.c.kernels import Kernels
from emlpc.backends.c.knots import entry_points
from emlpc.backends.c.program import headers, source_of
from emlpc.ir.sizes import Size, Symbol
from emlpc.loops.cpu.scheduler import scheduled
from emlpc.loops.plan.simplify import Results
from emlpc.loops.plan.stages import TargetSets
from emlpc.native import toolchain
from emlpc.native.keys import is_code_unchanged, key_of
from emlpc.native.toolchain import AT_ONCE, QUICKLY, THOROUGHLY, Unit

Style: TypeAlias = Literal["tiles", "one row", "compact"]  # see `scheduled`

_LINKAGE = """\
#define LIBRARY
#define KERNEL {}
#define EXPORTED __attribute__((visibility("default")))
"""
_KERNEL_NAME = re.compile(r"\bloop\d+\b")
_MOST_HELD = 16  # programs that stay loaded, so that new weights need no look at the disk

_held: OrderedDict[bytes, "Compiled"] = OrderedDict()


class Operand(NamedTuple):
    """One of a call's arrays. It has `size` numbers for each of its `rows`, or in all if it has none."""

    name: str
    rows: Symbol | None
    size: int
    is_index: bool


class Compiled(NamedTuple):
    """A loaded program. A call's arrays are its `operands`, of which the results come first.

    `constants` has the values of some of those, by their places. Results that are `updated` are read first.
    `sets` are the call's sizes from the second on. For each size, `copies` are the numbers of one row that
    each further thread needs. `work` has the multiply-adds of one row of a set, or under "" those of no rows.
    `errors` says what each failing check of an index means.
    `key` is the program's own in the cache, if it has one, and `digest` is its library's.
    """

    key: bytes | None
    library: ctypes.CDLL
    digest: str
    operands: Sequence[Operand]
    constants: Mapping[int, Array]
    shapes: Mapping[str, Sequence[Size]]  # of the results
    updated: Sequence[str]
    sets: Sequence[Symbol]
    copies: Sequence[int]
    work: Mapping[str, int]
    errors: Sequence[str]


def compiled(
    results: Results, targets: TargetSets, dtype: np.dtype, style: Style = "tiles", extra: str = ""
) -> Compiled:
    """Return the program of some `simplified` results. `extra` is more C source for its library."""
    key = key_of(toolchain.required_compiler(), results, targets, dtype.name, style, extra)
    if key and (program := stored_program(key)):
        return program
    notes, constants = _planned(results, targets, dtype, style, extra)
    store(key, {**notes, "library": None}, constants)
    return _program(notes, constants, key)


def stored_program(key: bytes) -> Compiled | None:
    if program := _held.get(key):
        return program
    if (entry := stored(key)) and (library := toolchain.stored_library(bytes.fromhex(entry[0]["digest"]))):
        return _program(entry[0] | {"library": library}, entry[1], key)
    return None


def store(key: bytes | None, notes: Any, arrays: Mapping[str, Array]) -> None:
    """An entry is a line of JSON, and then the arrays' bytes."""
    if key and is_code_unchanged():
        line = json.dumps([notes, [(name, x.dtype.str, x.shape) for name, x in arrays.items()]])
        toolchain.CACHE.put(key, b"".join([line.encode(), b"\n", *(x.tobytes() for x in arrays.values())]))


def stored(key: bytes) -> tuple[Any, dict[str, Array]] | None:
    if not (content := toolchain.CACHE.get(key)):
        return None
    start = content.index(b"\n") + 1
    (notes, described), arrays = json.loads(content[:start]), {}
    for name, dtype, shape in described:
        arrays[name] = np.frombuffer(content, dtype, prod(shape), start).reshape(shape)
        start += arrays[name].nbytes
    return notes, arrays


def _runtime(real_bytes: int) -> str:
    """The C source that is the same for every model."""
    team = source_of("team.c", "emlpc.native")
    return _LINKAGE.format("") + headers(real_bytes) + source_of("library.c") + team


def _planned(
    results: Results, targets: TargetSets, dtype: np.dtype, style: Style, extra: str
) -> tuple[dict[str, Any], dict[str, Array]]:
    """Plan, print and compile. Return the fields of `Compiled`, in the types of JSON, and the constants."""
    one_row, kernels = style == "one row", Kernels(dtype.itemsize)
    schedule = scheduled(results, targets, one_row, style == "compact")
    listing = entry_points(schedule, "model", kernels, "EXPORTED ")
    assert listing.arrays[: len(results)] == [schedule.results[name] for name in results]
    units = _units(kernels, listing.text, extra, one_row)
    notes = {
        "library": toolchain.library(units),
        "digest": toolchain.key_of_library(units).hex(),
        "operands": [(x.name, x.rows, int(x.size), x.is_index) for x in listing.arrays],
        "shapes": {k: [n if isinstance(n, str) else int(n) for n in y.shape] for k, y in results.items()},
        "updated": sorted(schedule.updated),
        "sets": listing.sets,
        "copies": list(map(int, listing.copies)),
        "work": {rows or "": int(count) for rows, count in schedule.work.items()},
        "errors": [
            f"`{x.name}` has an index outside the size `{size}`" + ", or is not sorted" * ascending
            for x, size, ascending in schedule.bounds
        ],
    }
    with np.errstate(over="ignore"):
        return notes, {
            str(k): x.constant.astype(np.int32 if x.is_index else dtype)
            for k, x in enumerate(listing.arrays)
            if x.constant is not None
        }


def _program(notes: dict[str, Any], constants: Mapping[str, Array], key: bytes | None) -> Compiled:
    def size(n: Any) -> Any:
        return Symbol(n) if isinstance(n, str) else n

    typed: dict[str, Any] = {
        "operands": [Operand(name, size(rows), *rest) for name, rows, *rest in notes["operands"]],
        "constants": {int(k): x for k, x in constants.items()},
        "shapes": {name: tuple(map(size, shape)) for name, shape in notes["shapes"].items()},
        "sets": list(map(Symbol, notes["sets"])),
    }
    program = Compiled(key, **notes | typed)
    program.library.model_workspace.restype = ctypes.c_ssize_t
    if key:
        _held[key] = program
        while len(_held) > _MOST_HELD:
            _held.popitem(last=False)
    return program


def _units(kernels: Kernels, walks: str, extra: str, one_row: bool) -> list[Unit]:
    """A kernel is named by its text, so programs share it. Its symbol is weak, as two objects may have it."""
    names, definitions = {}, {}
    for text in kernels.definitions():
        before, number, after = text.partition(_KERNEL_NAME.findall(text[:200])[0])
        names[number] = name = f"loop_{sha256((before + after).encode()).hexdigest()[:24]}"
        definitions[name] = before + name + after
    calls = _KERNEL_NAME.sub(lambda found: names[found[0]], kernels.prototypes() + walks)
    start = headers(kernels.real_bytes)
    return [
        Unit(_LINKAGE.format("__attribute__((weak))") + start, QUICKLY, definitions),
        Unit(_runtime(kernels.real_bytes) + extra, THOROUGHLY),
        Unit(_LINKAGE.format("") + start + calls, QUICKLY if one_row else AT_ONCE),
    ]
