"""On a GPU: the tests of agreement with the oracle, and then the time of an Adam step beside the peers'.

    make benchmark-gpu [CUDA=cuda13] [MLIP=] [FLAGS="--only mace"]
    python -m benchmarks.gpu [--mlip PYTHON] [--rehearse]

mlip needs an environment of its own, whose interpreter is named here; without one it is left out. So are emlp
and cuEquivariance, unless they are installed. A rehearsal does the same on the CPU, with the quick tests,
small models, and cuEquivariance's `naive` in place of its kernels.
"""

import json
import os
import subprocess
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from importlib.util import find_spec
from typing import Any

from benchmarks.launches import MLIP_SETTINGS
from benchmarks.paper import TASKS
from benchmarks.timing import duration, print_table, ratio, run_python

NO_GPU = """JAX finds no GPU here, so there is nothing to time.
If this machine has one, check its driver with `nvidia-smi`. `make benchmark-gpu` installs JAX for it.
Without one, `python -m benchmarks.launches` compiles for an H100,
and `python -m benchmarks.gpu --rehearse` tries this script on the CPU."""

_TESTS = (
    "tests/compiler/test_gpu_form.py",
    "tests/compiler/test_fused_form.py",
    "tests/targets/test_platforms.py",
)
_MORE_TESTS = "tests/compiler/test_examples.py", "tests/targets/test_jax_tools.py"
# For a rehearsal. Much narrower, and the paper's models would lose parts of their outputs.
_SMALL = {"O(5)": {"width": 12}, "inertia": {"width": 128}, "Lorentz": {"width": 32}}
_SMALL |= {"mace": {"width": 8, "frames": 1}, "tagger": {"depth": 1}}
_DEVICE = (
    "import jax, json; d = jax.devices()[0]; print(json.dumps([d.platform, d.device_kind, jax.__version__]))"
)


def _peers(task: str, args: Namespace) -> dict[str, dict[str, str]]:
    """Each one's name in the job, and its interpreter if it has its own."""
    if task == "mace":
        peers = {f"mlip, {k}": {"who": k, "python": args.mlip} for k in MLIP_SETTINGS if args.mlip}
        method = "naive" if args.rehearse else "uniform_1d"
        return peers | ({"cuEquivariance": {"who": method}} if find_spec("cuequivariance_jax") else {})
    if task == "tagger":
        return {f"by hand, {layout}": {"who": layout} for layout in ("padded", "joined")}
    names = ["mlp, batch first", "mlp, batch last", *["emlp"] * bool(find_spec("emlp"))]
    return {name: {"who": name} for name in names}


def _seconds(form: str, python: str = sys.executable, **job: Any) -> float:
    order = json.dumps(job | {"measure": "time"})
    done = run_python("-m", "benchmarks.gpu_jobs", order, python=python, EMLPC_FORM=form)
    return done.result["seconds"]


def _rows(task: str, args: Namespace) -> Iterator[list[str]]:
    job = {"task": task} | (_SMALL[task] if args.rehearse else {})
    form = "fused" if find_spec("cuequivariance_jax") else "gpu"
    ours = _seconds(form if args.rehearse else "", who="emlpc", **job)  # a card picks the form itself
    yield [task, "emlpc", duration(ours), ratio(1)]
    forms = {"emlpc, without the extra `cuda`": "gpu", "emlpc, the CPU's form": "cpu"}
    for name, contender in ({name: {"who": "emlpc"} for name in forms} | _peers(task, args)).items():
        try:
            seconds = _seconds(forms.get(name, ""), **contender, **job)
        except SystemExit:  # as when it runs out of memory; its own message is on standard error
            yield [task, name, "failed", ""]
        else:
            yield [task, name, duration(seconds), ratio(seconds / ours)]


def main() -> None:
    tasks = [*TASKS, "mace", "tagger"]
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("--mlip", help="an interpreter that has mlip, and JAX for the GPU")
    parser.add_argument("--rehearse", action="store_true", help="on the CPU; its times say nothing of a GPU")
    parser.add_argument(
        "--only", nargs="+", choices=["tests", *tasks], metavar="PART", help=f"of tests, {', '.join(tasks)}"
    )
    args = parser.parse_args()
    parts = args.only or ["tests", *tasks]
    if args.rehearse:
        os.environ["JAX_PLATFORMS"] = "cpu"
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # some tests start a second process

    platform, card, version = run_python("-c", _DEVICE).result
    if platform != "gpu" and not args.rehearse:
        raise SystemExit(NO_GPU)
    if args.mlip and "mace" in parts and run_python("-c", _DEVICE, python=args.mlip).result[0] != platform:
        raise SystemExit(f"the JAX of {args.mlip} finds no GPU, so its times could not be compared")
    print(f"{'A rehearsal on the CPU' if args.rehearse else card}, with JAX {version}\n", flush=True)
    if "tests" in parts:
        chosen = _TESTS if args.rehearse else (*_TESTS, *_MORE_TESTS, "-m", "")
        if subprocess.run([sys.executable, "-m", "pytest", "-q", *chosen]).returncode:
            raise SystemExit("the tests of agreement failed, so nothing was timed")
    rows = (row for task in tasks if task in parts for row in _rows(task, args))
    print_table(["model", "contender", "Adam step", "over emlpc's"], rows)


if __name__ == "__main__":
    main()
