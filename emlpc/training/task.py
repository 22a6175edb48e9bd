"""What a run needs of its data, whether that is rows of one size or samples with sets."""

import os
from collections.abc import Callable, Iterable, Mapping
from hashlib import sha256
from typing import Any, NamedTuple, Protocol, TypeVar

import numpy as np

from emlpc.algebra.matrices import Array
from emlpc.checkpoint.contents import Weights
from emlpc.model import Model
from emlpc.native.choice import Engine
from emlpc.training.batches import Batches
from emlpc.training.features import Change
from emlpc.training.fields import Columns
from emlpc.training.objective import Objective
from emlpc.training.scalers import Observed
from emlpc.training.scoring import Compared
from emlpc.training.settings import Settings

D = TypeVar("D")

Place = str | os.PathLike[str]


class Reading(NamedTuple):
    """How data is read. `sample` is the column of a CSV file that names each row's sample."""

    columns: Columns
    sample: str | None = None
    skip_missing: bool = False


class Prepared(NamedTuple):
    """`observe` gives the training data in the network's units."""

    objective: Objective
    batches: Batches
    changes: Mapping[str, Change]
    observe: Callable[[], Mapping[str, Observed]]


class Task(Protocol[D]):
    """`RowTask` or `SampleTask`. A `D` is data that has been read; `rows` number its samples."""

    def read(self, data: Any, like: D | None = None) -> D:
        """Data with at least one target. With `like`, it is to validate what is trained on that."""

    def count(self, data: D) -> int: ...

    def split_within(self, data: D, fraction: float, rng: np.random.Generator) -> tuple[D, D] | None:
        """For too few samples to hold one out: the same samples twice, with different elements' targets."""

    def defaults(self, data: D) -> dict[str, Any]:
        """The settings that suit this data, where they differ from the usual ones."""

    def digest(self, parts: Iterable[D]) -> str: ...

    def notes(self, data: D) -> Iterable[str]:
        """What the user should know of the training data."""

    def observe(self, model: Model, data: D, rows: Array) -> Mapping[str, Observed]:
        """The data from which scalers are chosen."""

    def logits(self, data: D) -> Mapping[str, Array]:
        """For each output whose data are classes, the positions (labels, classes) of its logits."""

    def prepare(
        self, model: Model, settings: Settings, training: tuple[D, Array], held: tuple[D, Array], devices: int
    ) -> Prepared: ...

    def compare(
        self, model: Model, params: Weights, data: D, rows: Array, engine: Engine
    ) -> dict[str, Compared]:
        """Each result that has data, beside that data."""


def digest_of(arrays: Iterable[tuple[str, Array]]) -> str:
    hashed = sha256()
    for name, values in arrays:
        hashed.update(f"{name}{values.shape}".encode())
        hashed.update(np.ascontiguousarray(values).ravel().view(np.uint8).data)
    return hashed.hexdigest()
