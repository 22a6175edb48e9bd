"""Cutting a loop between its paths, so that each part fits a core's registers and its cache of instructions.

A *path* is work that shares no computed value with the rest of the body, as one coupling of a message does.
The paths of a derivative meet only in the sums that they add to.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator

from emlpc.ir.graphs import in_order
from emlpc.loops.cpu import values
from emlpc.loops.cpu.buffers import Access
from emlpc.loops.cpu.steps import Loop, Store
from emlpc.loops.cpu.values import Value

_MOST_SUMS = 20  # of 32 registers; with 16, those that spill cost what they would in the target's memory
_MOST_VALUES = 2500


def summed_in_runs(loop: Loop) -> list[Access]:
    """The targets whose sums stay in registers, and touch memory only once for each run of edges.

    Edges are sorted by target, so the loop can take a run with one target innermost, unless it sums channels.
    """
    axes = range(len(loop.sizes))
    if loop.lanes == "rows" or not all(all(map(x.target.moves_with, axes)) for x in loop.stores):
        return []
    return [x.target for x in loop.stores if _is_by_target(x)][:_MOST_SUMS]


def _is_by_target(store: Store) -> bool:
    return store.pooling is not None and store.target.picks_row and store.target.buffer.scope == "tile"


def in_parts(loop: Loop, free: Collection[Value]) -> list[Loop]:
    """The loop as several, if it is too large. Only loads and `free` values are computed twice."""
    has_runs = bool(summed_in_runs(loop))

    def share(stores: Collection[Store], size: int) -> float:
        sums = len({x.target for x in stores if has_runs and _is_by_target(x)})
        return max(sums / _MOST_SUMS, size / _MOST_VALUES)

    def size_of(stores: Collection[Store]) -> int:
        return sum(x not in free or not x.inputs for x in in_order(store.value for store in stores))

    if share(loop.stores, size_of(loop.stores)) <= 1:
        return [loop]
    paths = _paths(list(loop.stores if has_runs else _terms(loop)), free)
    parts: list[tuple[list[Store], int]] = []
    for path in sorted(paths, key=len, reverse=True) if has_runs else paths:
        size = size_of(path)
        fitting = (k for k, (some, held) in enumerate(parts) if share(some + path, held + size) <= 1)
        if (k := next(fitting, None)) is None:
            parts.append((path, size))
        else:
            parts[k] = parts[k][0] + path, parts[k][1] + size
    return [loop] if len(parts) == 1 else [Loop(loop.sizes, loop.lanes, _joined(some)) for some, _ in parts]


def _terms(loop: Loop) -> Iterator[Store]:
    """The stores, with one for each term of a sum that is added to its target."""
    sums = values.flat_sums(loop.values, Counter(x for y in loop.values for x in y.inputs))
    for store in loop.stores:
        if store.pooling == "sum" and store.value in sums:
            yield from (store._replace(value=values.total([term])) for term in sums[store.value])
        else:
            yield store


def _joined(stores: list[Store]) -> tuple[Store, ...]:
    same: dict[Access, list[Store]] = defaultdict(list)
    for store in stores:
        same[store.target].append(store)
    return tuple(some[0]._replace(value=values.total((1.0, x.value) for x in some)) for some in same.values())


def _paths(stores: list[Store], free: Collection[Value]) -> list[list[Store]]:
    joined: dict[Value, Value] = {}

    def root(x: Value) -> Value:
        found = x
        while found in joined:
            found = joined[found]
        if found is not x:
            joined[x] = found
        return found

    for y in in_order(store.value for store in stores):
        joined |= {root(x): y for x in y.inputs if x.inputs and x not in free}
    paths: dict[Value, list[Store]] = defaultdict(list)
    for store in stores:
        paths[root(store.value)].append(store)
    return list(paths.values())
