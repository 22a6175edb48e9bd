"""The code on each page of the manual runs, in order, in a folder that holds a copy of the examples.

`emlp` must pass `check`, and is saved if its first line is `# name.emlp`. `emlp-error` must fail it.
A page's `python` shares one namespace. `sh` runs. Other blocks, such as `console` and `text`, do not.
"""

import os
import re
import shlex
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

from emlpc.cli.main import main

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
EXTRAS = ("torch", "onnxruntime", "flax", "equinox", "matplotlib", "ase", "dftd3")
TRAINING = ("potentials", "training", "tutorial")  # these run for longer than they compile

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)


def blocks(page):
    return re.findall(r"^```([\w-]*)\n(.*?)^```", page.read_text("utf-8"), re.S | re.M)


def as_python(script, page):
    """Plain `emlpc` commands share the page's process, which has JAX imported. The README's get a shell."""
    lines = script.splitlines()
    if page != PAGES[0] and all(re.fullmatch(r"emlpc [^|<>$*\\;&]*", line) for line in lines):
        calls = (f"assert emlpc_main({shlex.split(line, comments=True)[1:]}) == 0" for line in lines)
        return "\n".join(["from emlpc.cli.main import main as emlpc_main", *calls])
    return f"__import__('subprocess').run(['sh', '-e', '-c', {script!r}], check=True)"


@each_page
def test_its_code_runs(page, tmp_path, monkeypatch):
    for extra in EXTRAS:
        used = rf"(import|from) {extra}\b" + "|--plot" * (extra == "matplotlib")
        if any(re.search(used, code) for kind, code in blocks(page) if kind in ("python", "sh")):
            pytest.importorskip(extra)
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    if page.stem == "pretrained":
        from tests.importers.files import write_stand_ins

        write_stand_ins(tmp_path)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", sysconfig.get_path("scripts"), prepend=os.pathsep)
    monkeypatch.setenv("JAX_DISABLE_MOST_OPTIMIZATIONS", "0" if page.stem in TRAINING else "1")
    steps = []
    for number, (kind, code) in enumerate(blocks(page)):
        if kind in ("emlp", "emlp-error"):
            named = re.match(r"# (\S+\.emlp)\n", code)
            file = Path(named[1] if named else f"block{number}.emlp")
            file.parent.mkdir(exist_ok=True)
            file.write_text(code, "utf-8")
            assert main(["check", str(file)]) == (kind == "emlp-error"), code
        elif kind == "sh":
            steps.append(as_python(code, page))
        elif kind == "python":
            steps.append(code)
    if steps:
        Path("page.py").write_text("\n".join(steps), "utf-8")
        subprocess.run([sys.executable, "page.py"], check=True)


def anchors(page):
    titles = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.M)
    return {re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-") for title in titles}


@each_page
def test_its_links_lead_somewhere(page):
    prose = re.sub(r"^```.*?^```|`[^`\n]*`", "", page.read_text("utf-8"), flags=re.S | re.M)
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / file if file else page
        assert target.exists(), file
        assert not anchor or anchor in anchors(target), f"{file}#{anchor}"


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text("utf-8")
    assert [page.name for page in PAGES[1:] if f"docs/{page.name}" not in readme] == []
