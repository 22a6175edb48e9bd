"""A step of LAMMPS beside a call in ASE, on silicon, in CPU time for each atom.

python -m benchmarks.lammps [CHECKPOINT] [--cells 4] [--ranks 1 2] [--styles plugin kim] [--seconds 1]

It needs an `lmp` on the PATH, and its headers in the folder that the variable LAMMPS names. The default model
has five layers. Neither program searches for neighbours in the timed steps. They take turns, and the best of
three counts. A rank's time includes any that it spins while it waits for another.
"""

import os
import re
import shutil
import subprocess
from argparse import ArgumentParser
from functools import partial
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory
from time import process_time

from ase import Atoms
from ase.build import bulk

import emlpc
from benchmarks.native_mace import random_weights
from benchmarks.structures import Call, moving
from benchmarks.timing import duration, print_table, ratio
from emlpc.cli.main import main as emlpc_main

_FIVE_LAYERS = """
model Deep(cutoff = 5.0) over O(3) {
  set Atom
  input species: OneOf(["Si"]) per Atom
  input position: Point(V) per Atom
  input cell: 3*V
  set Bond = neighbours(position, cutoff, cell)
  output energy: Scalar = sum(atomic_energies(species, Bond, depth=5), Atom)
  output forces: V per Atom = -grad(energy, position)
}
"""
_STYLES = {"plugin": "plugin load model/plugin.so\npair_style emlpc/model", "kim": "pair_style kim model"}
_INPUT = """\
units metal
read_data atoms.data
mass 1 28.085
neigh_modify one 20000 page 200000
{style}
pair_coeff * * Si
run {steps}
"""


def silicon(cells: int, ranks: int = 1) -> Atoms:
    atoms = bulk("Si", cubic=True).repeat((cells * ranks, cells, cells))
    atoms.rattle(0.05)
    return atoms


def in_lammps(folder: Path, style: str, cells: int, ranks: int, steps: int) -> float:
    """The mean CPU time of the ranks, for a step."""
    silicon(cells, ranks).write(folder / "atoms.data", format="lammps-data")
    (folder / "in").write_text(_INPUT.format(style=_STYLES[style], steps=steps))
    command = [*(["mpirun", "-n", str(ranks)] if ranks > 1 else []), "lmp", "-in", "in"]
    printed = subprocess.check_output(command, cwd=folder, text=True)
    [loop], [percent] = re.findall(r"Loop time of (\S+)", printed), re.findall(r"(\S+)% CPU use", printed)
    return float(loop) / steps * float(percent) / 100


def in_ase(call: Call, steps: int) -> float:
    start = process_time()
    for _ in range(steps):
        call()
    return (process_time() - start) / steps


def main() -> None:
    parser = ArgumentParser()
    parser.add_argument("checkpoint", nargs="?", help="of a potential that knows Si")
    parser.add_argument("--cells", type=int, nargs="+", default=[4], help="along each side of a rank's cube")
    parser.add_argument("--ranks", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--styles", nargs="+", choices=_STYLES, default=list(_STYLES))
    parser.add_argument("--seconds", type=float, default=1.0, help="of each turn in ASE")
    args = parser.parse_args()
    if not (program := shutil.which("lmp")):
        raise SystemExit("there is no `lmp` on the PATH")
    os.environ |= {
        "EMLPC_THREADS": "1",
        "OMP_NUM_THREADS": "1",
        "KIM": str(Path(program).resolve().parents[1]),
    }

    def rows(folder: Path, saved: str):
        for cells in args.cells:
            atoms = silicon(cells)
            atoms.calc = emlpc.Calculator(*emlpc.load(saved), engine="native")
            call = moving(atoms, 0.0)
            call()
            steps = max(2, round(args.seconds / in_ase(call, 1)))
            turns = {("ASE", 1): partial(in_ase, call, steps)}
            for style, ranks in product(args.styles, args.ranks):
                turns[style, ranks] = partial(in_lammps, folder, style, cells, ranks, steps)
            times = [[turn() for turn in turns.values()] for _ in range(3)]
            best = [min(column) for column in zip(*times, strict=True)]
            for (name, ranks), time in zip(turns, best, strict=True):
                yield [f"{len(atoms):,}", name, ranks, duration(time / len(atoms)), ratio(time / best[0])]

    with TemporaryDirectory() as name:
        saved, built = args.checkpoint or f"{name}/deep.safetensors", f"{name}/model"
        if not args.checkpoint:
            model = emlpc.compile_source(_FIVE_LAYERS)
            model.save(saved, random_weights(model))
        emlpc_main(["build", saved, "--target", "lammps", "-o", built])
        for style in args.styles:
            subprocess.run(
                ["make", "-s", "-C", built, *(["plugin"] if style == "plugin" else [])], check=True
            )
        print_table(
            ["atoms a rank", "program", "ranks", "CPU time, an atom", "/ ASE"], rows(Path(name), saved)
        )


if __name__ == "__main__":
    main()
