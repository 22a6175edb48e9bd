import json
import os
import re
import shutil
import subprocess
import sysconfig
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


@pytest.fixture
def neovim(tmp_path):
    """Open a file in Neovim, set up by the manual's lines, and give what a piece of Lua returns."""
    if not shutil.which("nvim"):
        pytest.skip("Neovim is not installed")
    manual = (ROOT / "docs" / "editors.md").read_text(encoding="utf-8")
    setup = re.search(r"```lua\n(.*?)```", manual, re.S)[1].replace("/path/to/emlpc", ROOT.as_posix())
    (tmp_path / "init.lua").write_text(setup, encoding="utf-8")
    environment = os.environ | {
        f"XDG_{kind}_HOME": str(tmp_path) for kind in ("CONFIG", "DATA", "STATE", "CACHE")
    }
    environment["PATH"] = os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]])

    def run(file, script):
        (tmp_path / "script.lua").write_text(f"io.write(vim.json.encode((function() {script} end)()))")
        command = ["nvim", "--headless", "-n", "-u", "init.lua", file, "+luafile script.lua", "+qall!"]
        done = subprocess.run(
            command, cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=300
        )
        assert done.stdout, done.stderr
        return json.loads(done.stdout)

    return run
