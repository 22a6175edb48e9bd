"""The latency of examples/policy.emlp in onnxruntime, beside a plain MLP with the same layer sizes.

python -m benchmarks.onnx_target
"""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnxruntime

import emlpc
from benchmarks.peers.onnx_mlp import mlp
from benchmarks.timing import duration, interleaved, print_table, ratio
from emlpc import pipeline

_POLICY = Path(__file__).parent.parent / "examples" / "policy.emlp"
_SIZES = [30, 256, 256, 13]


def call(file: bytes, batch: int, bound: bool) -> Callable[[], object]:
    """On one thread, as in a control loop. Bound buffers leave out most of Python's share, as C would."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(file, options)
    x = np.random.default_rng(0).normal(size=(batch, session.get_inputs()[0].shape[1])).astype(np.float32)
    if not bound:
        return lambda: session.run(["y"], {"x": x})
    binding, values = session.io_binding(), onnxruntime.OrtValue.ortvalue_from_numpy
    binding.bind_ortvalue_input("x", values(x))
    binding.bind_ortvalue_output("y", values(session.run(["y"], {"x": x})[0]))
    return lambda: session.run_with_iobinding(binding)


def row(files: dict[str, bytes], batch: int, bound: bool) -> list[object]:
    times = interleaved({name: call(file, batch, bound) for name, file in files.items()})
    way = "`run_with_iobinding`" if bound else "`run`"
    return [
        batch,
        way,
        duration(times["emlpc"]),
        duration(times["mlp"]),
        ratio(times["emlpc"] / times["mlp"]),
    ]


def main() -> None:
    files = {
        "emlpc": pipeline.emit(emlpc.compile(_POLICY).network.graph, "onnx")["model.onnx"],
        "mlp": mlp(_SIZES),
    }
    rows = (row(files, batch, bound) for batch, bound in [(1, False), (1, True), (256, False)])
    print_table(["batch", "call", "policy", "MLP", "policy / MLP"], rows)


if __name__ == "__main__":
    main()
