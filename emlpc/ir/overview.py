"""A model's layers as a short table, which is how it displays in a terminal or a notebook."""

from collections.abc import Sized
from html import escape
from math import prod

from emlpc.diagnostics.render import visible
from emlpc.ir.block_rules import block_sets
from emlpc.ir.blocks import BlockGraph, Port
from emlpc.ir.graphs import in_order
from emlpc.ir.learned import weight_names

_HEADS = "layer", "result", "weights"


def as_text(graph: BlockGraph) -> str:
    rows = _rows(graph)
    first, second, third = (max(map(len, column)) for column in zip(*rows, strict=True))
    return "\n".join(f"{a:{first}}  {b:{second}}  {c:>{third}}".rstrip() for a, b, c in rows)


def as_html(graph: BlockGraph, title: str) -> str:
    lines: list[str] = []
    for row in _rows(graph):
        tag, sides = "td" if lines else "th", ("left", "left", "right")
        cells = (
            f'<{tag} style="text-align: {x}">{escape(y)}</{tag}>' for x, y in zip(sides, row, strict=True)
        )
        lines.append(f"<tr>{''.join(cells)}</tr>")
    return f"<table><caption>{escape(visible(title))}</caption>{''.join(lines)}</table>"


def _rows(graph: BlockGraph) -> list[tuple[str, str, str]]:
    """Return a row for each port, and for each call in a statement with all the layers inside it.

    Of the calls that only a loss needs, those without weights are left out.
    """
    own = set(in_order(x for name, xs in graph.results.items() if name not in graph.losses for x in xs))
    results: dict[str, str] = {}
    weights: dict[str, set[str]] = {}
    for block, per in block_sets(graph).items():
        layer = graph.layers[block.layer]
        if "/" in layer.name and (block in own or weight_names(block)):
            call = "/".join(layer.name.split("/")[:2])
            results[call] = spelt_type(layer.rep, per)
            weights.setdefault(call, set()).update(weight_names(block))
    rows = [(f"input {name}", _port_type(port), 0) for name, port in graph.inputs.items()]
    for call, result in results.items():
        rows.append((call, result, sum(prod(graph.weights[name].shape) for name in weights[call])))
    for name, port in graph.outputs.items():
        rows.append((f"{'loss' if name in graph.losses else 'output'} {name}", _port_type(port), 0))
    rows.append(("total", "", sum(prod(weight.shape) for weight in graph.weights.values())))
    return [_HEADS, *((name, visible(result), f"{count:,}" if count else "") for name, result, count in rows)]


def spelt_type(rep: str, per: str | None, point: bool = False, labels: Sized | None = None) -> str:
    text = f"OneOf({len(labels)})" if labels else f"Point({rep})" if point else rep
    return f"{text} per {per}" if per else text


def _port_type(port: Port) -> str:
    return spelt_type(port.rep, port.per, port.point, port.labels)
