"""Sums over a target's edges, held in registers.

Edges are sorted by target. So a loop can take each *run* of edges with one target innermost, and touch the
target's memory only once. A loop with more sums than registers is cut into several, between its paths.
"""

from collections.abc import Iterator

from emlpc.loops.cpu.buffers import Access
from emlpc.loops.cpu.steps import Loop, Store
from emlpc.loops.cpu.values import Value

_MOST_SUMS = 20  # of 32 registers; with 16, those that spill cost what they would in the target's memory


def summed_in_runs(loop: Loop) -> list[Access]:
    """The targets whose sums stay in registers for a run. A sum over a row's channels rules that out."""
    if loop.lanes == "rows" or not all(
        all(map(x.target.moves_with, range(len(loop.sizes)))) for x in loop.stores
    ):
        return []
    return [x.target for x in loop.stores if _is_by_target(x)][:_MOST_SUMS]


def _is_by_target(store: Store) -> bool:
    return store.pooling is not None and store.target.picks_row and store.target.buffer.scope == "tile"


def within_registers(loop: Loop) -> Iterator[Loop]:
    """The loop as several, each with few enough sums, and such that no value is computed twice."""
    count = sum(map(_is_by_target, loop.stores))
    if count <= _MOST_SUMS or not summed_in_runs(loop):
        yield loop
        return
    bins: list[list[Store]] = []
    for path in sorted(_paths(loop), key=len, reverse=True):
        room = _MOST_SUMS - sum(map(_is_by_target, path))
        if fitting := next((some for some in bins if sum(map(_is_by_target, some)) <= room), None):
            fitting += path
        else:
            bins.append(path)
    yield from (Loop(loop.sizes, loop.lanes, tuple(stores)) for stores in bins)


def _paths(loop: Loop) -> list[list[Store]]:
    """The stores, in groups that share nothing but loads."""
    joined: dict[Value, Value] = {}

    def root(x: Value) -> Value:
        while x in joined:
            x = joined[x]
        return x

    for y in loop.values:
        joined |= {root(x): y for x in y.inputs if x.inputs}
    paths: dict[Value, list[Store]] = {}
    for store in loop.stores:
        paths.setdefault(root(store.value), []).append(store)
    return list(paths.values())
