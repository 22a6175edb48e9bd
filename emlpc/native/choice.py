"""Which engine runs a model: native code, or JAX."""

import logging
import os
import sys
from collections.abc import Callable
from functools import cache
from importlib import import_module
from importlib.metadata import entry_points
from importlib.util import find_spec
from typing import Literal, TypeAlias, TypeVar

from emlpc.backends.c.program import headers
from emlpc.diagnostics import Code, Fault
from emlpc.native.toolchain import AT_ONCE, BuildFailed, Unit, library, require_room, required_compiler

Engine: TypeAlias = Literal["jax", "native"]

ENGINES = ("auto", "jax", "native")
T = TypeVar("T")

_BUILD_BYTES = 2**23  # of temporary files, which is enough for a large model


def chosen_engine(engine: str, can_be_native: bool = True) -> Engine:
    """`auto` is native, which is the faster, if JAX would have one CPU device and there is a C compiler."""
    if engine not in ENGINES:
        raise Fault(Code.TRAINING, f"there is no engine {engine!r}", "choose `auto`, `jax` or `native`")
    if engine == "native":
        required_compiler()
        return "native"
    if engine == "jax" or not can_be_native or not _has_one_cpu_device():
        return "jax"
    return "native" if _can_build(*map(os.environ.get, ["CC", "PATH", "TMPDIR"])) else "jax"


def or_with_jax(work: Callable[[Engine], T], chosen: Engine, asked: str) -> T:
    """Return `work(chosen)`. Under `auto`, JAX does the work if this model's code cannot be built."""
    try:
        return work(chosen)
    except BuildFailed as fault:
        if asked != "auto" or chosen != "native":
            raise
        _say_why(fault)
    return work("jax")


@cache
def _can_build(*environment: str | None) -> bool:
    """Whether the headers that every model needs build and load. If not, the reason is logged once."""
    try:
        require_room(_BUILD_BYTES)
        library([Unit(headers(4), AT_ONCE)])
    except BuildFailed as fault:
        _say_why(fault)
        return False
    return True


def _say_why(fault: BuildFailed) -> None:
    problem = fault.diagnostics[0].message
    logging.getLogger("emlpc").warning("%s; so JAX is used, where native code would be faster", problem)


def _has_one_cpu_device() -> bool:
    """JAX is slow to import, so it is asked only if it is loaded already, or could have other devices."""
    if "jax" not in sys.modules and not _may_have_other_devices():
        return True
    devices = import_module("jax").devices()
    return len(devices) == 1 and devices[0].platform == "cpu"


def _may_have_other_devices() -> bool:
    if "device_count" in os.environ.get("XLA_FLAGS", "") or "JAX_NUM_CPU_DEVICES" in os.environ:
        return True
    if os.environ.get("JAX_PLATFORMS") == "cpu":
        return False
    return "PJRT_NAMES_AND_LIBRARY_PATHS" in os.environ or _has_plugins()


@cache
def _has_plugins() -> bool:
    return bool(find_spec("jax_plugins") or find_spec("libtpu") or entry_points(group="jax_plugins"))
