"""`emlpc.predict` on each example, on JAX and in native code, and the engine that `auto` takes.

python -m benchmarks.engines [--cpu-time] [EXAMPLE ...]

The first call compiles, with empty caches; the later ones are timed apart.
"""

import os
from argparse import ArgumentParser
from collections.abc import Callable
from functools import partial
from tempfile import TemporaryDirectory
from time import perf_counter, process_time
from typing import Any

import numpy as np

import emlpc
from benchmarks.native_mace import EXAMPLES, random_weights
from benchmarks.timing import duration, print_table, ratio
from emlpc.backends.interface import interface_of
from emlpc.ir.sets import Listed
from emlpc.native.choice import chosen_engine, predicts_faster_natively
from emlpc.samples.interface import Interface
from emlpc.samples.ports import Port

_ROWS, _NUMBERS = 2048, 2**25  # at most, in the data and in all its blocks
_SAMPLES, _ELEMENTS, _LINKS = 32, 30, 120
_SPACING = 2.0  # of the elements' positions, as in a solid


def _values(port: Port, rows: int, rng: np.random.Generator) -> np.ndarray:
    return rng.choice(port.labels, (rows, port.size)) if port.labels else rng.normal(size=(rows, port.size))


def _sample(interface: Interface, rng: np.random.Generator) -> dict[str, Any]:
    sample = {
        name: _values(port, _ELEMENTS if port.per else 1, rng) for name, port in interface.inputs.items()
    }
    for name, definition in interface.sets.items():
        if isinstance(definition, Listed):
            sample[name] = rng.integers(0, _ELEMENTS, (_LINKS, 2))
    if "position" in sample:
        sample["position"] = _SPACING * np.indices((2, 3, 5)).reshape(3, -1).T + 0.1 * sample["position"]
    if "cell" in sample:
        sample["cell"] = np.zeros((3, 3))
    return sample


def _data(model: emlpc.Model) -> Any:
    interface, rng = interface_of(model.network.graph), np.random.default_rng(0)
    if interface.sets:
        return [_sample(interface, rng) for _ in range(_SAMPLES)]
    numbers = sum(block.shape.size for block in model.network.graph.blocks)
    rows = int(np.clip(_NUMBERS // numbers, 8, _ROWS))
    return {name: _values(port, rows, rng) for name, port in interface.inputs.items()}


def _cpu_time() -> float:
    """With the C compiler's."""
    times = os.times()
    return process_time() + times.children_user + times.children_system


def _row(name: str, clock: Callable[[], float]) -> list[str]:
    model = emlpc.compile(EXAMPLES / f"{name}.emlp")
    predict = partial(emlpc.predict, model, random_weights(model), _data(model))
    times: dict[str, list[float]] = {"jax": [], "native": []}
    while len(times["jax"]) < 3 or (sum(times["jax"][1:]) + sum(times["native"][1:]) < 0.5):
        for engine, found in times.items():
            start = clock()
            predict(engine=engine)
            found.append(clock() - start)
    first, later = ([choose(found) for found in times.values()] for choose in (lambda found: found[0], min))
    cells = [
        text
        for jax, native in (later, first)
        for text in (duration(jax), duration(native), ratio(jax / native))
    ]
    return [name, chosen_engine("auto", predicts_faster_natively(model.network.graph)), *cells]


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("examples", nargs="*", help="by default all")
    parser.add_argument("--cpu-time", action="store_true", help="for a busy machine; use one core")
    args = parser.parse_args()
    with_models = [
        path for path in sorted(EXAMPLES.glob("*.emlp")) if "\nmodel " in "\n" + path.read_text("utf-8")
    ]
    names = args.examples or [path.stem for path in with_models]
    header = ["example", "`auto`", "JAX", "native", "speed-up", "first call: JAX", "native", "speed-up"]
    with TemporaryDirectory() as folder:
        os.environ["EMLPC_CACHE_DIR"] = folder
        print_table(header, (_row(name, _cpu_time if args.cpu_time else perf_counter) for name in names))


if __name__ == "__main__":
    main()
