"""Imported models beside their own programs, and what tuning and distilling them gives.

taskset -c 0 python -m benchmarks.imported [--nequix PYTHON] [--sevennet PYTHON] [--mace PYTHON]
    [--nqx nequix-oam-1.nqx] [--molybdenum FOLDER] [--minutes 5]

Each interpreter has that program; MACE's also has symmetrix-xl. SevenNet-0 comes with its package, and the
MACE is built as the medium MACE-MP-0 is, with 89 elements and random weights. Times are CPU seconds.
"""

import json
import os
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from time import process_time
from typing import Any
from unittest.mock import patch

import ase.io
import numpy as np
from ase import Atoms
from ase.calculators.singlepoint import SinglePointCalculator

import emlpc
from benchmarks.fit_turns import fit_turns, step_times
from benchmarks.structures import crystal, moving
from benchmarks.timing import duration, print_table, ratio, run_python
from emlpc.training import clock, loop

POTENTIAL = Path(__file__).parents[1] / "examples" / "potential.emlp"

_SUFFIXES = {"nequix": ".nqx", "sevennet": ".pth", "mace": ".model"}
_STEP_ATOMS, _STEPS = 128, 16  # a default batch; and the steps from one revision of SOAP to the next
_CELLS = 20
_OURS = (
    "from benchmarks.structures import measure; import emlpc; measure(None, lambda _, x: emlpc.Calculator(x))"
)
_FIRST_FORCES = """
import sys, emlpc
from benchmarks.structures import crystal
emlpc.Calculator(sys.argv[1]).get_forces(crystal(64, 1))
"""


def _seconds(*args: str) -> float:
    """Of a process, and of the compilers that it starts."""
    before = sum(os.times()[2:4])
    run_python(*args)
    return sum(os.times()[2:4]) - before


def _our_step(checkpoint: str) -> float:
    """One of `fit`'s own, under its default optimiser."""
    (model, params), atoms = emlpc.load(checkpoint), crystal(_STEP_ATOMS, 1)
    atoms.calc = SinglePointCalculator(atoms, energy=0.0, forces=np.zeros((len(atoms), 3)))
    options = {"params": params, "batch": 1, "optimizer": "auto", "trust_labels": True}
    return step_times([fit_turns(model, [atoms], "native", _STEPS, **options)], process_time, turns=1)[0]


def speed(args: Namespace, family: str, folder: str) -> Iterator[list[str]]:
    python, module = getattr(args, family), f"benchmarks.peers.foundation_{family}"
    file, checkpoint = f"{folder}/model{_SUFFIXES[family]}", f"{folder}/model.safetensors"
    made = {
        "nequix": {"pretrained": args.nqx},
        "sevennet": {"pretrained": "7net-0"},
        "mace": {"style": "mp-0", "hidden": "128x0e+128x1o", "dtype": "float32"},
    }[family]
    run_python("-c", f"from {module} import make; make({file!r}, **{made!r})", python=python)

    def ours(atoms: int, **job: Any) -> Any:
        job |= {"setting": checkpoint, "atoms": atoms, "elements": 1, "seconds": args.seconds, "warm_up": 1}
        return run_python("-c", _OURS, json.dumps(job)).result

    def theirs(**job: Any) -> float:
        job |= {"setting": file, "elements": 1, "seconds": args.seconds, "calls": 2}
        job |= {"warm_up": 1 if family == "nequix" else 3}  # TorchScript profiles its first calls
        return run_python("-m", module, json.dumps(job), python=python).result["cpu"]

    def row(name: str, own: float, other: float) -> list[str]:
        return [name, duration(own), duration(other), ratio(other / own)]

    importing = _seconds("-c", "from emlpc.cli.main import main; main()", "import", file, "-o", checkpoint)
    yield [
        "import, and first forces",
        duration(importing + _seconds("-c", _FIRST_FORCES, checkpoint)),
        "",
        "",
    ]
    yield ["first forces of a later process", duration(_seconds("-c", _FIRST_FORCES, checkpoint)), "", ""]
    yield ["peak memory for 10,000 atoms", f"{ours(10_000, calls=1)['peak'] / 1e9:.2f} GB", "", ""]
    settings = [{"profile": x} for x in args.profiles] if family == "mace" else [{}]
    for atoms in args.atoms:
        best = min(theirs(atoms=atoms, options=options) for options in settings)
        yield row(f"a call on {atoms:,} atoms", ours(atoms)["cpu"], best)
    yield row(f"a step on {_STEP_ATOMS} atoms", _our_step(checkpoint), theirs(cell=_STEP_ATOMS))


