"""The size of the C target on a Cortex-M4.

python -m benchmarks.c_target
"""

import re
import shutil
import subprocess
from pathlib import Path
from tempfile import TemporaryDirectory

import emlpc
from benchmarks.timing import print_table
from emlpc import pipeline

_EXAMPLES = Path(__file__).parent.parent / "examples"
_NAMES = "policy", "actor"
_CORTEX_M4 = "arm-none-eabi-gcc", "-Os", "-mcpu=cortex-m4", "-mfpu=fpv4-sp-d16", "-mfloat-abi=hard"


def footprint(name: str, folder: Path) -> list[object]:
    """Of `model_apply` linked with newlib's libm, and nothing else."""
    for file, content in pipeline.emit(emlpc.compile(_EXAMPLES / f"{name}.emlp").network.graph, "c").items():
        (folder / file).write_bytes(content)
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


def main() -> None:
    if not shutil.which(_CORTEX_M4[0]):
        return print(f"This needs `{_CORTEX_M4[0]}`.")
    header = ["Cortex-M4, bytes", "flash: constants", "flash: code", "workspace", "static RAM", "stack"]
    with TemporaryDirectory() as folder:
        print_table(header, (footprint(name, Path(folder)) for name in _NAMES))


if __name__ == "__main__":
    main()
