"""Compiling for an H100 on a machine that has none, and reading off what the result would cost.

XLA's GPU compiler needs only a description of the card. Nothing runs. This file does not import emlpc,
so a peer's interpreter can use it too. Start the process with `environment()`.
"""

import os
import re
from collections import Counter
from collections.abc import Callable
from functools import cache
from importlib.util import find_spec
from math import prod
from pathlib import Path
from typing import Any, NamedTuple

PACKAGES = "jax-cuda12-pjrt", "jax-cuda12-plugin", "nvidia-cuda-nvcc-cu12"
MISSING = f"compiling for a GPU needs these packages, the first two at jaxlib's version: {' '.join(PACKAGES)}"

# The SXM5 card with 80 GB, in the fields of XLA's `GpuDeviceInfoProto`.
_CARD = {
    "core_count": 132,
    "fpus_per_core": 128,
    "clock_rate_ghz": 1.98,
    "threads_per_warp": 32,
    "threads_per_block_limit": 1024,
    "threads_per_core_limit": 2048,
    "registers_per_block_limit": 2**16,
    "registers_per_core_limit": 2**16,
    "shared_memory_per_block": 48 * 2**10,
    "shared_memory_per_block_optin": 227 * 2**10,
    "shared_memory_per_core": 228 * 2**10,
    "l2_cache_size": 50 * 2**20,
    "device_memory_size": 80 * 10**9,
    "memory_bandwidth": 3350 * 10**9,
    "block_dim_limit_x": 2**31 - 1,
    "block_dim_limit_y": 2**16 - 1,
    "block_dim_limit_z": 2**16 - 1,
    "cuda_compute_capability": "{ major: 9 minor: 0 }",
}
_CUDNN = "{ major: 9 minor: 10 }"

# Tuning would have to run kernels. Without it, matrix products go to cuBLAS, and not to Triton.
_OPTIONS = {"xla_gpu_autotune_level": 0, "xla_gpu_enable_triton_gemm": False}

# Instructions that only name a buffer, or a part of one. Every other one starts a kernel or a copy.
_FREE = {"parameter", "constant", "tuple", "get-tuple-element", "bitcast", "after-all", "opt-barrier"}
_INSTRUCTION = re.compile(r"^\s+(?:ROOT )?%\S+ = (?:\(.*?\)|\S+) ([\w-]+)\((.*)$")


class Cost(NamedTuple):
    """`launches` counts a loop's body once for each of its turns, but `flops` only once."""

    launches: int
    flops: float
    temporary_bytes: int
    all_bytes: int  # with the arguments and results


def environment() -> dict[str, str] | None:
    """The variables with which a new process can compile for a GPU; None if the packages are missing."""
    try:
        plugin, compiler = find_spec("jax_plugins.xla_cuda12"), find_spec("nvidia.cuda_nvcc")
    except ModuleNotFoundError:
        return None
    if not (plugin and compiler and compiler.submodule_search_locations):
        return None
    toolkit = Path(next(iter(compiler.submodule_search_locations)))
    flags = f"{os.environ.get('XLA_FLAGS', '')} --xla_gpu_cuda_data_dir={toolkit}"
    return {"JAX_PLATFORMS": "cpu", "XLA_FLAGS": flags.strip(), "TF_CPP_MIN_LOG_LEVEL": "2"}


@cache
def _device() -> Any:
    from jax.experimental.topologies import get_topology_desc

    card = " ".join(f"{field}: {value}" for field, value in _CARD.items())
    target = f'platform_name: "CUDA" gpu_device_info {{ {card} }} dnn_version_info {_CUDNN}'
    return get_topology_desc("H100", "cuda", target_config=target, topology="1x1x1").devices[0]


def cost(function: Callable[..., Any], *args: Any) -> Cost:
    executable = compiled(function, *args)
    memory = executable.memory_analysis()
    held = memory.argument_size_in_bytes + memory.output_size_in_bytes
    temporary = memory.temp_size_in_bytes
    return Cost(kernels(executable.as_text()).total(), flops(executable), temporary, temporary + held)


def compiled(function: Callable[..., Any], *args: Any) -> Any:
    """The function, compiled for arguments of these shapes on the card."""
    import jax

    there = jax.sharding.SingleDeviceSharding(_device())

    def placed(x: Any) -> Any:
        return jax.ShapeDtypeStruct(x.shape, jax.dtypes.canonicalize_dtype(x.dtype), sharding=there)

    shapes = jax.tree.map(placed, args)
    return jax.jit(function).lower(*shapes).compile(_OPTIONS)


def kernels(text: str) -> Counter[str]:
    """How often one run of a compiled module starts each sort of instruction."""
    bodies = dict(re.findall(r"^(?:ENTRY )?%(\S+) \(.*?\{\n(.*?)^\}", text, re.MULTILINE | re.DOTALL))

    def started(name: str) -> Counter[str]:
        found: Counter[str] = Counter()
        for line in bodies[name].splitlines():
            opcode, rest = _INSTRUCTION.match(line).groups()
            if opcode == "while":
                turns = re.search(r'"known_trip_count":\{"n":"(\d+)"', rest)
                body = started(re.search(r"body=%([\w.-]+)", rest)[1])
                found += Counter({k: count * (int(turns[1]) if turns else 1) for k, count in body.items()})
            elif opcode == "call":
                found += started(re.search(r"to_apply=%([\w.-]+)", rest)[1])
            elif opcode not in _FREE and not opcode.endswith("-done"):
                found[opcode] += 1
        return found

    return started(re.search(r"^ENTRY %(\S+)", text, re.MULTILINE)[1])


def flops(executable: Any) -> float:
    """XLA's own count for the kernels that it writes, and 2·m·n·k for each product by cuBLAS."""
    import jax
    from jaxlib import xla_client

    [module] = executable.runtime_executable().hlo_modules()
    total = xla_client._xla.hlo_module_cost_analysis(jax.devices("cpu")[0].client, module).get("flops", 0)
    text = executable.as_text()
    shapes = dict(re.findall(r"%(\S+) = \(?\w+\[([\d,]*)\]", text))
    product = r'%(\S+) = .* custom-call\(%([\w.-]+).*"lhs_contracting_dimensions":\[(.*?)\]'
    for result, left, summed in re.findall(product, text):
        sizes = shapes[left].split(",")
        terms = prod(int(sizes[int(axis)]) for axis in re.findall(r"\d+", summed))
        total += 2 * terms * prod(map(int, re.findall(r"\d+", shapes[result])))
    return total
