"""A program's arguments: the role, key and shape of each, and how they are checked, derived and drawn.

A call's arrays lie in one dict, under keys such as `Bond.target`. This module alone builds and parses those:
write `Role.TARGET.of("Bond")`. Built packages carry a copy, so it imports only NumPy and two plain modules.
Where a function takes `xp`, that is NumPy or `jax.numpy`.

A padding row holds zeros, and its indices are the size of the axis that they point into.

A divergence over the set P takes a backward pass for each element of a sample. Most targets lay them along
an axis of slots. Native code instead has a *replica* of the sample for each element: the rows `P.probe.Bond`
are the bonds of all replicas, and they have indices of their own, such as `P.probe.Bond.source`.
"""

import zlib
from collections.abc import Mapping, Sequence
from enum import Enum
from types import ModuleType
from typing import Any, NamedTuple, Protocol

import numpy as np

from emlpc.ir.sets import Edges, End, Listed, Neighbours, Set
from emlpc.ir.sizes import BATCH, Part, Size, Symbol

Arrays = Mapping[str, Any]


class Role(Enum):
    """What an argument is. Its key is the role's pattern, with the name of its input, set or weight."""

    WEIGHT = "weight:{}"
    NOISE = "noise.{}"  # a dropout mask, under the number of its stream
    REAL = "{}.real"  # of `batch` alone: 1 for a sample, and 0 for padding
    # Attention over a plain set reads a table with a row for each sample, or else pairs of blocks.
    MEMBERS = "{}.table.members"
    BLOCK_MEMBERS = "{}.block.members"  # a sample's last block repeats its last element
    BLOCK_SAMPLE = "{}.block.sample"
    PAIR_SOURCE = "{}.pair.source"
    PAIR_TARGET = "{}.pair.target"
    # For wide messages, JAX lays edges out in tiles, each of which has one target.
    TILE_EDGES = "{}.tile.edges"
    TILE_SOURCES = "{}.tile.sources"
    TILE_TARGETS = "{}.tile.targets"
    TILE_TARGET = "{}.tile.target"
    SLOTS = "{}.slot.number"  # 0, 1, 2, ... along a table's row or a tile. Only its size is read.
    KNOTS = "{}.knot.number"  # of `batch` alone: 0, 1, 2, ... for the knots of native code's tables
    SEED = "{}.seed"  # for a divergence: 1 where an element meets its own slot or replica, and else 0
    ORIGINAL = "{}.original"  # for each replica of a row, the row
    REVERSE = "{}.reverse"  # for each edge, its opposite
    SAMPLE = "{}.sample"  # for each element of a plain set, its sample
    SOURCE = "{}.source"  # for each edge, its ends among the joined elements
    TARGET = "{}.target"
    SHIFT = "{}.shift"  # for `neighbours` with a cell, the lattice vectors to the source's image
    ORIGIN = "{}/origin"  # what was taken off the points behind an output, and is added to it again
    MOVED = "{}/moved"  # what was taken off an array of a padded batch, for `Batch.replace`
    INPUT = "{}"

    def of(self, owner: str | int) -> str:
        return self.value.format(owner)


END_ROLES: Mapping[End, Role] = {"sample": Role.SAMPLE, "source": Role.SOURCE, "target": Role.TARGET}
IMAGES = 2**21  # the shifts along one lattice vector that can be told apart
BLOCK_SIZE = 16  # elements
BLOCK_ROLES = Role.BLOCK_MEMBERS, Role.PAIR_SOURCE, Role.PAIR_TARGET
REAL = Role.REAL.of(BATCH)


def parsed(key: str) -> tuple[Role, str]:
    """A key's role and owner. Any key without another role is an `INPUT`."""
    for role in Role:
        before, after = role.value.split("{}")
        owner = key[len(before) : len(key) - len(after)]
        if role.of(owner) == key and (role is not Role.NOISE or owner.isdecimal()):
            return role, owner
    raise AssertionError(key)


class Argument(NamedTuple):
    """The first axis of its `shape` is its rows. An index points `into` a set, or into so many labels."""

    role: Role
    owner: str
    shape: tuple[Size, ...]
    into: Size | None = None

    @property
    def key(self) -> str:
        return self.role.of(self.owner)

    @property
    def rows(self) -> Symbol:
        return Symbol(self.shape[0])


