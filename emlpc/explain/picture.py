"""The typed graph as an SVG picture: data flows down, and a long edge gets a lane in each row it crosses."""

from collections.abc import Hashable, Mapping, Sequence
from itertools import pairwise
from statistics import mean
from textwrap import shorten
from xml.etree.ElementTree import Element, SubElement, tostring

import networkx as nx

from emlpc.explain.calls import calls
from emlpc.explain.summary import Row, Summary
from emlpc.ir.typed import Node, TypedGraph
from emlpc.layers.interface import Input

_LETTER, _BOX, _STEP, _GAP, _MARGIN = 7.3, 42, 68, 18, 24  # pixels
_PORT, _LEARNED, _PLAIN, _INK = "#fdf0cf", "#dcebfa", "#f3f3f3", "#333333"


def svg(typed: TypedGraph, summary: Summary, unfold: bool = True) -> bytes:
    """A box for each row of the summary, which must have been made with the same `unfold`."""
    boxes = {node: call.nodes[-1] for call in calls(typed, unfold) for node in call.nodes}
    rows = dict(zip(dict.fromkeys(boxes.values()), summary.layers, strict=True))
    texts = {node: _texts(typed, node, row) for node, row in rows.items()}
    longest = max((len(line) for lines in texts.values() for line in lines), default=0)
    widths = dict.fromkeys(
        texts, _LETTER * longest + 20
    )  # all alike, so that the lanes beside them run straight
    lanes, routes = _with_lanes(_between(boxes, typed))
    places = _placed(lanes, {node: widths.get(node, 4.0) for node in lanes})
    proved = f", proved under {summary.subgroup}" if summary.subgroup else ""
    title = _legible(f"{summary.model} over {summary.group}{proved}: {summary.weights:,} weights")
    half = max(
        [len(title) * _LETTER / 2, *(abs(places[node][0]) + widths.get(node, 0) / 2 for node in lanes)]
    )
    height = max((y for _, y in places.values()), default=0) + _BOX + 3 * _MARGIN
    frame = {"x": -half - _MARGIN, "y": -2 * _MARGIN, "width": 2 * (half + _MARGIN), "height": height}

    root = Element(
        "svg", xmlns="http://www.w3.org/2000/svg", viewBox=" ".join(f"{v:.0f}" for v in frame.values())
    )
    root.attrib |= {"width": f"{frame['width']:.0f}", "font-family": "monospace", "font-size": "12"}

    def draw(tag: str, text: str | None = None, **attributes: float | str) -> None:
        spelt = {k.replace("_", "-"): v if isinstance(v, str) else f"{v:.0f}" for k, v in attributes.items()}
        SubElement(root, tag, spelt).text = text

    draw("rect", None, **frame, fill="white")
    draw("text", title, x=0, y=-_MARGIN + 4, text_anchor="middle", font_weight="bold", fill=_INK)
    for route in routes:
        points = [places[stop] for stop in route]
        path = f"M{points[0][0]:.0f},{points[0][1]:.0f}"
        for (x0, y0), (x1, y1) in pairwise(points):
            middle = (y0 + _BOX + y1) / 2
            path += f" V{y0 + _BOX:.0f} C{x0:.0f},{middle:.0f} {x1:.0f},{middle:.0f} {x1:.0f},{y1 - 5:.0f}"
        draw("path", d=path, fill="none", stroke="#888888")
        draw("path", d=f"M{points[-1][0]:.0f},{points[-1][1]:.0f} l-4,-7 h8 z", fill="#888888")
    for node, row in rows.items():
        (x, y), width = places[node], widths[node]
        port = isinstance(node.op, Input) or node in typed.outputs.values()
        fill = _PORT if port else _LEARNED if row.weights else _PLAIN
        draw("rect", x=x - width / 2, y=y, width=width, height=_BOX, rx=6, fill=fill, stroke="#999999")
        draw("text", texts[node][0], x=x, y=y + 17, text_anchor="middle", font_weight="bold", fill=_INK)
        draw("text", texts[node][1], x=x, y=y + 33, text_anchor="middle", fill=_INK)
    return tostring(root, "utf-8") + b"\n"


def _legible(text: str) -> str:
    return shorten("".join(c if c.isprintable() else " " for c in text), 90, placeholder=" …")


def _texts(typed: TypedGraph, node: Node, row: Row) -> tuple[str, str]:
    title = row.name + (f" · {row.weights:,} weights" if row.weights else "")
    if isinstance(node.op, Input) or node in typed.outputs.values():
        title = f"{'loss' if row.name in typed.losses else 'output' if node.inputs else 'input'} {row.name}"
    return _legible(title), _legible(row.rep)


def _between(boxes: Mapping[Node, Node], typed: TypedGraph) -> "nx.DiGraph":
    """The flow of data between the boxes, given each node's."""
    dag: nx.DiGraph = nx.DiGraph()
    dag.add_nodes_from(boxes.values())
    dag.add_edges_from((boxes[a], boxes[b]) for a, b in typed.dag.edges if boxes[a] != boxes[b])
    while not nx.is_directed_acyclic_graph(dag):  # two uses of a `shared` stack were told apart wrongly
        dag.remove_edge(*nx.find_cycle(dag)[-1])
    return dag


def _with_lanes(dag: "nx.DiGraph") -> tuple["nx.DiGraph", list[list[Hashable]]]:
    """Return a graph whose edges all go one row down, and the stops of each original edge."""
    levels = {node: k for k, same in enumerate(nx.topological_generations(dag)) for node in same}
    for node in dag:  # a source waits until it is needed
        if not dag.in_degree(node) and dag.out_degree(node):
            levels[node] = min(levels[reader] for reader in dag.successors(node)) - 1
    lanes: nx.DiGraph = nx.DiGraph()
    lanes.add_nodes_from((node, {"level": level}) for node, level in levels.items())
    routes = []
    for source, reader in dag.edges:
        between = [(source, level) for level in range(levels[source] + 1, levels[reader])]
        lanes.add_nodes_from((stop, {"level": stop[1]}) for stop in between)
        routes.append([source, *between, reader])
        nx.add_path(lanes, routes[-1])
    return lanes, routes


def _placed(lanes: "nx.DiGraph", widths: dict[Hashable, float]) -> dict[Hashable, tuple[float, float]]:
    """Place the nodes row by row, each under what it reads, as near as its neighbours allow."""
    rows: dict[int, list[Hashable]] = {}
    for node in lanes:
        rows.setdefault(lanes.nodes[node]["level"], []).append(node)
    places: dict[Hashable, tuple[float, float]] = {}
    for level in sorted(rows):
        wanted = {
            n: mean([places[source][0] for source in lanes.predecessors(n)] or [0]) for n in rows[level]
        }
        row = sorted(rows[level], key=wanted.__getitem__)
        for node, x in zip(row, _spread([widths[node] for node in row]), strict=True):
            places[node] = x, level * _STEP
    return places


def _spread(widths: Sequence[float]) -> list[float]:
    """Return the centres of boxes side by side, with the widest on the axis if the row has one box."""
    centres = [sum(widths[:k]) + k * _GAP + width / 2 for k, width in enumerate(widths)]
    boxes = [centre for centre, width in zip(centres, widths, strict=True) if width > _GAP]
    return [centre - mean(boxes or centres) for centre in centres]
