"""The errors of `examples/wilson.emlp` on SU(2) Wilson loops, at the size it is trained on and a larger one.

python -m benchmarks.wilson_loops [--seed 0]

All fields have β from 0.1 to 6. A 4×4 loop there has almost no correlation with its parts, so a run from
random weights stalls; its model learns the 2×2 and 3×3 loops first. CPU times include the C compiler's.
"""

import os
from argparse import ArgumentParser
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import emlpc
from benchmarks.timing import duration, print_table
from examples import wilson_data

WILSON = Path(__file__).parents[1] / "examples" / "wilson.emlp"

# A model's depth, and the loops that it learns in turn, each with its epochs.
COURSES = [(1, {(1, 2): 8}), (2, {(2, 2): 16}), (6, {(2, 2): 12, (3, 3): 16, (4, 4): 48})]


def errors(checkpoint, links, loop):
    """The mean squared errors of the lattice's mean, and of each site."""
    wanted = wilson_data.loops(links, *loop)
    model, params = emlpc.load(checkpoint, n=links.shape[1])
    miss = emlpc.predict(model, params, {"links": links})["wilson"].reshape(wanted.shape) - wanted
    return f"{np.mean(miss.mean((1, 2)) ** 2):.1e}", f"{np.mean(miss**2):.1e}"


def main():
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    seed = parser.parse_args().seed
    rng = np.random.default_rng([seed, 1])
    train, *tests = (
        wilson_data.fields(rng, rng.uniform(0.1, 6, count), n) for count, n in [(1000, 8), (500, 8), (10, 64)]
    )
    rows = []
    with TemporaryDirectory() as folder:
        for depth, course in COURSES:
            start, path = sum(os.times()[:4]), Path(folder) / f"{depth}.safetensors"
            model, begun = emlpc.compile(WILSON, depth=depth), {}
            for loop, epochs in course.items():
                data = {"links": train, "wilson": wilson_data.loops(train, *loop)}
                model, params = emlpc.fit(model, data, epochs=epochs, batch=4, lr=0.01, seed=seed, **begun)
                begun = {"params": params}
            seconds = sum(os.times()[:4]) - start
            model.save(path, params)
            found = (error for links in tests for error in errors(path, links, loop))
            rows.append(["{}×{}".format(*loop), str(depth), duration(seconds), *found])
    columns = [f"{n}×{n}: MSE {of}" for n in (8, 64) for of in ("of the mean", "at a site")]
    print_table(["loop", "layers", "training", *columns], rows)


if __name__ == "__main__":
    main()
