"""Imports point down, and the frameworks stay where they belong."""

import ast
import tomllib
from graphlib import TopologicalSorter
from pathlib import Path

PACKAGE = Path(__file__).parents[1] / "emlpc"

# From the bottom up. A part may import those before it.
ORDER = [
    *(
        "diagnostics",
        "system",
        "algebra",
        "ir",
        "samples",
        "solve",
        "syntax",
        "expansion",
        "layers",
        "oracle",
    ),
    *("elaborate", "passes", "lower", "loops", "backends", "native"),
    *("pipeline", "checkpoint", "bases", "model", "explain", "tracing", "symmetries"),
    *("smooth_fields", "verify"),
    *("importers", "data", "inference", "training", "lsp", "cli"),
    *("__init__", "__main__"),
]

# Emitted code is copied into packages, and never imported from here.
FRAMEWORKS = {
    "jax": ("backends/jax/", "native/in_jax", "native/xla_call", "inference", "training", "verify"),
    "torch": ("backends/torch/",),
}


def imports():
    for file in sorted(PACKAGE.rglob("*.py")):
        name = file.relative_to(PACKAGE).with_suffix("").as_posix()
        for node in ast.walk(ast.parse(file.read_text("utf-8"))):
            if isinstance(node, ast.Import):
                yield from ((name, alias.name) for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                yield from ((name, f"{node.module}.{alias.name}") for alias in node.names)


def test_imports_point_down():
    inside = [(file, module) for file, module in imports() if module.startswith("emlpc.")]
    upward = [(f, m) for f, m in inside if ORDER.index(m.split(".")[1]) > ORDER.index(f.split("/")[0])]
    assert inside and upward == []


def test_imports_form_no_cycle():
    """Those inside functions count too."""
    graph = {file.replace("/", ".").removesuffix(".__init__"): set() for file, _ in imports()}
    for file, module in imports():
        name = module.removeprefix("emlpc.")
        if module.startswith("emlpc."):
            graph[file.replace("/", ".").removesuffix(".__init__")].add(
                name if name in graph else name.rpartition(".")[0]
            )
    assert "elaborate.evaluation.evaluator" in graph["elaborate.evaluation.calls"]
    TopologicalSorter(graph).prepare()  # raises, and lists the cycle, if there is one


def test_only_emitted_code_and_training_import_a_framework():
    uses = [(file, module.split(".")[0]) for file, module in imports() if module.split(".")[0] in FRAMEWORKS]
    assert uses and [(file, top) for file, top in uses if not file.startswith(FRAMEWORKS[top])] == []


def test_a_wheel_holds_every_package():
    listed = tomllib.loads((PACKAGE.parent / "pyproject.toml").read_text("utf-8"))["tool"]["setuptools"]
    folders = {".".join(file.relative_to(PACKAGE.parent).parent.parts) for file in PACKAGE.rglob("*.py")}
    assert folders <= set(listed["packages"])
