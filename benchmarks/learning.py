"""How soon each potential reaches a force error, and how fast it then runs.

taskset -c 0 python -m benchmarks.learning 3BPA.xyz [--mace PYTHON] [--epochs N]

mace-torch trains examples/mace.emlp's architecture with its own trainer. Each of emlpc's contenders then
doubles its epochs until its validation error is as low; then likewise down to mace.emlp's after N epochs.
Times are CPU seconds of the whole command, with nothing cached.
"""

import json
import os
from argparse import ArgumentParser
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from time import process_time
from typing import NamedTuple

import ase.io
from ase import Atoms

import emlpc
from benchmarks.timing import duration, print_table, run_python

EXAMPLES = Path(__file__).parents[1] / "examples"

_HELD_OUT = 50  # frames
_MACE_FLAGS = (
    "--name=peer --energy_key=energy --forces_key=forces --E0s=average --default_dtype=float32 --batch_size=5"
    " --num_channels=32 --max_L=1 --r_max=5 --ema --plot=False"
)
_CONTENDERS = ("mace", 32), ("potential", 32), ("potential", 8)


class Trained(NamedTuple):
    epochs: int
    error: float  # the forces' RMSE on the validation frames
    seconds: float

    def cells(self) -> list[object]:
        return [self.epochs, f"{1e3 * self.error:.1f}", duration(self.seconds)]


def _children_seconds() -> float:
    return sum(os.times()[2:4])


def by_mace_torch(folder: Path, python: str, epochs: int) -> Trained:
    files = f"--train_file={folder}/train.xyz", f"--valid_file={folder}/valid.xyz", f"--work_dir={folder}"
    before = _children_seconds()
    flags = *_MACE_FLAGS.split(), *files, f"--max_num_epochs={epochs}"
    run_python("-m", "mace.cli.run_train", *flags, python=python)
    records = map(json.loads, next(folder.glob("results/*.txt")).read_text().splitlines())
    error = min(record["rmse_f"] for record in records if record["mode"] == "eval")
    return Trained(epochs, error, _children_seconds() - before)


def by_emlpc(folder: Path, name: str, width: int, epochs: int) -> Trained:
    files = f"{folder}/train.xyz", f"--validation={folder}/valid.xyz", f"-o{folder}/{name}{width}.safetensors"
    flags = f"-Dwidth={width}", f"--epochs={epochs}", "--json"
    before = _children_seconds()
    with TemporaryDirectory() as cache:
        command = "from emlpc.cli.main import main; main()"
        ran = run_python(
            "-c", command, "train", f"{EXAMPLES}/{name}.emlp", *files, *flags, EMLPC_CACHE_DIR=cache
        )
    error = json.loads(ran.printed)["validation_errors"]["forces"]["rmse"]
    return Trained(epochs, error, _children_seconds() - before)


def until(error: float, folder: Path, name: str, width: int, epochs: int) -> Trained:
    while (trained := by_emlpc(folder, name, width, epochs)).error > error and epochs < 100:
        epochs *= 2
    return trained


def call_seconds(checkpoint: Path, molecule: Atoms) -> float:
    """The least CPU time of an ASE call, on 27 copies of the molecule."""
    atoms = Atoms(molecule.symbols, molecule.positions)
    atoms.center(vacuum=3)
    atoms = atoms.repeat(3)
    atoms.calc, times = emlpc.Calculator(checkpoint), []
    for seed in range(20):
        atoms.rattle(1e-3, seed=seed)
        start = process_time()
        atoms.get_forces()
        times.append(process_time() - start)
    return min(times)


def beside_mace_torch(folder: Path, python: str, epochs: int) -> Iterator[list[object]]:
    peer = by_mace_torch(folder, python, epochs)
    yield ["mace-torch", 32, *peer.cells()]
    for name, width in _CONTENDERS[:2]:
        yield [f"`{name}.emlp`", width, *until(peer.error, folder, name, width, 1).cells()]


def at_equal_error(folder: Path, molecule: Atoms, epochs: int) -> Iterator[list[object]]:
    first = by_emlpc(folder, *_CONTENDERS[0], epochs)
    for name, width in _CONTENDERS:
        trained = first if name == "mace" else until(first.error, folder, name, width, max(epochs // 4, 1))
        call = call_seconds(folder / f"{name}{width}.safetensors", molecule)
        yield [f"`{name}.emlp`", width, *trained.cells(), duration(call)]


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("frames")
    parser.add_argument("--mace", metavar="PYTHON", help="an interpreter that has mace-torch")
    parser.add_argument("--mace-epochs", type=int, default=6)
    parser.add_argument("--epochs", type=int, default=40, help="of mace.emlp")
    args = parser.parse_args()
    frames = ase.io.read(args.frames, ":")
    header = ["model", "width", "epochs", "force RMSE (meV/Å)", "CPU time"]
    with TemporaryDirectory() as name:
        folder = Path(name)
        ase.io.write(folder / "train.xyz", frames[:-_HELD_OUT])
        ase.io.write(folder / "valid.xyz", frames[-_HELD_OUT:])
        if args.mace:
            print_table(header, beside_mace_torch(folder, args.mace, args.mace_epochs))
        print_table([*header, "a call"], at_equal_error(folder, frames[0], args.epochs))


if __name__ == "__main__":
    main()