def index_arguments(name: str, definition: Set) -> dict[Role, Argument]:
    """All the indices that a program may read for a set that is no lattice."""
    own, slots = Symbol(name), Part.SLOT.of(name)
    found: dict[Role, tuple[tuple[Size, ...], Size]]
    if isinstance(definition, Edges):
        sources, targets, tiles = Symbol(definition.source), Symbol(definition.target), Part.TILE.of(name)
        found = {
            Role.SOURCE: ((own,), sources),
            Role.TARGET: ((own,), targets),
            Role.REVERSE: ((own,), own),
            Role.TILE_EDGES: ((tiles, slots), own),
            Role.TILE_SOURCES: ((tiles, slots), sources),
            Role.TILE_TARGETS: ((tiles, slots), targets),
            Role.TILE_TARGET: ((tiles,), targets),
        }
    else:
        blocks = Part.BLOCK.of(name)
        found = {
            Role.SAMPLE: ((own,), BATCH),
            Role.MEMBERS: ((Part.TABLE.of(name), slots), own),
            Role.BLOCK_MEMBERS: ((blocks, BLOCK_SIZE), own),
            Role.BLOCK_SAMPLE: ((blocks,), BATCH),
            Role.PAIR_SOURCE: ((Part.PAIR.of(name),), blocks),
            Role.PAIR_TARGET: ((Part.PAIR.of(name),), blocks),
        }
    found[Role.SLOTS] = (slots,), slots
    return {role: Argument(role, name, shape, into) for role, (shape, into) in found.items()}


def replica(probed: str, name: str) -> Symbol:
    """The name of some rows, or the key of their index, in the replicas for the set `probed`."""
    return Symbol(f"{probed}.probe.{name}")


def probe_slots(probed: str) -> Symbol:
    return Part.SLOT.of(f"{probed}.probe")


def probe_numbers(probed: str) -> Argument:
    """The `SLOTS` of a divergence's passes."""
    return Argument(Role.SLOTS, f"{probed}.probe", (probe_slots(probed),))


