"""Finding the run to resume, and seeing that it was on the same program and the same data."""

from collections.abc import Iterable, Iterator
from hashlib import sha256
from pathlib import Path
from tempfile import TemporaryFile

import numpy as np

from emlpc.algebra.matrices import Array
from emlpc.checkpoint.contents import Checkpoint
from emlpc.checkpoint.file import is_checkpoint, read_checkpoint
from emlpc.data.boxes import BOX
from emlpc.data.dataset import Dataset
from emlpc.diagnostics import Code, Fault
from emlpc.ir.sets import Listed
from emlpc.ir.signature import Role
from emlpc.ir.typed import Origin
from emlpc.samples.checking import cell_inputs
from emlpc.system.files import writing
from emlpc.training.run import Run
from emlpc.training.settings import NEW_RUN


def require_writable(path: Path) -> None:
    with writing(path):
        if path.exists() and not (path.is_file() and is_checkpoint(path)):
            message = f"`{path}` exists, and is not a checkpoint"
            raise Fault(Code.UNWRITABLE_OUTPUT, message, "choose another file with `-o`")
        path.resolve().parent.mkdir(parents=True, exist_ok=True)
        TemporaryFile(dir=path.resolve().parent).close()


def saved_run(path: Path, origin: Origin) -> tuple[Checkpoint, Run]:
    saved = read_checkpoint(path)
    if saved.run is None:
        raise Fault(Code.TRAINING, f"`{path}` holds weights, but no run to resume", NEW_RUN)
    if program_of(saved.origin) != program_of(origin):
        raise Fault(Code.TRAINING, f"`{path}` is from another source file, or other parameters", NEW_RUN)
    try:
        return saved, Run.of(saved.run)
    except ValueError as error:
        raise Fault(Code.TRAINING, f"`{path}` holds a run that cannot be resumed: {error}", NEW_RUN) from None


def program_of(origin: Origin) -> object:
    """What decides a model, wherever its files lie."""
    return origin.source.text, origin.model, sorted(origin.defines.items()), list(origin.files.values())


def data_digest(parts: Iterable[Dataset], legacy: bool) -> str:
    """A `legacy` run knows its data by a hash of each array in turn, with that array's name and shape."""
    if not legacy:
        return " ".join(data.digest() for data in parts)
    hashed = sha256()
    for data in parts:
        for name, values in _of_samples(data) if data.interface.sets else _of_rows(data):
            hashed.update(f"{name}{values.shape}".encode())
            hashed.update(values.tobytes())
    return hashed.hexdigest()


def _of_rows(data: Dataset) -> Iterator[tuple[str, Array]]:
    ports = [*data.interface.inputs, *data.interface.outputs]
    columns = ((name, data.column(name)) for name in ports if name in data.whole.columns)
    return ((name, values if values.dtype.kind == "f" else values.astype(float)) for name, values in columns)


def _of_samples(data: Dataset) -> Iterator[tuple[str, Array]]:
    interface = data.interface
    for sample in (run.part(k, k + 1) for run in data.runs() for k in range(run.size)):
        own = sample.columns
        targets = [name for name in interface.outputs if name in own and not np.isnan(own[name]).all()]
        if BOX in own and not np.array_equal(own[BOX], own[cell_inputs(interface)[0]]):
            targets = [name for name in targets if name.lower() != "stress"]  # a slab's was not read
        for name in sorted([*interface.inputs, *targets]):
            yield name, own[name].astype(float) if own[name].dtype.kind == "f" else own[name]
        for name, definition in interface.sets.items():
            yield name, np.array(sample.rows(name), np.int64)
            if isinstance(definition, Listed):
                yield (
                    name,
                    np.stack([own[role.of(name)] for role in (Role.SOURCE, Role.TARGET)], dtype=np.int32),
                )
