"""An Adam step of the PyTorch target, beside emlp's Flax layers and e3nn.

python -m benchmarks.torch_target [inertia] [harmonics] [compiled]
"""

import sys
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory

import torch

from benchmarks.steps import EXAMPLES, AdamStep
from benchmarks.timing import duration, interleaved, print_table, ratio, run_python

_BATCH = 500


def built(name: str) -> torch.nn.Module:
    with TemporaryDirectory() as folder:
        package = Path(folder, f"built_{name}")
        run_python(
            "-m", "emlpc", "build", str(EXAMPLES / f"{name}.emlp"), "--target", "torch", "-o", str(package)
        )
        sys.path.append(folder)
        return import_module(package.name).Model()


def adam_step(module: torch.nn.Module, inputs: int, outputs: int) -> Callable[[], None]:
    optimiser = torch.optim.Adam(module.parameters(), 1e-5, fused=True)
    x, y = 0.5 * torch.randn(_BATCH, inputs), torch.randn(_BATCH, outputs)

    def step() -> None:
        optimiser.zero_grad()
        torch.nn.functional.mse_loss(module(x), y).backward()
        optimiser.step()

    for _ in range(3):  # TorchScript profiles its first calls, and then optimises
        step()
    return step


def inertia() -> list[str]:
    from benchmarks.peers import emlp_flax

    theirs = AdamStep(emlp_flax.initialised(*emlp_flax.construct("inertia")), _BATCH)
    times = interleaved({"emlpc": adam_step(built("inertia"), 20, 9), "emlp, Flax": theirs}, rounds=5)
    return _row("inertia", times)


def harmonics(compiled: bool = False) -> list[str]:
    import e3nn

    from benchmarks.peers import e3nn_torch

    modules = {"emlpc": built("harmonics")}
    for mode in ["eager"] if compiled else ["eager", "script"]:
        e3nn.set_optimization_defaults(jit_mode=mode)
        for paths in "uuw", "uuu":
            modules[f"e3nn ({paths}, {mode})"] = e3nn_torch.harmonics(fused=paths == "uuw")
    prepare = (lambda module: torch.compile(module, fullgraph=True)) if compiled else (lambda module: module)
    times = interleaved({name: adam_step(prepare(module), 20, 6) for name, module in modules.items()}, 4.0)
    return _row("harmonics, `torch.compile`" if compiled else "harmonics", times)


def _row(model: str, times: dict[str, float]) -> list[str]:
    ours = times.pop("emlpc")
    peer = min(times, key=times.get)
    return [model, duration(ours), peer, duration(times[peer]), ratio(times[peer] / ours)]


ROWS = {"inertia": inertia, "harmonics": harmonics, "compiled": lambda: harmonics(compiled=True)}


def main(names: list[str]) -> None:
    if unknown := set(names) - set(ROWS):
        raise SystemExit(f"unknown rows {sorted(unknown)}; choose from {list(ROWS)}")
    torch.manual_seed(0)
    header = ["model", "emlpc", "fastest peer", "its step", "emlpc is faster by"]
    print_table(header, (ROWS[name]() for name in names or ROWS))


if __name__ == "__main__":
    main(sys.argv[1:])
