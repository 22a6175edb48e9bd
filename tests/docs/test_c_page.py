"""The C programs in docs/c.md compile and run."""

import re

import emlpc
from emlpc import pipeline
from tests.docs.test_pages import ROOT, blocks
from tests.targets.c_programs import STRICT, any_compiler, run, write


def test_its_programs_run(tmp_path):
    page = blocks(ROOT / "docs" / "c.md")
    [springs] = (emlpc.compile_source(code) for kind, code in page if kind == "emlp")
    models = {"policy": emlpc.compile(ROOT / "examples" / "policy.emlp"), "springs": springs}
    printed = ""
    for name, code in zip(models, (code for kind, code in page if kind == "c"), strict=True):
        write(tmp_path / name, pipeline.package(models[name].network.graph, "c", name=name).files)
        (tmp_path / "main.c").write_text(code)
        run(any_compiler(), *STRICT, "-DEMLPC_SMALL", "main.c", f"{name}/{name}.c", "-lm", cwd=tmp_path)
        printed += run(tmp_path / "a.out").decode()
    assert re.fullmatch(r"value -?\d\S*\nenergy 0.125, force 0.5\n", printed)
