"""Large data files: the time to the first steps, a run's own memory, and CSV beside `.npz`.

`python -m benchmarks.data [FRAMES.xyz [COUNT ...]]` repeats the file's frames up to each count. Without a
file, the frames are of a random molecule of 27 atoms. Times run from the interpreter's start, with the
model's C code in the cache. Own memory leaves out mapped files, which the system can drop. It needs Linux.
"""

import json
import os
import re
import shutil
import sys
from io import StringIO
from itertools import cycle, islice
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Thread
from time import sleep, time

import numpy as np

from benchmarks.timing import duration, print_table, ratio, run_python

PAIR = """model Pair(cutoff = 4.0) over O(3) {
  set Atom
  input species: OneOf(["H", "C", "N", "O"]) per Atom
  input position: Point(V) per Atom
  set Bond = neighbours(position, cutoff)
  let d = norm(offsets(Bond))
  let radial = linear(bessel(d, 8, cutoff)*envelope(d, cutoff), 16*Scalar, bias=false)
  let near = sum(source(linear(species, 16*Scalar), Bond)*radial, Bond)
  output energy: Scalar = sum(concat(species, near) |> mlp(16) |> linear(Scalar), Atom)
  output forces: V per Atom = -grad(energy, position)
}"""
ANGLES = [str(Path(__file__).parents[1] / "examples" / "paper" / "best.emlp"), "--model", "Angles"]
ROUNDS = 3  # of each timing, of which the fastest counts


def watched_train(*args):
    """Run the command here. Print when its first steps ended, and the most memory that it owned."""
    found = {"bytes": 0}

    def watch():
        while True:
            kilobytes = re.search(r"RssAnon:\s*(\d+)", Path("/proc/self/status").read_text())[1]
            found["bytes"] = max(found["bytes"], 1024 * int(kilobytes))
            sleep(0.02)

    Thread(target=watch, daemon=True).start()
    from emlpc.cli.main import main
    from emlpc.training.progress import Progress

    Progress.advance = lambda *_: found.setdefault("stepped", time())
    status = main(["train", *args, "--optimizer=adam"])
    print(json.dumps(found))
    sys.exit(status)


def train(folder, *args, cached=False):
    """The seconds to the first steps, the seconds in all, and the own memory."""
    if not cached:
        shutil.rmtree(folder / "cache" / "data", ignore_errors=True)
    start = time()
    run = run_python("-m", "benchmarks.data", "--train", *map(str, args), "-o", str(folder / "m.safetensors"))
    return run.result["stepped"] - start, run.seconds, run.result["bytes"]


def frames(path):
    """Each as the text of extended XYZ."""
    import ase.io

    if path:
        structures = ase.io.read(path, ":")
    else:
        rng = np.random.default_rng(0)
        places = 1.9 * np.indices((3, 3, 3)).reshape(3, -1).T
        structures = [ase.Atoms("C12H12N2O", places + rng.normal(0, 0.1, places.shape)) for _ in range(500)]
        for atoms in structures:
            atoms.info["energy"] = np.square(atoms.positions - places).sum()
            atoms.arrays["forces"] = -2 * (atoms.positions - places)
    for atoms in structures:
        ase.io.write(text := StringIO(), atoms, "extxyz")
        yield text.getvalue()


def structures(folder, path, counts):
    texts, data, model = list(frames(path)), folder / "frames.xyz", folder / "pair.emlp"
    model.write_text(PAIR)
    args = model, data, "--minutes", 0.02
    for count in counts:
        with data.open("w") as file:
            file.writelines(islice(cycle(texts), count))
        if count > counts[0]:
            first, second = train(folder, *args), train(folder, *args, cached=True)
            yield f"{count:,}", duration(first[0]), "", duration(second[0]), f"{first[2] / 1e6:.0f} MB"
            continue
        train(folder, *args)  # which compiles
        parse = "-c", f"import ase.io; ase.io.read({str(data)!r}, ':')"
        rounds = [
            (run_python(*parse).seconds, *train(folder, *args), train(folder, *args, cached=True)[0])
            for _ in range(ROUNDS)
        ]
        by_ase, first, _, memory, second = np.min(rounds, 0)
        yield f"{count:,}", duration(first), ratio(first / by_ase), duration(second), f"{memory / 1e6:.0f} MB"


def tables(folder, rows=1_000_000):
    from examples.paper import tasks

    data = tasks.o5(np.random.default_rng(0), rows)
    np.savez(folder / "rows.npz", **data)
    header = ",".join([*(f"x_{k}" for k in range(10)), "y"])
    table = np.column_stack([data["x"].reshape(rows, -1), data["y"]])
    np.savetxt(folder / "rows.csv", table, "%.8g", ",", header=header)
    train(folder, *ANGLES, folder / "rows.npz")  # which compiles
    rounds = [
        [train(folder, *ANGLES, folder / name)[1] for name in ("rows.npz", "rows.csv")] for _ in range(ROUNDS)
    ]
    from_npz, from_csv = np.min(rounds, 0)
    yield f"{rows:,}", duration(from_npz), duration(from_csv), ratio(from_csv / from_npz)


def main(path=None, *counts):
    with TemporaryDirectory() as name:
        folder = Path(name)
        os.environ["EMLPC_CACHE_DIR"] = str(folder / "cache")
        header = "frames", "first steps", "over ASE's parsing", "first steps of a second run", "own memory"
        print_table(header, structures(folder, path, [*map(int, counts)] or [10_000, 100_000]))
        print_table(["rows", "a run from .npz", "from CSV", "CSV over .npz"], tables(folder))


if __name__ == "__main__":
    watched_train(*sys.argv[2:]) if sys.argv[1:2] == ["--train"] else main(*sys.argv[1:])
