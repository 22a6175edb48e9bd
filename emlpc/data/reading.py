"""Reading data for a model. All of it is checked before anything runs."""

import logging
import os
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from emlpc.algebra.matrices import Array
from emlpc.data import formats
from emlpc.data.cache import CacheEntry
from emlpc.data.conversion import Converter
from emlpc.data.dataset import Dataset, Keys
from emlpc.data.formats.chunks import bad_data
from emlpc.data.request import WEIGHT, Reading, Use, Wanted, class_logits
from emlpc.data.storage import Collector
from emlpc.diagnostics.limits import Limit
from emlpc.model import Model
from emlpc.samples.columns import Samples

__all__ = ["Reading", "read"]


def read(
    data: Any,
    model: Model,
    reading: Reading | None = None,
    use: Use = "training",
    timed: bool = False,
    classes: Collection[str] = (),
) -> Dataset:
    """`data` is a file or a list of them, a dict of arrays, a `DataFrame`, or a list of dicts or `ase.Atoms`.

    Outputs are not read for predicting, and weights only for training, which leaves out samples of weight 0.
    With `timed`, each input has an axis of times. The data of the outputs in `classes` are class numbers.
    """
    classes = [name for name in classes if not model.network.graph.outputs[name].labels]
    wanted = Wanted.of(model, reading or Reading(), use, timed, classes)
    sources = list(data) if _is_files(data) else [data]
    entry = CacheEntry.of(sources, repr((wanted, Limit.EDGES.current)))
    samples, notes = (entry and entry.load()) or _converted(sources, wanted, entry)
    keys = Keys(**notes["keys"])
    for warning in keys.warnings:
        logging.getLogger("emlpc").warning("%s", warning)

    dataset = Dataset(wanted, samples, notes["sources"], keys, _logits(model, wanted, samples))
    if WEIGHT in samples.columns and not samples.columns[WEIGHT].all():
        dataset = dataset.subset(np.flatnonzero(samples.columns[WEIGHT]))
        if not dataset.size:
            raise bad_data(dataset.source, "every sample has the weight 0")
    return dataset


def _is_files(data: Any) -> bool:
    return (
        isinstance(data, list | tuple) and bool(data) and all(isinstance(x, str | os.PathLike) for x in data)
    )


def _converted(sources: Sequence[Any], wanted: Wanted, entry: CacheEntry | None) -> tuple[Samples, Any]:
    converter, request, starts = Converter(wanted), wanted.request(), []
    with Collector() as collector:
        for source in sources:
            starts.append((formats.source_name(source), collector.size))
            for chunk in formats.read(source, request):
                for part in converter.parts(chunk):
                    collector.add(part)
        converter.check_scales(", ".join(name for name, _ in starts))
        notes = {"sources": starts, "keys": vars(converter.keys)}
        return (entry and entry.keep(collector, notes)) or collector.samples(), notes


def _logits(model: Model, wanted: Wanted, samples: Samples) -> dict[str, Array]:
    found = {}
    for name, port in sorted(wanted.interface.outputs.items()):
        if port.labels:
            found[name] = np.arange(port.size).reshape(-1, len(port.labels))
        elif name in wanted.classes and name in samples.columns:
            choices = class_logits(name, model.outputs[name])
            found[name] = next(one for one in choices if len(one) == samples.columns[name].shape[1])
    return found
