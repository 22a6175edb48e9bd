"""The container: one safetensors file, whose one metadata key holds the version, a checksum and the model."""

import json
import os
from collections.abc import Mapping
from hashlib import sha256
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from emlpc.algebra.matrices import Array
from emlpc.checkpoint import format3
from emlpc.checkpoint.contents import Checkpoint
from emlpc.checkpoint.forms import Damaged, require
from emlpc.checkpoint.upgrade import VERSION, upgrade
from emlpc.checkpoint.validate import validate
from emlpc.diagnostics import Code, Fault
from emlpc.system.files import atomic_file, unreadable

_KEY = "emlpc"
_DTYPES = ("F32", "F64", "I64", "U8")
_START = b"\0\0\0\0{"  # from the fifth byte on


def is_checkpoint(path: str | os.PathLike[str]) -> bool:
    """Whether a file is named as one, or starts with a header's length, whose zero bytes no text has."""
    if Path(path).suffix == ".safetensors":
        return True
    try:
        if not Path(path).is_file():  # reading from a pipe would use up its start
            return False
        with open(path, "rb") as file:
            return file.read(9)[4:] == _START
    except (OSError, ValueError):
        return False


def write_checkpoint(path: str | os.PathLike[str], checkpoint: Checkpoint) -> None:
    content = pack(*format3.write(checkpoint))
    with atomic_file(path) as temporary:
        temporary.write_bytes(content)


def read_checkpoint(path: str | os.PathLike[str]) -> Checkpoint:
    try:
        model, arrays, version = unpack(path)
        upgrade(version, model, arrays)
        checkpoint = format3.read(model, arrays)
        validate(checkpoint)
    except Damaged as damage:
        problem, *place = damage.args
        where = f" at {ascii('.'.join(map(str, place)))[:100]}" if place else ""
        raise Fault(Code.CHECKPOINT, f"`{path}` is damaged{where}: {problem}", "copy it again") from None
    return checkpoint


def pack(model: Any, arrays: Mapping[str, Array], version: int = VERSION) -> bytes:
    header = {"version": version, "sha256": _checksum(model, arrays), "model": model}
    return safetensors.numpy.save(dict(arrays), {_KEY: json.dumps(header, separators=(",", ":"))})


def unpack(path: str | os.PathLike[str]) -> tuple[Any, dict[str, Array], int]:
    """The JSON, the arrays and the format's version, once the checksum is found right."""
    try:
        with open(path, "rb") as file:
            start = file.read(9)
        with safetensors.safe_open(path, "numpy") as opened:
            header = _header(path, opened.metadata() or {})
            names = opened.keys()
            known = all(opened.get_slice(name).get_dtype() in _DTYPES for name in names)
            require(known, "an array has an unknown type")
            arrays = {name: opened.get_tensor(name) for name in names}
    except (OSError, ValueError) as error:
        raise unreadable(f"`{path}`", error) from None
    except safetensors.SafetensorError:
        require(start[4:] != _START, "it is cut short, or its header is broken")
        hint = "`emlpc train` and `model.save` write checkpoints"
        raise Fault(
            Code.CHECKPOINT, f"`{path}` is not a checkpoint: it is no safetensors file", hint
        ) from None
    model = header.get("model")
    require(header.get("sha256") == _checksum(model, arrays), "its checksum does not match")
    return model, arrays, header["version"]


def _header(path: str | os.PathLike[str], metadata: Mapping[str, str]) -> dict[str, Any]:
    if _KEY not in metadata:
        hint = "it holds arrays but no model: `model.save(path, params)` writes both"
        raise Fault(Code.CHECKPOINT, f"`{path}` is a safetensors file that emlpc did not write", hint)
    try:
        header = json.loads(metadata[_KEY])
    except (ValueError, RecursionError):
        raise Damaged("its description is not JSON") from None
    version = header.get("version") if isinstance(header, dict) else None
    require(type(version) is int and 0 < version < 10**6, "it has no format version")
    if header["version"] > VERSION:
        message = f"`{path}` has format version {version}, and this emlpc reads up to version {VERSION}"
        raise Fault(Code.CHECKPOINT, message, "a later emlpc wrote it: upgrade emlpc to read it")
    return header


def _checksum(model: Any, arrays: Mapping[str, Array]) -> str:
    """Safetensors has none of its own, and a flipped bit in a weight would go unseen."""
    layout = {name: [arrays[name].dtype.name, arrays[name].shape] for name in sorted(arrays)}
    try:
        hashed = sha256(json.dumps([model, layout]).encode())
    except RecursionError:
        raise Damaged("its description is nested too deeply") from None
    for name in layout:
        hashed.update(np.ravel(arrays[name]).data)
    return hashed.hexdigest()
