"""The weights that `--freeze` names."""

import re
from collections.abc import Collection, Iterable
from difflib import get_close_matches
from fnmatch import fnmatchcase

from emlpc.data.formats.chunks import listed
from emlpc.diagnostics import Code, Fault
from emlpc.ir.blocks import BlockGraph
from emlpc.model import Model


def frozen_weights(graph: BlockGraph, patterns: Collection[str]) -> list[str]:
    return [name for name in own_weights(graph) if any(_matches(name, pattern) for pattern in patterns)]


def own_weights(graph: BlockGraph) -> list[str]:
    """Return the source's weights, without the corrections to its offsets that training adds."""
    return [name for name in graph.weights if not re.fullmatch(r"offsets/\d+", name)]


def check_patterns(model: Model, patterns: Collection[str]) -> None:
    """Refuse a pattern that freezes nothing, and patterns that leave nothing to train."""
    graph = model.network.graph
    for pattern in patterns:
        if not frozen_weights(graph, [pattern]):
            message = f"`--freeze {pattern}` freezes nothing: no weight's whole name matches it"
            raise Fault(Code.TRAINING, message, _hint(pattern, graph.weights))
    if patterns and len(frozen_weights(graph, patterns)) == len(graph.weights):
        raise Fault(Code.TRAINING, f"`--freeze` leaves no weight of `{model.name}` to train")


def _matches(name: str, pattern: str) -> bool:
    """Brackets are a glob's, or else those of a name such as `V[0]->V[0]`."""
    return fnmatchcase(name, pattern) or fnmatchcase(name, pattern.replace("[", "[[]"))


def _hint(pattern: str, names: Iterable[str]) -> str:
    for wider in f"{pattern.rstrip('/')}/*", f"*/{pattern.strip('/')}/*", f"*{pattern}*":
        if any(_matches(name, wider) for name in names):
            return f"write `--freeze '{wider}'`"
    starts = [*dict.fromkeys(f"{name.partition('/')[0]}/*" for name in names)]
    close = get_close_matches(pattern, [*starts, *names], 1)
    return f"did you mean `{close[0]}`?" if close else f"the weights are {listed(starts)}"
