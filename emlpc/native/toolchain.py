"""Compiling C with the machine's own compiler, and caching the result under a hash of all that it depends on.

What is loaded is always a private copy, so another process cannot change it by writing to the cache.
"""

import ctypes
import os
import shlex
import shutil
import signal
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from hashlib import sha256
from itertools import product
from pathlib import Path
from tempfile import NamedTemporaryFile, TemporaryDirectory, gettempdir
from typing import NamedTuple, NoReturn

from emlpc.diagnostics import Code, Fault
from emlpc.native.packs import Packs
from emlpc.system.cache import Cache

# These come after the options in `CC`, and undo any that would let the compiler change a result.
_EXACT_MATHS = "-fno-fast-math", "-fno-unsafe-math-optimizations"
_QUICK_MATHS = "-ffp-contract=fast", "-fno-math-errno", "-fno-trapping-math"  # those two reset these
_FLAGS = (
    *_EXACT_MATHS,
    *_QUICK_MATHS,
    "-std=gnu11",
    "-fPIC",
    "-fvisibility=hidden",
    "-pthread",
    "-pipe",
    "-w",
)
_FOR_THIS_CPU = ("-march=native", "-mcpu=native", "")  # the first that the compiler takes
# For kernels, if the compiler takes them. GCC then needs two thirds of the time, for nearly the same code.
_SHORTCUTS = (
    *(f"-fno-tree-{name}" for name in ("dse", "sink", "dominator-opts", "sra", "slsr", "reassoc", "bit-ccp")),
    *("-fno-dse", "-fno-dce", "-fno-ipa-pure-const", "-fno-ipa-reference", "-fira-region=one"),
    *("--param=max-cse-insns=100", "--param=max-cselib-memory-locations=20"),
    *("--param=sccvn-max-alias-queries-per-access=20", "--param=ggc-min-heapsize=262144"),
)
_LINKING = "-shared", "-O2"  # after `-Ofast`, the library would make the whole process flush tiny numbers
CACHE = Cache("native", 2**30)

# Generated loops are already vectorised and scheduled, so a compiler's slower passes gain nothing on them.
# Only what must be is inlined, so that a kernel rounds alike whichever others are compiled with it.
QUICKLY = ("-O1", "-fexpensive-optimizations", "-fno-inline")
AT_ONCE = ("-O0",)  # for code that only calls kernels, each on a whole tile
THOROUGHLY = ("-O2",)


class Unit(NamedTuple):
    """A translation unit. Its `kernels` follow the source. Each is named by its text, and stands alone."""

    source: str
    flags: tuple[str, ...]
    kernels: Mapping[str, str] | None = None


class Compiler(NamedTuple):
    """`identity` is its predefined macros, which name its version and the CPU's instructions."""

    command: tuple[str, ...]
    identity: str
    shortcuts: tuple[str, ...]


class BuildFailed(Fault):
    """Native code cannot be compiled or loaded."""


class _Terminated(BuildFailed):
    """The compiler was sent SIGTERM."""


def find_compiler() -> Compiler | None:
    with suppress(BuildFailed):
        return required_compiler()
    return None


def required_compiler() -> Compiler:
    """`$CC` if it is set, and else the first of cc, gcc and clang. It must have GCC's vector extensions."""
    return _found(os.environ.get("CC", "").strip(), os.environ.get("PATH", ""))


@cache
def _found(named: str, path: str) -> Compiler:
    remedy = "the native engine needs a C compiler: install gcc or clang, or name one in `CC`"
    try:
        candidates = [shlex.split(named)] if named else [["cc"], ["gcc"], ["clang"]]
    except ValueError as error:
        _refuse(f"`CC` is `{named}`, which is no command: {str(error).lower()}", "correct `CC`")
    for program, *options in candidates if os.name == "posix" else []:
        for cpu, shortcuts in (
            product(_FOR_THIS_CPU, [_SHORTCUTS, ()]) if shutil.which(program, path=path) else ()
        ):
            command = (program, *options, *_FLAGS, *filter(None, [cpu]))
            with suppress(OSError):
                asked = [*command, *shortcuts, "-dM", "-E", "-x", "c", "-"]
                done = subprocess.run(asked, input=b"#include <pthread.h>\n", capture_output=True)
                if done.returncode == 0 and b"__GNUC__" in done.stdout:
                    return Compiler(command, repr(sorted(done.stdout.splitlines())), shortcuts)
    _refuse("no C compiler was found" + f" (`CC` is `{named}`)" * bool(named), remedy)


