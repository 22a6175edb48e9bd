"""Every code has a bad program, and its rendering is stored beside it as `.txt`.

A case is `cases/<code>-<topic>.emlp`, which is checked, or `cases/<code>-<topic>.py`, a script that must
raise `CompileError`. Either runs in an empty folder, with a copy of `examples/robots.emlp`.
`pytest tests/diagnostics --refresh` stores the present renderings: read their diff.
"""

import re
import runpy
import shutil
from pathlib import Path

import pytest

from emlpc.diagnostics import Code, CompileError
from emlpc.pipeline import check
from emlpc.syntax import read_source

ROOT = Path(__file__).parents[2]
CASES = sorted(path for path in Path(__file__).with_name("cases").glob("*.*") if path.suffix != ".txt")


def diagnose(case):
    if case.suffix == ".emlp":
        return check(read_source(shutil.copy(case, case.name)))
    with pytest.raises(CompileError) as raised:
        runpy.run_path(str(case))
    return raised.value.diagnostics


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.stem)
def test_rendering_is_as_stored(case, request, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("EMLPC_PATH", raising=False)
    shutil.copy(ROOT / "examples" / "robots.emlp", tmp_path)
    diagnostics = diagnose(case)
    rendering = "\n\n".join(map(str, diagnostics)) + "\n"
    if request.config.getoption("--refresh", default=False):
        case.with_suffix(".txt").write_text(rendering, encoding="utf-8")
    assert case.stem[:5] in {diagnostic.code for diagnostic in diagnostics}
    assert rendering == case.with_suffix(".txt").read_text(encoding="utf-8")


@pytest.mark.parametrize("code", Code)
def test_every_code_has_a_case(code):
    assert any(case.name.startswith(code) for case in CASES)


def test_the_manual_lists_every_code():
    manual = (ROOT / "docs" / "diagnostics.md").read_text(encoding="utf-8")
    assert re.findall(r"^\| ([EW]\d{4}) ", manual, re.M) == list(Code)
