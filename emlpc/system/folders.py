"""Writing a built package: the whole folder at once, with the user's own files in it kept."""

import shutil
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from random import Random
from time import monotonic, sleep

from emlpc.diagnostics import Code, Fault
from emlpc.system.files import writing
from emlpc.system.staging import Staging, keep_access, staging

_MANIFEST = ".emlpc"  # lists the files that emlpc wrote in a folder
_PATIENCE_SECONDS = 10.0  # for another run that is writing the same folder


def write_package(folder: Path, contents: Mapping[str, bytes], products: Sequence[str] = ()) -> None:
    """Swap in the whole folder at once. Files that a user added to an earlier build are kept.

    `products` are what the user will compile there. The next build removes them, as they would be stale.
    """
    with writing(folder):
        target = folder.resolve()
        _refuse_working_directory(folder, target)
        deadline = monotonic() + _PATIENCE_SECONDS
        while monotonic() < deadline:
            with staging(target, folder=True) as staged:
                if not staged.is_contested:
                    _swap(folder, target, contents, products, staged)
                    return
            sleep(Random().uniform(0.02, 0.2))  # two runs that each gave way must not meet again
    hint = "wait for it to finish, or choose another folder with `-o`"
    raise Fault(Code.UNWRITABLE_OUTPUT, f"another run of emlpc is writing `{folder}`", hint)


def _refuse_working_directory(folder: Path, target: Path) -> None:
    """A swap would leave the user's shell in a folder that no longer exists."""
    with suppress(FileNotFoundError):  # the target is new, or the working directory is gone already
        here = Path.cwd()
        if any(target.samefile(above) for above in (here, *here.parents)):
            message = f"`{folder}` holds the working directory, and a build replaces its whole folder"
            hint = "name a folder of its own, as in `-o build/model`, or run this from outside it"
            raise Fault(Code.UNWRITABLE_OUTPUT, message, hint)


def _swap(
    folder: Path, target: Path, contents: Mapping[str, bytes], products: Sequence[str], staged: Staging
) -> None:
    added = _added_files(folder, target, contents) if target.exists() else []
    manifest = "".join(f"{name}\n" for name in (*contents, *products))
    for name, content in {**contents, _MANIFEST: manifest.encode()}.items():
        (staged.new / name).write_bytes(content)
        keep_access(target / name, staged.new / name)
    for path in added:
        if path.is_dir() and not path.is_symlink():
            shutil.copytree(path, staged.new / path.name, symlinks=True)
        else:
            shutil.copy2(path, staged.new, follow_symlinks=False)
    keep_access(target, staged.new)
    if target.exists():
        target.rename(staged.old)
    staged.new.rename(target)


def _added_files(folder: Path, target: Path, contents: Mapping[str, bytes]) -> list[Path]:
    """What the folder holds beside an earlier build. Nothing that emlpc did not write may be replaced."""
    hint = "choose another folder with `-o`, or move this one away"
    manifest = target / _MANIFEST
    if not target.is_dir() or (any(target.iterdir()) and not manifest.is_file()):
        raise Fault(Code.UNWRITABLE_OUTPUT, f"`{folder}` exists, and emlpc did not write it", hint)
    written = manifest.read_text("utf-8", "replace").split() if manifest.exists() else []
    added = [path for path in target.iterdir() if path.name not in (*written, _MANIFEST, "__pycache__")]
    for path in added:
        if path.name in contents:
            message = f"`{folder / path.name}` exists, and emlpc did not write it"
            raise Fault(Code.UNWRITABLE_OUTPUT, message, hint)
    return added