class Signature:
    """The arguments of a model's programs, from its `samples.interface.Interface`.

    given       what a caller gives: the inputs, and the indices and shifts that tie the sets together
    arguments   those, and all that a target may derive from them
    parents     for the rows of each set, and of attention's blocks and pairs, the index that pools them
    replicas    for each probed set, the rows that have replicas, and the indices among those rows
    replicated  the arguments whose rows are replicas
    """

    def __init__(self, interface: Any) -> None:
        self.sets: Mapping[str, Set] = interface.sets
        self.attended: Sequence[str] = interface.tabled
        given, derived = [], [Argument(Role.REAL, BATCH, (BATCH,))]
        for name, port in interface.inputs.items():
            shape = Symbol(port.per or BATCH), port.size
            given.append(Argument(Role.INPUT, name, shape, len(port.labels) if port.labels else None))
        for name, one in self.sets.items():
            for role, argument in index_arguments(name, one).items():
                (given if role in END_ROLES.values() else derived).append(argument)
            if isinstance(one, Neighbours) and one.cell:
                vectors = interface.inputs[one.cell].size // interface.inputs[one.position].size
                given.append(Argument(Role.SHIFT, name, (Symbol(name), vectors)))
        self.given = {argument.key: argument for argument in given}
        self.arguments = self.given | {argument.key: argument for argument in derived}
        pooling = [x for x in given if x.role in (Role.SAMPLE, Role.TARGET)]
        for role in Role.BLOCK_SAMPLE, Role.PAIR_TARGET:
            pooling += [self.arguments[role.of(name)] for name in self.attended]
        self.parents = {argument.rows: argument for argument in pooling}
        self.reversed: Sequence[str] = interface.reversed
        indices = [*given, *(self.arguments[Role.REVERSE.of(name)] for name in self.reversed)]
        indices += [self.arguments[role.of(name)] for name in self.attended for role in BLOCK_ROLES]
        self.replicas = {
            name: ([*map(Symbol, rows)], [x for x in indices if x.rows in rows and x.into in rows])
            for name, *rows in interface.probed
        }
        self.replicated = [x for name in self.replicas for x in self._replicated(name)]
        self.parents |= {x.rows: x for x in self.replicated if x.role in (Role.TARGET, Role.PAIR_TARGET)}
        seeds = [Argument(Role.SEED, name, (Symbol(name), probe_slots(name))) for name in self.replicas]
        self.arguments |= {x.key: x for x in [*seeds, *map(probe_numbers, self.replicas), *self.replicated]}

    def _replicated(self, name: str) -> list[Argument]:
        rows, indices = self.replicas[name]
        found = [
            Argument(Role.SEED, replica(name, name), (replica(name, name),)),
            *(Argument(Role.ORIGINAL, replica(name, own), (replica(name, own),), own) for own in rows),
        ]
        for x in indices:
            shape = replica(name, x.rows), *x.shape[1:]
            found.append(Argument(x.role, replica(name, x.owner), shape, replica(name, str(x.into))))
        return found

    def sizes(self, arrays: Arrays) -> dict[Symbol, int]:
        """The size of each symbol that these arrays show. Raises `ValueError` if their shapes disagree."""
        sizes: dict[Symbol, int] = {}
        for key, array in arrays.items():
            if key not in self.arguments:
                continue
            shape, found = self.arguments[key].shape, list(array.shape)
            pairs = zip(shape, found, strict=False)
            wanted = [sizes.setdefault(size, n) if isinstance(size, Symbol) else size for size, n in pairs]
            if len(found) != len(shape) or found != wanted:
                known = "".join(f", with {sizes[size]} of `{size}`" for size in shape if size in sizes)
                raise ValueError(f"`{key}` has the shape {tuple(found)}, but must have {shape}{known}")
        return sizes

    def real_rows(self, arrays: Arrays) -> dict[Symbol, Any]:
        """For the samples and each set of a padded batch, which rows are no padding."""
        sizes = self.sizes(arrays)
        indices = [*self.parents.values(), *(x for x in self.arguments.values() if x.role is Role.ORIGINAL)]
        masks = {x.rows: arrays[x.key] < sizes[Symbol(x.into)] for x in indices if x.key in arrays}
        return {BATCH: arrays[REAL] != 0} | masks

    def for_loops(
        self, arrays: Arrays, others: Mapping[str, Size | None] | None = None, xp: ModuleType = np
    ) -> tuple[dict[str, Any], dict[Symbol, Any]]:
        """`sorted_by_target`, and with all the indices that native code reads. Elements are sorted by sample.

        Under JAX the counts must be fixed, so they are padded to the most that the slots allow.
        """
        found, orders = self.sorted_by_target(arrays, others, xp)
        for name in self.reversed:
            if Role.REVERSE.of(name) not in found:
                found[Role.REVERSE.of(name)] = opposites(found, name)
        for name in self.attended:
            found |= _blocks(found, name, xp)
            blocks, most = Part.BLOCK.of(name), -(-len(found.get(Role.SLOTS.of(name), ())) // BLOCK_SIZE)
            source, target, _ = self._joined(found, blocks, blocks, most, xp)
            found |= {Role.PAIR_SOURCE.of(name): source, Role.PAIR_TARGET.of(name): target}
        for name, (rows, indices) in self.replicas.items():
            most = len(found.get(probe_numbers(name).key, ()))
            joins = {own: self._joined(found, name, own, most, xp) for own in rows}
            found |= {Role.ORIGINAL.of(replica(name, own)): joins[own][0] for own in rows}
            found[Role.SEED.of(replica(name, name))] = 1.0 * xp.equal(*joins[Symbol(name)][:2])
            for x in indices:
                (row, element, _), (others_rows, _, starts) = joins[x.rows], joins[Symbol(x.into)]
                index = xp.take(found[x.key], row, 0, mode="clip").T + xp.take(starts, element, mode="clip")
                found[replica(name, x.key)] = xp.where(element < len(starts), index, len(others_rows)).T
        return found, orders

    def _joined(
        self, arrays: Arrays, name: str, rows: Symbol, most: int, xp: ModuleType
    ) -> tuple[Any, Any, Any]:
        """List, for each element of a set in turn, its sample's `rows`. JAX pads to the `most` elements.

        The results are each entry's row and its element, and for each element how far its entries lie past
        their rows.
        """
        own, others = (self._samples(arrays, x, xp) for x in (Symbol(name), rows))
        starts, stops = (xp.searchsorted(others, own, side) for side in ("left", "right"))
        counts = xp.where(own < len(arrays[REAL]), stops - starts, 0)
        ends = xp.cumsum(counts)
        if xp is np:
            element = np.repeat(np.arange(len(own)), counts)
        else:
            element = xp.searchsorted(ends, xp.arange(len(others) * most), "right")
        row = xp.where(
            element < len(own),
            xp.arange(len(element)) - xp.take(ends - stops, element, mode="clip"),
            len(others),
        )
        return row.astype(np.int32), element.astype(np.int32), (ends - stops).astype(np.int32)

    def _samples(self, arrays: Arrays, rows: Symbol, xp: ModuleType) -> Any:
        """The sample of each row. Padding has a number past the last."""
        count = len(arrays[REAL])
        if rows == BATCH:
            return xp.arange(count)
        index = self.parents[rows]
        return xp.append(self._samples(arrays, Symbol(index.into), xp), count)[arrays[index.key]]

    def sorted_by_target(
        self, arrays: Arrays, others: Mapping[str, Size | None] | None = None, xp: ModuleType = np
    ) -> tuple[dict[str, Any], dict[Symbol, Any]]:
        """The arrays with listed edges sorted by target, as computed ones are. Padding stays last.

        `others` has the rows of arrays that are not the signature's. The second result is for each set that
        was sorted: the indices that put its rows back in their given order.
        """
        orders: dict[Any, Any] = {}
        for name, one in self.sets.items():
            targets = arrays[Role.TARGET.of(name)] if isinstance(one, Listed) else None
            if targets is not None and (xp is not np or (np.diff(targets) < 0).any()):
                orders[Symbol(name)] = xp.argsort(targets, stable=True)
        if not orders:
            return dict(arrays), {}
        rows = {**{key: argument.rows for key, argument in self.given.items()}, **(others or {})}
        moved = {key: x[orders[own]] for key, x in arrays.items() if (own := rows.get(key)) in orders}
        return {**arrays, **moved}, {name: xp.argsort(order) for name, order in orders.items()}


def _blocks(arrays: Arrays, name: str, xp: ModuleType) -> dict[str, Any]:
    """Cut each sample's elements into blocks."""
    owners, samples = arrays[Role.SAMPLE.of(name)], xp.arange(len(arrays[REAL]))
    starts, stops = (xp.searchsorted(owners, samples, side) for side in ("left", "right"))
    counts = -((starts - stops) // BLOCK_SIZE)
    ends = xp.cumsum(counts)
    most = len(owners) // BLOCK_SIZE + min(len(samples), len(owners))
    blocks = xp.arange(counts.sum() if xp is np else most)
    sample = xp.searchsorted(ends, blocks, "right")
    first = xp.take(starts - BLOCK_SIZE * (ends - counts), sample, mode="clip") + BLOCK_SIZE * blocks
    last = xp.take(stops - 1, sample, mode="clip")
    members = xp.minimum(first[:, None] + xp.arange(BLOCK_SIZE), last[:, None])
    found = {Role.BLOCK_MEMBERS: members, Role.BLOCK_SAMPLE: sample}
    return {role.of(name): index.astype(np.int32) for role, index in found.items()}


def member_table(counts: Any, slots: Any) -> Any:
    """The `MEMBERS` of samples with so many elements: each one's own, and then its last one again.

    `slots` is 0, 1, 2, ... Both are arrays of NumPy or of PyTorch. [3, 2] gives [[0, 1, 2], [3, 4, 4]].
    """
    counts = counts[:, None]
    return counts.cumsum(0) - counts + slots.clip(max=counts - 1)


def opposites(arrays: Arrays, name: str) -> np.ndarray:
    """The `REVERSE` of a set of edges."""
    source, target = (arrays[role.of(name)].astype(np.int64) for role in (Role.SOURCE, Role.TARGET))
    shift = arrays.get(Role.SHIFT.of(name))
    found, is_right = opposite_edges(source, target, None if shift is None else shift.astype(np.int64))
    if not is_right.all():
        raise ValueError(
            f"an edge of `{name}` lacks its opposite, as it may if its length is just the cutoff"
        )
    return found.astype(np.int32)


def opposite_edges(source: Any, target: Any, shift: Any) -> tuple[Any, Any]:
    """Each edge's opposite, and whether it is that. The arguments are int64 arrays of NumPy or of PyTorch.

    The edges are sorted twice, once as they are and once reversed. Opposites then have the same place.
    """
    image = 0 * source
    for k in range(0 if shift is None else shift.shape[1]):
        image = image * IMAGES + shift[:, k]
    orders = []
    for sign, first, second in (1, source, target), (-1, target, source):
        order = (sign * image).argsort(stable=True)
        orders.append(order[(second * 2**31 + first)[order].argsort(stable=True)])
    found = orders[1][orders[0].argsort()]
    return found, (source[found] == target) & (target[found] == source) & (image[found] == -image)


class Distribution(Protocol):
    @property
    def shape(self) -> tuple[int, ...]: ...
    @property
    def scale(self) -> float: ...
    @property
    def mean(self) -> float: ...


def first_weights(table: Mapping[str, Distribution], key: Any, dtype: Any = float) -> dict[str, np.ndarray]:
    """Each weight, drawn from the key and its own name, so that other layers do not change it.

    `key` is a seed, or the data of a JAX key; `jax.random.key(seed)` gives what the seed does.
    `RandomState` is the generator whose stream NumPy promises never to change.
    """
    words = [0, key] if isinstance(key, int) else np.asarray(key).ravel().tolist()
    drawn = {}
    for name, weight in table.items():
        normal = np.random.RandomState([zlib.crc32(name.encode()), *words]).standard_normal(weight.shape)
        scale = float(f"{weight.scale:.4g}")  # as a built package's table states it
        drawn[name] = (weight.mean + scale * normal).astype(dtype)
    return drawn
