"""From each earlier format to the next, on plain JSON and arrays.

A field that was only added needs no step here: its form says what its absence means.
A step belongs here when a stored value changes its meaning, its name or its place.
"""

from collections.abc import Callable, Mapping
from typing import Any

from emlpc.algebra.matrices import Array
from emlpc.checkpoint import format1, format2
from emlpc.checkpoint.conversions import file_name
from emlpc.checkpoint.forms import require

VERSION = 3


def upgrade(version: int, description: Any, arrays: dict[str, Array]) -> None:
    """Rewrite the contents of a file, in place, from its own format to the current one."""
    for earlier in range(version, VERSION):
        _STEPS[earlier](description, arrays)


def _from_format_1(description: Any, arrays: dict[str, Array]) -> None:
    format1.FORMAT.read(description, arrays)
    # Format 1 kept the source's path as it was typed, with the author's folders.
    source = description["origin"]["source"]
    source["name"] = file_name(source["name"])


def _from_format_2(description: Any, arrays: dict[str, Array]) -> None:
    old = format2.FORMAT.read(description, arrays)
    for scaler in description["scalers"].values():
        scaler.pop("biases", None)  # the offsets imply them
        slopes = scaler.pop("slopes", {}).items()
        scaler["offsets"] = [_offset(key, name, old["graph"]["inputs"], arrays) for key, name in slopes]
    for block in description["graph"]["blocks"]:
        if op := block["op"].get("Windows"):  # one window served all the axes
            [lattice] = description["graph"].get("sets", {}).get(op["per"], {"": {}}).values()
            window = op.pop("window") | {"periodic": op.pop("periodic")}
            op["windows"] = [window] * len(lattice.get("sizes", ()))
    if run := old["run"]:
        facts = {key: run[key] for key in ("settings", "data", "history", "seconds")}
        slots = "latest", "first_moments", "second_moments", "average"
        description["run"] = {"facts": facts, "state": {slot: [*run[slot]] for slot in slots if run[slot]}}


def _offset(key: str, table: str, inputs: Mapping[str, Any], arrays: dict[str, Array]) -> dict[str, Any]:
    """Format 2 named a table `present` for a mask, `species.label`, `species.sum` or `Atom.mean`."""
    source, _, how = key.partition(".")
    if not how:  # it had the same row for each site
        require((arrays[table] == arrays[table][:1]).all(), "the sites of a mask have different offsets")
        arrays[f"{table}/site"] = arrays[table][:1]
        return {"composition": {"how": "mask", "over": source, "labels": []}, "table": f"{table}/site"}
    over, labels = (inputs[source]["per"], [source]) if source in inputs else (source, [])
    how, over = ("own", None) if how == "label" else (how, over)
    return {"composition": {"how": how, "over": over, "labels": labels}, "table": table}


_STEPS: Mapping[int, Callable[[Any, dict[str, Array]], None]] = {1: _from_format_1, 2: _from_format_2}
