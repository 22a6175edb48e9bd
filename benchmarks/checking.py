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


WAVES = " + ".join(f"4*Wave({k})" for k in range(1, 31))
LARGE = {
    "a `product` of 30 frequencies": f"""
        group Plane extends SO(2) {{ rep Wave(k) on 2 from g = g ** k }}
        rep H = 4*Scalar + {WAVES}
        layer square(x) {{ return x + product(x, x, H) }}
        model M over Plane {{
          input x: 2*V
          output y: V = x |> linear(H) |> repeat 3 {{ square }} |> linear(V)
        }}""",
    "`emlp` with `V**2` under `wreath(SO(3), 20)`": """
        model M over wreath(SO(3), 20) {
          input x: V
          output y: V = x |> repeat 3 { emlp(8*Scalar + 4*V + V**2) } |> linear(V)
        }""",
    "`emlp(tensors(3840))` under `SE(2)`": """
        model M over SE(2) {
          input x: 2*V
          output y: V = x |> repeat 3 { emlp(tensors(3840)) } |> linear(V)
        }""",
    "`V**8` to itself under `SE(3)`": """
        model M over SE(3) { input x: V**8  output y: V**8 = linear(x, V**8) }""",
    "`inner` under `SO(1000)`": "model M over SO(1000) { input x: V  output y: Scalar = inner(x) }",
    "`Sym(2, V)` to itself under `S(100)`": """
        model M over S(100) {
          input x: Sym(2, V)
          output y: V = x |> linear(4*Sym(2, V)) |> relu |> linear(V)
        }""",
}
FORWARD = """
import emlpc, jax
model = emlpc.compile("large.emlp")
x = jax.numpy.ones((32, model.input_rep.size))
jax.jit(model.apply)(model.init(jax.random.key(0)), x).block_until_ready()
"""


def large_programs(folder: Path, wanted: str) -> Iterator[list[str]]:
    """CPU time, also as a multiple of that of checking inertia, and peak memory."""
    small = checking(folder, "inertia.emlp", INERTIA)
    run(folder, *checking(folder, "warm.emlp", "let a = det(eye(100) + ones(100))"))
    unit = median(run(folder, *small).cpu_seconds for _ in range(3))

    def row(name: str, command: str, outcome: Outcome) -> list[str]:
        result = {0: "done", 1: "refused"}.get(outcome.status, "killed")
        cost = duration(outcome.cpu_seconds), ratio(outcome.cpu_seconds / unit), f"{outcome.megabytes:.0f} MB"
        return [name, command, result, *cost]

    for name, text in LARGE.items():
        if wanted in name:
            yield row(name, "`check`", run(folder, *checking(folder, "large.emlp", text)))
            if "Sym" in name:
                yield row(name, "`build`", run(folder, "-m", "emlpc", "build", "large.emlp"))
                yield row(name, "a call on 32 rows", run(folder, "-c", FORWARD))


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=["start", "growth", "limits", "large"], help="print one table")
    parser.add_argument(
        "--matching", default="", metavar="TEXT", help="of the last two tables, the rows with this text"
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
        if args.only in (None, "large"):
            columns = ["program", "command", "result", "CPU time", "against inertia", "peak memory"]
            print_table(columns, large_programs(folder, args.matching))


if __name__ == "__main__":
    main()
