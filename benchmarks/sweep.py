"""Looking for cliffs: other groups, batches and widths, each beside a plain MLP of the same width.

python -m benchmarks.sweep [--plot FILE]
"""

from argparse import ArgumentParser
from collections.abc import Iterator
from typing import NamedTuple

import emlpc
from benchmarks.peers.mlp import fastest, mlps
from benchmarks.steps import AdamStep, Network, compiled, example
from benchmarks.timing import duration, interleaved, print_table, ratio

_BLOCKS = """model M(width) over {group} {{
  input x: 4*{base}
  output y: Scalar = x |> repeat 3 {{ emlp(tensors(width, {base})) }} |> linear(Scalar)
}}"""

_GROUPS = {
    "Sp(2)": ("Sp(2)", "V"),
    "SU(3)": ("SU(3)", "real(V)"),
    "point group m-3m": ('PointGroup("m-3m")', "V"),
    "Rubik's cube": ("RubiksCube", "V"),
}


class Point(NamedTuple):
    model: str
    width: int
    batch: int
    ours: float
    mlp: float


def network(model: str, width: int) -> Network:
    if model in _GROUPS:
        group, base = _GROUPS[model]
        return compiled(emlpc.compile_source(_BLOCKS.format(group=group, base=base), width=width))
    return example({"O(5)": "invariant", "inertia": "inertia"}[model], width=width)


def points() -> Iterator[Point]:
    cases = [(model, 384, 500) for model in _GROUPS]
    sizes = (384, 1), (384, 500), (384, 8192), (3840, 500)
    for model, width, batch in cases + [(model, *size) for model in ("O(5)", "inertia") for size in sizes]:
        ours = network(model, width)
        networks = {"emlpc": ours, **mlps(ours.inputs, ours.outputs, width)}
        times = interleaved({name: AdamStep(network, batch) for name, network in networks.items()}, 1.0)
        yield Point(model, width, batch, times["emlpc"], fastest(times))


def plot(found: list[Point], file: str) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7, 4.2), layout="constrained")
    axes, ratios = figure.subplots(), [point.ours / point.mlp for point in found]
    labels = [f"{point.model}, width {point.width}, batch {point.batch}" for point in found]
    bars = axes.barh(labels, ratios, color=["#3a7ebf" if value <= 1 else "#d98a3d" for value in ratios])
    axes.bar_label(bars, [ratio(value) for value in ratios], padding=3)
    axes.axvline(1, color="black", linewidth=1)
    axes.invert_yaxis()
    axes.margins(x=0.15)
    axes.set_xlabel("time of an Adam step, over a plain MLP's")
    figure.savefig(file, dpi=100)


def main(file: str | None = None) -> None:
    found: list[Point] = []

    def rows() -> Iterator[list[object]]:
        for point in points():
            found.append(point)
            yield [*point[:3], duration(point.ours), duration(point.mlp), ratio(point.ours / point.mlp)]

    print_table(["the paper's block under", "width", "batch", "Adam step", "MLP", "ours / MLP's"], rows())
    if file:
        plot(found, file)


if __name__ == "__main__":
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("--plot", metavar="FILE")
    main(parser.parse_args().plot)
