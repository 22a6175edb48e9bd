"""A model's layers as a short table, which is how it displays in a terminal or a notebook."""

from html import escape
from math import prod

from emlpc.diagnostics.render import visible
from emlpc.ir.block_rules import block_sets
from emlpc.ir.blocks import BlockGraph
from emlpc.ir.learned import weight_names

_HEADS = "layer", "result", "weights"


def as_text(graph: BlockGraph) -> str:
    rows = _rows(graph)
    first, second, third = (max(map(len, column)) for column in zip(*rows, strict=True))
    return "\n".join(f"{a:{first}}  {b:{second}}  {c:>{third}}".rstrip() for a, b, c in rows)


def as_html(graph: BlockGraph, title: str) -> str:
    lines = []
    for row in _rows(graph):
        tag, sides = "td" if lines else "th", ("left", "left", "right")
        cells = (
            f'<{tag} style="text-align: {x}">{escape(y)}</{tag}>' for x, y in zip(sides, row, strict=True)
        )
        lines.append(f"<tr>{''.join(cells)}</tr>")
    return f"<table><caption>{escape(visible(title))}</caption>{''.join(lines)}</table>"


def _rows(graph: BlockGraph) -> list[tuple[str, str, str]]:
    """Return a row for each port, and for each call in a statement with all the layers inside it."""
    results: dict[str, str] = {}
    weights: dict[str, set[str]] = {}
    for block, per in block_sets(graph).items():
        layer = graph.layers[block.layer]
        if "/" in layer.name:
            call = "/".join(layer.name.split("/")[:2])
            results[call] = _type(layer.rep, per)
            weights.setdefault(call, set()).update(weight_names(block))
    rows = [(f"input {name}", _type(port.rep, port.per), 0) for name, port in graph.inputs.items()]
    for call, result in results.items():
        rows.append((call, result, sum(prod(graph.weights[name].shape) for name in weights[call])))
    for name, port in graph.outputs.items():
        rows.append((f"{'loss' if name in graph.losses else 'output'} {name}", _type(port.rep, port.per), 0))
    rows.append(("total", "", sum(prod(weight.shape) for weight in graph.weights.values())))
    return [_HEADS, *((name, result, f"{count:,}" if count else "") for name, result, count in rows)]


def _type(rep: str, per: str | None) -> str:
    return visible(f"{rep} per {per}" if per else rep)
