"""Each matrix layer through each interface, over the same arithmetic by hand.

taskset -c 0 python -m benchmarks.matrices [OPERATION ...] [--only INTERFACE ...]

A call takes 20,000 rows of 3×3 matrices in float32. Native code and C are set beside loops in C. JAX and
PyTorch are set beside the faster of formulas by hand and the framework's own function, and ONNX beside
PyTorch's. The peers neither pivot nor check for singular matrices. Times are CPU times.
"""

import ctypes
import os
import subprocess
from argparse import ArgumentParser
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from time import process_time

import numpy as np

from benchmarks.contenders import RUNNING
from benchmarks.fit_turns import plain_turns, step_times
from benchmarks.peers.matrices import ways
from benchmarks.timing import duration, print_table, ratio
from benchmarks.workloads import Workload

# For each, the group, the rep of x, and the layer.
OPERATIONS = {
    "product": ("GL(3)", "2*V*V.T", "x[:9] @ x[9:]"),
    "complex_product": ("SU(3)", "2*real(V*V.T)", "x[:18] @ x[18:]"),
    "determinant": ("GL(3)", "V*V.T", "det(x)"),
    "inverse": ("GL(3)", "V*V.T", "inv(x)"),
    "exponential": ("GL(3)", "V*V.T", "expm(x)"),
    "complex_exponential": ("SU(3)", "real(V*V.T)", "expm(x)"),
    "frame": ("O(3)", "3*V", "orthonormalise(x)"),
}
PEERS = {"bind": "c", "c": "c", "jax": "jax", "torch": "torch", "onnx": "torch"}


def peers(kind, name, x, library):
    """Calls that give the result for the rows x."""
    if kind == "c":
        y = np.empty((len(x), 1 if name == "determinant" else 18 if "complex" in name else 9), np.float32)
        return [lambda: (getattr(library, name)(x.ctypes, y.ctypes, ctypes.c_ssize_t(len(x))), y)[1]]
    stacks = (x.view(np.complex64) if "complex" in name else x).reshape(len(x), -1, 3, 3).swapaxes(0, 1)
    name = name.removeprefix("complex_")
    if kind == "torch":
        import torch

        given = [torch.tensor(np.ascontiguousarray(a)) for a in stacks]
        return [partial(way, *given) for way in ways(torch, torch.linalg.matrix_exp)[name]]
    import jax

    given, functions = jax.device_put(list(stacks)), ways(jax.numpy, jax.scipy.linalg.expm)[name]
    return [lambda f=f: f(*given).block_until_ready() for f in map(jax.jit, functions)]


def row(name, interfaces, folder, library):
    group, rep, body = OPERATIONS[name]
    path = folder / f"{name}.emlp"
    path.write_text(f"model M over {group} {{ input x: {rep}  let h = {body}  output y: typeof(h) = h }}")
    work = Workload(str(path), "large")
    x, calls = work.flat(work.rows), [(one, RUNNING[one](work)) for one in interfaces]
    wanted = work.model.bind(work.weights)(x)
    for kind in dict.fromkeys(map(PEERS.get, interfaces)):
        for call in peers(kind, name, x, library):
            found = np.ascontiguousarray(call()).view(np.float32).reshape(wanted.shape)
            assert np.linalg.norm(found - wanted) < 1e-3 * np.linalg.norm(wanted), f"{kind} differs"
            calls.append((f"by hand in {kind}", call))
    times = step_times([plain_turns(call) for _, call in calls], process_time, 3)
    best = {key: min(t for (own, _), t in zip(calls, times, strict=True) if own == key) for key, _ in calls}
    cells = (
        f"{duration(best[one])}, {ratio(best[one] / best[f'by hand in {PEERS[one]}'])}" for one in interfaces
    )
    return [name.replace("_", " "), *cells]


def main():
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("operations", nargs="*", help="by default all")
    parser.add_argument("--only", nargs="+", choices=PEERS, default=list(PEERS))
    args = parser.parse_args()
    os.environ["EMLPC_THREADS"] = "1"
    with TemporaryDirectory() as folder:
        source, built = Path(__file__).parent / "peers" / "matrices.c", f"{folder}/by_hand.so"
        flags = "-O3", "-march=native", "-fcx-limited-range", "-fno-math-errno", "-shared", "-fPIC"
        subprocess.run(["cc", *flags, source, "-o", built], check=True)
        library = ctypes.CDLL(built)
        rows = (row(name, args.only, Path(folder), library) for name in args.operations or OPERATIONS)
        print_table(["time, and over that by hand", *args.only], rows)


if __name__ == "__main__":
    main()
