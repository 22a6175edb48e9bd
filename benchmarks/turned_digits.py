"""Train `examples/steerable.emlp` on upright digits, and count its errors on digits at random angles.

Its rivals have the same layers under C(4), with ordinary kernels. One has as many weights, and one as many
channels. First, its Adam step is timed beside that of an ordinary CNN with as many channels. That is done
without the `layernorm` too, which on `Regular` takes eight norms where the CNN takes one.
It needs `scikit-learn`.
"""

import runpy
from argparse import ArgumentParser
from collections.abc import Iterator
from contextlib import chdir
from itertools import product
from tempfile import TemporaryDirectory
from time import process_time

import numpy as np

import emlpc
from benchmarks.fit_turns import fit_turns, step_times
from benchmarks.steps import EXAMPLES
from benchmarks.timing import duration, print_table, ratio

_SETTINGS = {"epochs": 60, "batch": 16, "lr": 0.03, "validation": 0.15, "progress": False}


def _model(group: str = "C(8)", width: int = 4, norm: str = "|> layernorm") -> emlpc.Model:
    source = (EXAMPLES / "steerable.emlp").read_text("utf-8").replace("|> layernorm", norm)
    if group != "C(8)":
        source = source.replace("C(8)", group).replace(", frequencies=3", "")
    if group == "Trivial(2)":
        source = source.replace("Regular", "Scalar")
    return emlpc.compile_source(source, width=width)


def _steps() -> Iterator[list[str]]:
    data = dict(np.load("large_upright.npz"))
    for norm, engine in product(["", "|> layernorm"], ["native", "jax"]):
        models = _model(norm=norm), _model("Trivial(2)", 32, norm)
        ours, plain = step_times([fit_turns(x, data, engine, 4, batch=16) for x in models], process_time, 11)
        name = f"{engine}, {'with' if norm else 'without'} `layernorm`"
        yield [name, duration(ours), duration(plain), ratio(ours / plain)]


def _errors(seed: int) -> Iterator[list[str]]:
    for name, untrained in {
        "C(8), steerable": _model(),
        "C(4), as many weights": _model("C(4)"),
        "C(4), as many channels": _model("C(4)", 8),
    }.items():
        start = process_time()
        model, weights = emlpc.fit(untrained, "large_digits.npz", seed=seed, **_SETTINGS)
        spent, errors = process_time() - start, []
        for data in map(np.load, ["large_upright.npz", "large_turned.npz"]):
            found = emlpc.predict(model, weights, {"image": data["image"]})["label"]
            errors.append(f"{np.mean(found.argmax(-1) != data['label']):.1%}")
        yield [name, f"{sum(x.size for x in weights.values()):,}", *errors, duration(spent)]


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    seed = parser.parse_args().seed
    with TemporaryDirectory() as folder, chdir(folder):
        runpy.run_path(str(EXAMPLES / "digits_data.py"))
        print_table(["an Adam step", "steerable", "ordinary", "steerable / ordinary"], _steps())
        print_table(["model", "weights", "errors, upright", "at any angle", "training"], _errors(seed))


if __name__ == "__main__":
    main()