def tuning(args: Namespace) -> Iterator[list[str]]:
    """The student learns the tuned model's labels of all the training cells."""
    frames, test = (ase.io.read(args.molybdenum / f"{name}.xyz.gz", ":") for name in ("train", "test"))
    frames = [frames[k] for k in np.random.default_rng(0).permutation(len(frames))]

    def trained(model: emlpc.Model, data: list[Atoms], minutes: float, params: Any = None) -> Any:
        with patch.object(clock, "monotonic", process_time), patch.object(loop, "monotonic", process_time):
            return emlpc.fit(model, data, params=params, minutes=minutes, progress=False)

    def row(name: str, model: emlpc.Model, params: Any) -> list[str]:
        own, large = emlpc.Calculator(model, params), test[0].repeat(2)
        forces = np.concatenate([own.get_forces(x) - x.get_forces() for x in test])
        energies = [(own.get_potential_energy(x) - x.get_potential_energy()) / len(x) for x in test]
        large.calc, call, times = own, moving(large, 0), []
        for _ in range(4):
            start = process_time()
            call()
            times.append((process_time() - start) / len(large))
        return [
            name,
            f"{np.abs(forces).mean():.3f}",
            f"{1e3 * np.abs(energies).mean():.1f}",
            duration(min(times)),
        ]

    model, params = emlpc.import_model(args.nqx)
    yield row("Nequix, as imported", model, params)
    tuned = trained(model, frames[:_CELLS], args.minutes, params)
    yield row(f"tuned on {_CELLS} cells", *tuned)
    small = emlpc.compile(POTENTIAL, elements=["Mo"])
    teacher, labelled = emlpc.Calculator(*tuned), [atoms.copy() for atoms in frames]
    for atoms in labelled:
        labels = {name: teacher.get_property(name, atoms) for name in ("energy", "forces")}
        atoms.calc = SinglePointCalculator(atoms, **labels)
    yield row("`potential.emlp`, distilled from the tuned model", *trained(small, labelled, args.distilling))
    yield row(
        f"`potential.emlp`, from nothing on the {_CELLS} cells",
        *trained(small, frames[:_CELLS], args.minutes),
    )


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    for family in _SUFFIXES:
        parser.add_argument(f"--{family}", metavar="PYTHON", help="time this family")
    parser.add_argument("--nqx", help="a published file of Nequix")
    parser.add_argument("--atoms", nargs="*", type=int, default=[64, 1000])
    parser.add_argument("--profiles", nargs="+", default=["speed"], help="of symmetrix-xl; or `capacity`")
    parser.add_argument("--seconds", type=float, default=3.0, help="for each measurement")
    parser.add_argument("--molybdenum", type=Path, help="tune on the train.xyz.gz in this folder")
    parser.add_argument("--minutes", type=float, default=5.0, help="of tuning, and of training from nothing")
    parser.add_argument("--distilling", type=float, default=1.5, metavar="MINUTES")
    args = parser.parse_args()
    if (args.nequix or args.molybdenum) and not args.nqx:
        sys.exit("--nequix and --molybdenum need --nqx")
    for family in filter(vars(args).get, _SUFFIXES):
        with TemporaryDirectory() as folder, patch.dict(os.environ, EMLPC_CACHE_DIR=folder):
            print_table([family, "emlpc", "the other program", "ratio"], speed(args, family, folder))
    if args.molybdenum:
        header = ["model", "force MAE (eV/Å)", "energy MAE (meV/atom)", "a call, for each atom"]
        print_table(header, tuning(args))


if __name__ == "__main__":
    main()
