"""How soon `emlpc check` answers, how that grows with the file, and what passing a limit costs.

Every figure is of a whole process, with Python's bytecode cached and no solve cached.
"""

import os
import shutil
import subprocess
import sys
from argparse import ArgumentParser
from collections.abc import Iterator
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory, TemporaryFile
from threading import Timer
from time import perf_counter
from typing import NamedTuple

from benchmarks.timing import duration, print_table, ratio
from tests.elaborate.excesses import EXCESSES

INERTIA = (Path(__file__).parents[1] / "examples" / "inertia.emlp").read_text(encoding="utf-8")
PATIENCE = 60  # seconds, after which a process is killed


class Outcome(NamedTuple):
    seconds: float
    cpu_seconds: float
    megabytes: float
    status: int
    messages: str


def run(folder: Path, *args: str) -> Outcome:
    shutil.rmtree(folder / "cache" / "solves", ignore_errors=True)
    caches = {"PYTHONPYCACHEPREFIX": str(folder / "bytecode"), "EMLPC_CACHE_DIR": str(folder / "cache")}
    environment = os.environ | caches | {"PYTHONDONTWRITEBYTECODE": ""}
    with TemporaryFile("w+", encoding="utf-8") as log:
        start = perf_counter()
        child = subprocess.Popen([sys.executable, *args], stdout=log, stderr=log, cwd=folder, env=environment)
        (timer := Timer(PATIENCE, child.kill)).start()
        _, status, usage = os.wait4(child.pid, 0)
        seconds, child.returncode = perf_counter() - start, os.waitstatus_to_exitcode(status)
        timer.cancel()
        log.seek(0)
        peak = usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e6 / 1024)
        return Outcome(seconds, usage.ru_utime + usage.ru_stime, peak, child.returncode, log.read())


def medians(folder: Path, commands: list[list[str]], rounds: int, status: int = 0) -> list[float]:
    """The commands take turns. The first round fills the bytecode cache, and does not count."""
    outcomes = [[run(folder, *command) for command in commands] for _ in range(rounds + 1)]
    for outcome in outcomes[0]:
        if outcome.status != status:
            raise SystemExit(outcome.messages)
    return [median(outcome.seconds for outcome in column) for column in zip(*outcomes[1:], strict=True)]


def checking(folder: Path, name: str, text: str) -> list[str]:
    (folder / name).write_text(text, encoding="utf-8")
    return ["-m", "emlpc", "check", name]


def start_up(folder: Path) -> Iterator[list[str]]:
    commands = [checking(folder, "inertia.emlp", INERTIA), ["-c", "import jax"], ["-c", "import numpy"]]
    times = medians(folder, commands, rounds=9)
    names = ["emlpc check examples/inertia.emlp", 'python -c "import jax"', 'python -c "import numpy"']
    for name, seconds in zip(names, times, strict=True):
        yield [f"`{name}`", duration(seconds), ratio(seconds / times[1])]


def many_models(count: int) -> str:
    return "".join(INERTIA.replace("Inertia", f"Inertia{k}") for k in range(count))


def deep_model(count: int) -> str:
    return INERTIA.replace(
        "repeat 3 { emlp(tensors(width)) }", "\n|> ".join(["emlp(tensors(width))"] * 3 * count)
    )


def many_declarations(count: int) -> str:
    lines = (f"let n{k} = {k} + 1\nrep R{k} = n{k}*V + Scalar\n" for k in range(4 * count))
    return "".join(lines) + INERTIA


def growth(folder: Path) -> Iterator[list[str]]:
    for name, make in {
        "models": many_models,
        "layers": deep_model,
        "declarations": many_declarations,
    }.items():
        commands = [checking(folder, f"{count}.emlp", make(count)) for count in (1, 10, 100)]
        one, ten, hundred = medians(folder, commands, rounds=3)
        yield [name, *map(duration, (one, ten, hundred)), ratio(ten / one), ratio(hundred / ten)]


def refusals(folder: Path, wanted: str) -> Iterator[list[str]]:
    run(folder, *checking(folder, "warm.emlp", "let a = det(eye(100) + ones(100))"))
    for excess in EXCESSES:
        if wanted in f"{excess.limit.flag} {excess.name}":
            with TemporaryDirectory(dir=folder) as own:
                path = str(excess.write(Path(own)))
                outcomes = [run(folder, "-m", "emlpc", command, path) for command in ("check", "build")]
            yield [f"`{excess.limit.flag}`", excess.name, *(verdict(o, excess.limit.flag) for o in outcomes)]


def verdict(outcome: Outcome, flag: str) -> str:
    text = f"{outcome.seconds:.2f} s ({outcome.cpu_seconds:.2f} s of CPU), {outcome.megabytes:.0f} MB"
    if outcome.status != 1 or flag not in outcome.messages:
        return f"{text}: **not refused by this limit**"
    return text if outcome.seconds <= 2 and outcome.megabytes <= 500 else f"**{text}**"


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=["start", "growth", "limits"], help="print one table")
    parser.add_argument(
        "--matching", default="", metavar="TEXT", help="of the limits, the rows with this text"
    )
    args = parser.parse_args()
    with TemporaryDirectory() as name:
        folder = Path(name)
        if args.only in (None, "start"):
            print_table(["command", "time", "against JAX's import"], start_up(folder))
        if args.only in (None, "growth"):
            print_table(["inertia with more", "1×", "10×", "100×", "10× / 1×", "100× / 10×"], growth(folder))
        if args.only in (None, "limits"):
            print_table(["limit", "program", "`check`", "`build`"], refusals(folder, args.matching))


if __name__ == "__main__":
    main()
