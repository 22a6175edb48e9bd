"""The benchmarks that need no data: `python -m benchmarks`. Run it on an idle machine."""

import subprocess
import sys

NAMES = (
    "paper",
    "layers",
    "attention",
    "images",
    "turned_digits",
    "matrices",
    "gauge",
    "wilson_loops",
    "flow",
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
    "interfaces tiny su3 painn wilson",
    "c_target",
)

failed = []
for name in NAMES:
    print(f"## python -m benchmarks.{name}\n", flush=True)
    if subprocess.run([sys.executable, "-m", *f"benchmarks.{name}".split()]).returncode:
        failed.append(name)
sys.exit(f"failed: {', '.join(failed)}" if failed else 0)
