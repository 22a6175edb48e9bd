"""Folding: the nodes of each call that a model's own statements make, with all the layers inside it."""

from collections import defaultdict
from typing import NamedTuple

from emlpc.ir.typed import Node, TypedGraph


class Call(NamedTuple):
    """`results` are those of its nodes that are read outside it."""

    name: str
    nodes: list[Node]
    results: list[Node]


def calls(typed: TypedGraph, unfold: bool) -> list[Call]:
    """The calls, in the order of their last nodes. With `unfold`, each node is one.

    A name such as `h/block0/linear1` belongs to the call `h/block0`. A `shared` stack repeats its names,
    each time with new places, and each time is a call of its own.
    """
    if unfold:
        return [Call(node.place.name, [node], [node]) for node in typed.nodes]
    places: dict[str, dict[int, int]] = defaultdict(dict)
    keys: dict[Node, tuple[str, int]] = {}
    for node in typed.nodes:
        same = places[node.place.name]
        keys[node] = "/".join(node.place.name.split("/")[:2]), same.setdefault(id(node.place), len(same))
    members: dict[tuple[str, int], list[Node]] = defaultdict(list)
    for node in reversed(typed.nodes):
        members[keys[node]].append(node)
    read = {x for node in typed.nodes for x in node.inputs if keys[x] != keys[node]}
    return [
        Call(name, nodes[::-1], [x for x in reversed(nodes) if x in read] or nodes[:1])
        for (name, _), nodes in reversed(members.items())
    ]
