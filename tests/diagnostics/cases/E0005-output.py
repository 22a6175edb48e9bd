from pathlib import Path

from emlpc.system.files import atomic_file

Path("build").write_text("a file where a folder should be")
with atomic_file("build/basis.npy") as temporary:
    temporary.touch()
