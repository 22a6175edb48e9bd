"""From a foreign file to a model and its weights."""

import os
import struct
import warnings
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tokenize import TokenError
from typing import IO

import numpy as np

from emlpc import pipeline
from emlpc.algebra.matrices import Array
from emlpc.diagnostics import Code, Fault
from emlpc.importers.archives import Archive
from emlpc.importers.conventions import Converter
from emlpc.importers.fields import shown, unsupported
from emlpc.importers.mace import read_mace
from emlpc.importers.nequix import read_nequix
from emlpc.importers.sevennet import read_sevennet
from emlpc.importers.sources import Foreign, source_of
from emlpc.ir.scalers import IDENTITY, Composition, Scaler
from emlpc.model import Model, checked_weights, from_typed, remember, with_network
from emlpc.syntax import text_source

_KNOWN = "emlpc imports Nequix's `.nqx`, SevenNet's `.pth` and MACE's `.model`"
# What the readers raise when a file is not laid out as its family's are.
_MISUSE = ValueError, LookupError, TypeError, AttributeError, ArithmeticError, RuntimeError
_DAMAGE = *_MISUSE, EOFError, OSError, SyntaxError, TokenError, zipfile.BadZipFile, zlib.error, struct.error


def import_model(
    path: str | os.PathLike[str], /, *, head: str | None = None, dtype: str | None = None
) -> tuple[Model, dict[str, Array]]:
    """A trained Nequix, SevenNet or MACE as a model and its weights. Nothing in the file is run.

    `head` picks one of several. `dtype` is that of the weights, in which the model computes; by default it
    is the file's. A file that is foreign or damaged, or has a part that emlpc lacks, raises `CompileError`.
    """
    return imported(Path(path), f"{Path(path).stem}.emlp", head, dtype)


def imported(path: Path, name: str, head: str | None, dtype: str | None) -> tuple[Model, dict[str, Array]]:
    """`import_model`, with a `name` for the source."""
    if dtype not in (None, "float32", "float64"):
        raise ValueError(f"dtype must be float32 or float64, but is {dtype!r}")
    if not isinstance(head, str | None):
        raise ValueError(f"head must be a name, but is {head!r}")
    try:
        file = path.open("rb")
    except OSError as error:
        raise Fault(Code.UNREADABLE_FILE, f"cannot read `{path}`: {error.strerror}") from None
    with file, _as_faults_of(path):
        foreign = _read(file, head)
        typed = pipeline.typed_graph(text_source(name, source_of(foreign, path.name)), defines={})
        model, found = from_typed(typed), Converter(typed, foreign.has_parity).weights(foreign.table)
        weights = {
            name: found[name].astype(dtype or foreign.dtype, "C") for name in model.network.graph.weights
        }
        model = with_network(model, scalers=_scalers(foreign))
        remember(model, weights)
        return model, checked_weights(model, weights)


def _read(file: IO[bytes], head: str | None) -> Foreign:
    start, found = file.read(4), None
    file.seek(0)
    if start.startswith(b"{"):
        found = read_nequix(file, head)
    elif start == b"PK\x03\x04":
        archive = Archive(file)
        if archive.has("constants.pkl"):
            raise unsupported(
                "a model that was compiled to TorchScript", "give the file that it was made from"
            )
        found = read_mace(archive, head) or read_sevennet(archive, head)
    if found is None:
        raise Fault(Code.FOREIGN_FILE, "it is not a model of Nequix, SevenNet or MACE", _KNOWN)
    return found


def _scalers(foreign: Foreign) -> dict[str, Scaler]:
    """The zeros of energy are offsets, so they keep their digits, and training fits them again."""
    if foreign.zeros.shape != (len(foreign.atomic_numbers),) or not np.isfinite(foreign.zeros).all():
        raise ValueError("it does not have one finite zero of energy for each element")
    parts = {
        "energies": Composition("own", None, ("species",)),
        "energy": Composition("sum", "Atom", ("species",)),
    }
    return {
        name: Scaler(IDENTITY.shift, IDENTITY.scale, {x: foreign.zeros[:, None]}) for name, x in parts.items()
    }


@contextmanager
def _as_faults_of(path: Path) -> Iterator[None]:
    """Name the file in each error. Weights that overflow are refused as such, with no warning before."""
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except Fault as fault:
        code, message, hint, _ = fault.args
        raise Fault(code, f"cannot import `{path}`: {message}", hint) from None
    except _DAMAGE as error:
        problem = f"{shown(error.args[0])} is missing" if isinstance(error, KeyError) else str(error)[:200]
        message = f"cannot import `{path}`, which is cut short or damaged: {problem}"
        raise Fault(Code.FOREIGN_FILE, message, "copy or download it again") from None
