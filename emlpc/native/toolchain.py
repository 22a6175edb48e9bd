"""Compiling C with the machine's own compiler, and keeping the result under a hash of all that it depends on.

An entry is a checksum and then an object file or a library. One that is damaged is compiled again, and
whatever goes wrong with the cache, the code is simply compiled. What is loaded is always a private copy.
"""

import ctypes
import os
import shlex
import shutil
import subprocess
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from hashlib import sha256
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from emlpc.diagnostics import Code, Fault
from emlpc.system.files import atomic_file, cache_folder, trim_cache

_FLAGS = ("-std=gnu11", "-fPIC", "-fvisibility=hidden", "-ffp-contract=fast", "-fno-math-errno", "-pthread")
_FOR_THIS_CPU = ("-march=native", "-mcpu=native", "")  # the first that the compiler takes
_CAPACITY = 2**30  # bytes

# Generated loops are already vectorised and scheduled, so a compiler's slower passes gain nothing on them.
QUICKLY = ("-O1", "-fexpensive-optimizations", "-w")
AT_ONCE = ("-O0", "-w")  # for code that only calls kernels, each on a whole tile
THOROUGHLY = ("-O2",)


class Unit(NamedTuple):
    source: str
    flags: tuple[str, ...]


class Compiler(NamedTuple):
    """`identity` is its predefined macros, which name its version and the CPU's instructions."""

    command: tuple[str, ...]
    identity: str


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def find_compiler() -> Compiler | None:
    """`$CC` if it is set, and else the first of cc, gcc and clang. It must have GCC's vector extensions."""
    return _found(os.environ.get("CC", ""), os.environ.get("PATH", "")) if os.name == "posix" else None


@cache
def _found(named: str, path: str) -> Compiler | None:
    for program, *options in [shlex.split(named)] if named.strip() else [["cc"], ["gcc"], ["clang"]]:
        for cpu in _FOR_THIS_CPU if shutil.which(program, path=path) else ():
            command = (program, *options, *_FLAGS, *filter(None, [cpu]))
            with suppress(OSError):
                asked = [*command, "-dM", "-E", "-x", "c", "-"]
                done = subprocess.run(asked, input="#include <pthread.h>\n", capture_output=True, text=True)
                if done.returncode == 0 and "__GNUC__" in done.stdout:
                    return Compiler(command, "".join(sorted(done.stdout.splitlines())))
    return None


def required_compiler() -> Compiler:
    if compiler := find_compiler():
        return compiler
    hint = "install gcc or clang, or name one in `CC`; or choose the engine `jax`, which needs none"
    raise Fault(Code.NO_COMPILER, "the native engine needs a C compiler, and none was found", hint)


def library(units: Sequence[Unit]) -> ctypes.CDLL:
    """The units, compiled side by side, linked and loaded."""
    compiler = required_compiler()
    with TemporaryDirectory(prefix="emlpc-") as name:
        folder = Path(name)

        def compiled(number: int) -> str:
            unit, path = units[number], folder / f"unit{number}.o"
            arguments = [*unit.flags, "-c", "-x", "c", "-"]
            path.write_bytes(_cached((compiler, unit), lambda: _run(compiler, arguments, path, unit.source)))
            return str(path)

        def linked() -> bytes:
            with ThreadPoolExecutor(cores()) as pool:
                objects = list(pool.map(compiled, range(len(units))))
            return _run(compiler, ["-shared", *objects, "-lm"], folder / "linked.so")

        loaded = folder / "model.so"
        loaded.write_bytes(_cached((compiler, tuple(units)), linked))
        try:
            return ctypes.CDLL(str(loaded))
        except OSError as error:
            hint = "set `TMPDIR` to a folder from which programs may run, or choose the engine `jax`"
            raise Fault(Code.NO_COMPILER, f"native code cannot be loaded: {error}", hint) from None


def _run(compiler: Compiler, arguments: Sequence[str], result: Path, source: str = "") -> bytes:
    command = [*compiler.command, *arguments, "-o", str(result)]
    done = subprocess.run(command, input=source, capture_output=True, encoding="utf-8", errors="replace")
    if done.returncode:
        reason = next((line for line in done.stderr.splitlines() if "error" in line), done.stderr[-200:])
        hint = "name another in `CC`, or choose the engine `jax`"
        raise Fault(Code.NO_COMPILER, f"the C compiler `{compiler.command[0]}` failed: {reason}", hint)
    return result.read_bytes()


def _cached(depends_on: object, make: Callable[[], bytes]) -> bytes:
    key = sha256(repr(depends_on).encode()).digest()
    path = cache_folder() / "native" / key.hex()
    with suppress(OSError):
        entry = path.read_bytes()
        checksum, content = entry[: len(key)], entry[len(key) :]
        if checksum == sha256(key + content).digest():
            return content
    content = make()
    with suppress(OSError, Fault):
        with atomic_file(path) as temporary:
            temporary.write_bytes(sha256(key + content).digest() + content)
        trim_cache(path.parent, _CAPACITY)
    return content