def library(units: Sequence[Unit]) -> ctypes.CDLL:
    """The units, compiled side by side, linked and loaded."""
    compiler = required_compiler()
    if not (content := CACHE.get(key := key_of_library(units))):
        try:
            content = _built(compiler, units)
        except _Terminated:  # a whole job gets that signal; if this process lives, it has work to save first
            content = _built(compiler, units)
        CACHE.put(key, content)
    return _loaded(content)


def key_of_library(units: Sequence[Unit]) -> bytes:
    return _key(required_compiler(), *((source, flags, list(own or ())) for source, flags, own in units))


def stored_library(key: bytes) -> ctypes.CDLL | None:
    return _loaded(content) if (content := CACHE.get(key)) else None


def _loaded(content: bytes) -> ctypes.CDLL:
    # On NFS and FUSE, a loaded file outlives its deletion, and so would a folder around it.
    with _using_tmpdir(), NamedTemporaryFile(prefix="emlpc-", suffix=".so", buffering=0) as file:
        Path(file.name).write_bytes(content)
        return ctypes.CDLL(file.name)


def require_room(size: int) -> None:
    """Raise `BuildFailed` unless the temporary folder has room for that many bytes."""
    with _using_tmpdir(), NamedTemporaryFile(prefix="emlpc-") as file:
        file.write(bytes(size))


def _built(compiler: Compiler, units: Sequence[Unit]) -> bytes:
    objects: list[bytes] = []
    missing: dict[bytes, Unit] = {}  # by their objects' keys
    indexes = []
    for source, flags, kernels in units:
        key = _key(compiler, source, flags, "object" if kernels is None else "index")
        if kernels is not None:
            ready, packs = (index := Packs(CACHE, key)).split(kernels)
            new = {_key(key, *pack): pack for pack in packs}
            objects += ready
            missing |= {
                k: Unit(source + "".join(pack.values()), flags + compiler.shortcuts)
                for k, pack in new.items()
            }
            indexes.append((index, new))
        elif content := CACHE.get(key):
            objects.append(content)
        else:
            missing[key] = Unit(source, flags)

    with _using_tmpdir(), TemporaryDirectory(prefix="emlpc-", ignore_cleanup_errors=True) as name:
        paths, jobs = [Path(name, f"unit{k}.o") for k in range(len(missing) + len(objects))], {}
        for path, unit in zip(paths, missing.values(), strict=False):
            path.with_suffix(".c").write_text(unit.source, "utf-8")
            jobs[path] = [*unit.flags, "-c", str(path.with_suffix(".c"))]
        _run(compiler, jobs)
        for path, key in zip(paths, missing, strict=False):
            CACHE.put(key, path.read_bytes())
        for index, new in indexes:
            index.add(new)
        for path, content in zip(paths[len(missing) :], objects, strict=True):
            path.write_bytes(content)
        linked = Path(name, "linked.so")
        _run(compiler, {linked: [*_LINKING, *map(str, paths), "-lm"]})
        return linked.read_bytes()


def _run(compiler: Compiler, jobs: Mapping[Path, Sequence[str]]) -> None:
    """Make each file from its arguments, all at once. No compiler outlives an exception."""
    with ExitStack() as stack:
        running = []
        for result, arguments in jobs.items():
            command = [*compiler.command, *arguments, "-o", str(result)]
            process = subprocess.Popen(
                command,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                errors="replace",
                env=os.environ | {"TMPDIR": str(result.parent)},
            )
            running.append(stack.enter_context(process))
            stack.callback(process.terminate)
        for process in running:
            said, status = process.communicate()[0], process.returncode
            if status:
                lines = [line for line in said.splitlines() if "error" in line.lower()]
                reason = lines[0] if lines else said.strip()[-200:] or f"its exit status was {status}"
                is_terminated = status in (-signal.SIGTERM, 128 + signal.SIGTERM) or "Terminated" in said
                problem = f"the C compiler `{compiler.command[0]}` failed: {reason}"
                _refuse(problem, "name another in `CC`", _Terminated if is_terminated else BuildFailed)


@contextmanager
def _using_tmpdir() -> Iterator[None]:
    folder = "any temporary folder"
    try:
        folder = f"`{gettempdir()}`"
        yield
    except OSError as error:
        remedy = "set `TMPDIR` to a folder that has room, and from which programs may run"
        _refuse(f"native code cannot be built and loaded in {folder}: {error.strerror or error}", remedy)


def _refuse(problem: str, remedy: str, kind: type[BuildFailed] = BuildFailed) -> NoReturn:
    raise kind(Code.NO_COMPILER, problem, f"{remedy}; or choose the engine `jax`") from None


def _key(*depends_on: object) -> bytes:
    return sha256(repr(depends_on).encode()).digest()
