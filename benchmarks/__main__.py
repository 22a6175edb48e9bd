"""Every benchmark, each in a process of its own: `python -m benchmarks`. Run it on an idle machine."""

import subprocess
import sys

NAMES = (
    "paper",
    "layers",
    "attention",
    "images",
    "graphs",
    "potentials",
    "sweep",
    "checking",
    "solving",
    "dimensions",
    "data",
    "training",
    "optimizers",
    "native_steps",
    "torch_target",
    "onnx_target",
    "native_calls",
    "kernels",
    "interfaces",
    "c_target",
)

failed = []
for name in NAMES:
    print(f"## python -m benchmarks.{name}\n", flush=True)
    if subprocess.run([sys.executable, "-m", f"benchmarks.{name}"]).returncode:
        failed.append(name)
sys.exit(f"failed: {', '.join(failed)}" if failed else 0)
