"""Walks that serve the graphs of every stage, whose nodes all have `inputs`."""

from collections.abc import Callable, Iterable
from typing import Protocol, Self, TypeVar


class Reads(Protocol):
    @property
    def inputs(self) -> tuple[Self, ...]: ...


N = TypeVar("N", bound=Reads)


def in_order(roots: Iterable[N]) -> list[N]:
    """The roots and their ancestors, depth first, each after its inputs."""
    done: dict[N, None] = {}
    stack = [(root, False) for root in reversed(list(roots))]
    while stack:
        node, ready = stack.pop()
        if ready:
            done[node] = None
        elif node not in done:
            stack.append((node, True))
            stack.extend((source, False) for source in reversed(node.inputs))
    return list(done)


def downstream(
    nodes: Iterable[N], start: Callable[[N], object], through: Callable[[N], object] = lambda _: True
) -> set[N]:
    """The nodes for which `start` holds, and all that depend on one by way of nodes for which `through` does.

    `nodes` has each node after its inputs.
    """
    found: set[N] = set()
    for node in nodes:
        if start(node) or (not found.isdisjoint(node.inputs) and through(node)):
            found.add(node)
    return found
