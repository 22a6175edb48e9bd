"""The latency of the C target at batch 1, beside onnxruntime; and its size on a Cortex-M4.

python -m benchmarks.c_target
"""

import ctypes
import re
import shutil
import subprocess
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import emlpc
from benchmarks import onnx_target
from benchmarks.timing import duration, interleaved, print_table, ratio
from emlpc import pipeline

_EXAMPLES = Path(__file__).parent.parent / "examples"
_NAMES = "policy", "actor"
_CORTEX_M4 = "arm-none-eabi-gcc", "-Os", "-mcpu=cortex-m4", "-mfpu=fpv4-sp-d16", "-mfloat-abi=hard"


def latencies(name: str, folder: Path) -> list[object]:
    """Both are called from Python, with their buffers bound beforehand."""
    model = emlpc.compile(_EXAMPLES / f"{name}.emlp")
    for file, content in pipeline.emit(model.network.graph, "c").items():
        (folder / file).write_bytes(content)
    command = ["cc", "-O2", "-march=native", "-shared", "-fPIC", "model.c", "-o", "model.so", "-lm"]
    subprocess.run(command, cwd=folder, check=True)
    library = ctypes.CDLL(str(folder / "model.so"))
    library.model_workspace_bytes.restype = ctypes.c_size_t
    x = np.random.default_rng(0).normal(size=model.input_rep.size).astype(np.float32)
    y, one = np.empty(model.output_rep.size, np.float32), ctypes.c_size_t(1)
    workspace = ctypes.create_string_buffer(library.model_workspace_bytes(one))
    arguments = ctypes.c_void_p(x.ctypes.data), ctypes.c_void_p(y.ctypes.data), one, workspace

    file = pipeline.emit(model.network.graph, "onnx")["model.onnx"]
    peers = {f"onnxruntime {bound}": onnx_target.call(file, 1, bound) for bound in (False, True)}
    times = interleaved({"C": lambda: library.model_apply(*arguments), **peers}, seconds=1.0)
    best = min(times[peer] for peer in peers)
    return [f"`{name}`", duration(times["C"]), duration(best), ratio(best / times["C"])]


def footprint(name: str, folder: Path) -> list[object]:
    """Of `model_apply` linked with newlib's libm, and nothing else."""
    flags = "-ffunction-sections", "-fdata-sections", "-fcallgraph-info=su"
    subprocess.run([*_CORTEX_M4, *flags, "-c", "model.c"], cwd=folder, check=True)
    link = "--specs=nano.specs", "-nostartfiles", "-Wl,--gc-sections,-e,model_apply"
    subprocess.run([*_CORTEX_M4, *link, "model.o", "-lm", "-o", "model.elf"], cwd=folder, check=True)
    printed = subprocess.check_output(["arm-none-eabi-size", "-A", folder / "model.elf"], text=True)
    sizes = {section: int(size) for section, size in re.findall(r"^\.(\w+) +(\d+)", printed, re.M)}
    [workspace] = re.findall(r"WORKSPACE_BYTES (\d+)", (folder / "model.h").read_text())
    static, stack = sizes.get("data", 0) + sizes.get("bss", 0), _stack((folder / "model.ci").read_text())
    return [f"`{name}`", *(f"{n:,}" for n in (sizes["rodata"], sizes["text"], int(workspace), static, stack))]


def _stack(call_graph: str) -> int:
    """The deepest chain of the file's own frames. GCC's call graph does not see into libm."""
    frames = dict(re.findall(r'node: \{ title: "([^"]+)" label: "[^"]*\\n(\d+) bytes', call_graph))
    calls = re.findall(r'sourcename: "([^"]+)" targetname: "([^"]+)"', call_graph)

    def depth(function: str) -> int:
        below = (depth(callee) for caller, callee in calls if caller == function)
        return int(frames.get(function, 0)) + max(below, default=0)

    return depth("model_apply")


def _folders(root: str) -> Iterator[tuple[str, Path]]:
    for name in _NAMES:
        Path(root, name).mkdir(exist_ok=True)
        yield name, Path(root, name)


def main() -> None:
    with TemporaryDirectory() as root:
        rows = (latencies(*each) for each in _folders(root))
        print_table(["batch 1", "C", "onnxruntime", "onnxruntime / C"], rows)
        if shutil.which(_CORTEX_M4[0]):
            header = [
                "Cortex-M4, bytes",
                "flash: constants",
                "flash: code",
                "workspace",
                "static RAM",
                "stack",
            ]
            print_table(header, (footprint(*each) for each in _folders(root)))


if __name__ == "__main__":
    main()
