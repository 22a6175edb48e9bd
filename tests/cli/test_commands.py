"""`check`, `build` and `verify`, as a user calls them."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from emlpc.cli.main import COMMANDS, main

EXAMPLES = Path(__file__).parents[2] / "examples"
GOOD = (
    "model TinyNet(width = 2) over O(2) {\n  input x: V\n  output y: V = x |> emlp(width*V) |> linear(V)\n}\n"
)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("m.emlp").write_text(GOOD)


def contents(folder):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir() if path.is_file()}


def emlpc(*args, **environment):
    """In a process in which JAX cannot be imported."""
    code = "import sys; sys.modules['jax'] = None; from emlpc.cli.main import main; sys.exit(main())"
    subprocess.run([sys.executable, "-c", code, *map(str, args)], env=os.environ | environment, check=True)


def test_build_writes_a_package_named_after_the_model(capsys):
    assert main(["build", "m.emlp"]) == 0
    assert capsys.readouterr() == (f"{Path('build', 'tiny_net')}\n", "")
    assert "__init__.py" in contents("build/tiny_net")


@pytest.mark.parametrize("name", ["inertia", "ethanol"])
def test_builds_are_byte_identical_and_need_no_jax(name):
    for seed in "12":
        emlpc(
            "build",
            EXAMPLES / f"{name}.emlp",
            "-o",
            seed,
            PYTHONHASHSEED=seed,
            EMLPC_CACHE_DIR=f"cache{seed}",
        )
    assert contents("1") == contents("2")


def test_check_and_explain_need_no_jax():
    emlpc("check", *EXAMPLES.glob("[ip]*.emlp"))
    emlpc("explain", "m.emlp", "--graph", "g.svg")
    assert Path("g.svg").exists()


def test_a_file_as_people_save_it_builds_the_same_in_a_c_locale():
    main(["build", "m.emlp", "-o", "clean"])
    Path("m.emlp").write_bytes(
        ("\ufeff# Größe ⊗\n" + GOOD).replace("  ", "\t").replace("\n", "\r\n").encode()
    )
    emlpc("build", "m.emlp", "-o", "saved", LC_ALL="C", PYTHONUTF8="0", PYTHONCOERCECLOCALE="0")
    assert contents("saved") == contents("clean")


@pytest.mark.parametrize(
    ("source", "code"),
    [
        (GOOD.replace("|> linear(V)", "|>"), "E0002"),
        (GOOD.replace("emlp(", "emlpp("), "E0101"),
        (GOOD.replace("linear(V)", "linear(2*V)"), "E0301"),
        ("group G on 2 { discrete [[1, 1], [1, 1]] }\n" + GOOD.replace("O(2)", "G"), "E0201"),
        ("group G on 2 { discrete eye(3) }\n" + GOOD.replace("O(2)", "G"), "E0201"),
        ("from absent import G\n" + GOOD.replace("O(2)", "G"), "E0003"),
    ],
)
def test_bad_input_is_located_and_leaves_the_earlier_build(source, code, capsys):
    main(["build", "m.emlp", "-o", "out"])
    before = contents("out")
    Path("m.emlp").write_text(source)
    assert main(["build", "m.emlp", "-o", "out"]) == 1
    message = capsys.readouterr().err
    assert f"error[{code}]" in message and "--> m.emlp:" in message
    assert contents("out") == before
    assert sorted(os.listdir()) == ["m.emlp", "out"]


@pytest.mark.parametrize("command", ["check", "build", "explain", "verify"])
def test_a_missing_file_is_named(command, capsys):
    assert main([command, "absent.emlp"]) == 1
    assert "absent.emlp" in capsys.readouterr().err


def test_a_folder_that_emlpc_did_not_write_is_never_replaced(capsys):
    Path("mine").mkdir()
    Path("mine/__init__.py").write_text("precious")
    for target in "mine", "m.emlp":
        assert main(["build", "m.emlp", "-o", target]) == 1
        assert "emlpc did not write it" in capsys.readouterr().err
    assert contents("mine") == {"__init__.py": b"precious"}


def test_the_working_directory_is_never_replaced(capsys, monkeypatch):
    Path("empty").mkdir()
    monkeypatch.chdir("empty")
    assert main(["build", "../m.emlp", "-o", "."]) == 1
    assert "holds the working directory" in capsys.readouterr().err
    assert os.listdir() == []


def test_a_rebuild_keeps_what_the_user_added():
    main(["build", "m.emlp", "-o", "out"])
    Path("out/notes.txt").write_text("mine")
    before = contents("out")
    assert main(["build", "m.emlp", "-o", "out", "-D", "width=3"]) == 0
    assert contents("out")["notes.txt"] == b"mine"
    assert contents("out")["__init__.py"] != before["__init__.py"]


def test_imports_are_found_through_the_flag():
    shutil.copy(EXAMPLES / "policy.emlp", ".")
    assert main(["check", "policy.emlp"]) == 1
    assert main(["check", "policy.emlp", "-I", str(EXAMPLES)]) == 0


def test_check_prints_json_and_a_warning_is_no_failure(capsys):
    Path("m.emlp").write_text("model M over O(3) {\n input x: V\n output y: Scalar = linear(x, Scalar)\n}")
    assert main(["check", "m.emlp", "--json"]) == 0
    [found] = json.loads(capsys.readouterr().out)
    assert set(found) >= {"severity", "code", "message", "file", "line", "column", "hint"}
    assert (found["severity"], found["code"], found["file"], found["line"]) == (
        "warning",
        "W0001",
        "m.emlp",
        3,
    )


def test_verify_tells_an_equivariant_model_from_a_relaxed_one(capsys):
    def error():
        assert main(["verify", "m.emlp", "--json"]) == 0
        return json.loads(capsys.readouterr().out)["error"]

    assert error() < 1e-10
    Path("m.emlp").write_text(GOOD.replace("linear(V)", "linear(V, relax=0.1)"))
    assert error() > 1e-3


@pytest.mark.parametrize(
    "call",
    [
        [],
        ["compile"],
        ["build"],
        ["build", "m.emlp", "--target", "fortran"],
        ["check", "m.emlp", "-D", "width"],
    ],
)
def test_a_wrong_call_has_the_status_2(call):
    with pytest.raises(SystemExit, match="2"):
        main(call)


@pytest.mark.parametrize("command", COMMANDS)
def test_the_manual_names_every_flag(command, capsys):
    with pytest.raises(SystemExit, match="0"):
        main([command, "--help"])
    flags = {
        word.strip("[],") for word in capsys.readouterr().out.split() if word.lstrip("[").startswith("--")
    }
    manual = "".join(page.read_text("utf-8") for page in (EXAMPLES.parent / "docs").glob("*.md"))
    assert {flag for flag in flags if flag not in manual} == set()
