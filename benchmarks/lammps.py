"""examples/mace.emlp on silicon in LAMMPS, beside the ASE call. It needs an `lmp` with KIM on the PATH.

python -m benchmarks.lammps [--cells 5 15] [--ranks 1 2] [--seconds 5]

The atoms stay where they are, so neither program searches for neighbours in the steps that are timed.
"""

import json
import os
import re
import shutil
import subprocess
from argparse import ArgumentParser
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.native_mace import EXAMPLES
from benchmarks.timing import duration, print_table, ratio, run_python
from emlpc.cli.main import main as emlpc_main

_INPUT = """\
units metal
lattice diamond 5.43
region box block 0 {cells} 0 {cells} 0 {cells}
create_box 1 box
create_atoms 1 box
mass 1 28.085
displace_atoms all random 0.087 0.087 0.087 1 units box
pair_style kim silicon
pair_coeff * * Si
run {steps}
"""


def in_lammps(folder: Path, prefix: Path, cells: int, ranks: int, steps: int) -> tuple[float, float]:
    """The wall time of a step, and the CPU time of each rank."""
    (folder / "in").write_text(_INPUT.format(cells=cells, steps=steps))
    mpi = [str(prefix / "bin" / "mpirun"), "-n", str(ranks)] if ranks > 1 else []
    environment = os.environ | {"OMP_NUM_THREADS": "1"}
    printed = subprocess.check_output([*mpi, "lmp", "-in", "in"], cwd=folder, env=environment, text=True)
    [loop], [percent] = re.findall(r"Loop time of (\S+)", printed), re.findall(r"(\S+)% CPU use", printed)
    return float(loop) / steps, float(loop) / steps * float(percent) / 100


def in_ase(atoms: int, seconds: float) -> tuple[float, float]:
    job = {"setting": "", "elements": 1, "seconds": seconds, "atoms": atoms, "options": {"width": 32}}
    figures = run_python("-m", "benchmarks.native_mace", json.dumps(job), EMLPC_THREADS="1").result
    return figures["wall"], figures["cpu"]


def main() -> None:
    parser = ArgumentParser()
    parser.add_argument("--cells", type=int, nargs="+", default=[5, 15], help="each a multiple of 5")
    parser.add_argument("--ranks", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--seconds", type=float, default=5.0)
    args = parser.parse_args()
    if not (program := shutil.which("lmp")):
        raise SystemExit("there is no `lmp` on the PATH")
    prefix = Path(program).resolve().parents[1]

    def rows(folder: Path):
        for cells in args.cells:
            atoms = 8 * cells**3
            wall, cpu = in_ase(atoms, args.seconds)
            times = {"ASE, one core": (wall, cpu)}
            for ranks in args.ranks:
                steps = max(2, round(args.seconds / wall))
                times[f"LAMMPS, {ranks} rank{'s' * (ranks > 1)}"] = in_lammps(
                    folder, prefix, cells, ranks, steps
                )
            for name, (own_wall, own_cpu) in times.items():
                pairs = (own_wall, wall), (own_cpu, cpu)
                yield [
                    f"{atoms:,}",
                    name,
                    *(x for a, b in pairs for x in (duration(a / atoms), ratio(a / b))),
                ]

    with TemporaryDirectory() as name:
        model = Path(name, "silicon")
        source = str(EXAMPLES / "mace.emlp"), "-D", 'elements=["Si"]'
        emlpc_main(["build", *source, "--target", "lammps", "-o", str(model)])
        subprocess.run(["make", "-s", "-C", model, f"KIM={prefix}"], check=True)
        print_table(["atoms", "program", "wall, an atom", "/ ASE", "CPU, an atom", "/ ASE"], rows(Path(name)))


if __name__ == "__main__":
    main()
