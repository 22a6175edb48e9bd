"""Imports and `load`, and elaborating again without the files."""

import json
import os
import shutil
from io import BytesIO

import numpy as np
import pytest

from emlpc.diagnostics import Code
from emlpc.diagnostics.limits import Limit, limits
from emlpc.elaborate import elaborate, elaborate_origin
from emlpc.syntax import read_source
from tests.elaborate.programs import errors, evaluate_group, model, source, value

TURN = np.array([[0, -1], [1, 0]])


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("EMLPC_PATH", raising=False)
    return tmp_path


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)


def npy(array, **options):
    np.save(stream := BytesIO(), array, **options)
    return stream.getvalue()


def test_imports_are_sought_beside_the_file_then_in_each_folder(folder, monkeypatch):
    places = [folder, folder / "first", folder / "second", folder / "environment"]
    for size, place in enumerate(places, 1):
        write(place / "library.emlp", f"group G = S({size})")
    monkeypatch.setenv("EMLPC_PATH", os.pathsep.join(["", "absent", "environment"]))
    for size, place in enumerate(places, 1):
        assert evaluate_group("G", source("from library import G"), include=places[1:3]).size == size
        (place / "library.emlp").unlink()


def test_an_imported_name_keeps_its_own_files_meaning(folder):
    write(folder / "base.emlp", "let n = 2\nlet f(x) = n*x\nlet f(x, y) = y")
    write(folder / "side.emlp", "from base import f")
    assert value("[f(n), f(0, 1)]", "from base import f\nfrom side import f\nlet n = 5") == [10, 1]
    assert errors("from base import n\nlet n = 5") == [(Code.DUPLICATE_NAME, "n")]


def test_import_cycles_and_chains(folder):
    write(folder / "a.emlp", "from b import y\nlet x = y")
    write(folder / "b.emlp", "from a import x\nlet y = x")
    assert errors("from a import x\nlet z = x") == [(Code.CYCLE, "a")]
    assert errors("from test import x") == [(Code.CYCLE, "test")]
    for k in range(102):
        write(folder / f"m{k}.emlp", f"from m{k + 1} import x")
    assert errors("from m0 import x") == [(Code.LIMIT, "m100")]


def test_a_failed_import_draws_no_further_errors():
    text = model("input x: Velocity output y: V = emlp(x, V)", "Robot", "from absent import Robot")
    assert errors(text) == [(Code.IMPORT, "absent")]


def test_an_origin_needs_no_files(folder):
    write(
        folder / "lib" / "turns.emlp", 'from sizes import two\ngroup G on two { discrete load("data/g.npy") }'
    )
    write(folder / "lib" / "sizes.emlp", "let two = 2")
    write(folder / "lib" / "data" / "g.npy", npy(TURN))
    write(folder / "main" / "sizes.emlp", "let two = 7")
    body = "model M(n = two) over S(n) * G { input x: V output y: V = x }"
    write(folder / "main" / "m.emlp", "from turns import G\nfrom sizes import two\n" + body)
    first = elaborate(read_source("main/m.emlp"), include=[folder / "absent", folder / "lib"])
    shutil.rmtree("lib")
    write(folder / "main" / "sizes.emlp", "let two = 8")
    assert elaborate_origin(first.origin).group == first.group
    assert elaborate_origin(first.origin, {"n": 20}).group.size == 40


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("g.npy", npy(TURN.astype(np.int8))),
        ("g.NPY", npy(np.asfortranarray(TURN).astype(">f4"))),
        ("g.npy", npy(TURN[None].astype(complex))),
        ("g.json", json.dumps(TURN.tolist())),
        ("g.json", "\ufeff" + json.dumps([(TURN / 1).tolist()], indent=1).replace("\n", "\r\n")),
    ],
    ids=range(5),
)
def test_load(name, content, folder):
    write(folder / name, content)
    assert evaluate_group("G", source(f'group G on 2 {{ discrete load("{name}") }}')) == evaluate_group(
        "C(4)"
    )


def test_a_loaded_list_of_integers_is_a_permutation(folder):
    write(folder / "p.npy", npy(np.array([1, 0], np.uint8)))
    np.testing.assert_array_equal(value('perm(load("p.npy"))'), abs(TURN))


class Trap:
    def __reduce__(self):
        return os.mkdir, ("unpickled",)


@pytest.mark.parametrize(
    ("name", "content", "code"),
    [
        ("g.npy", b"", Code.UNREADABLE_FILE),
        ("g.npy", b"PK\x03\x04 an archive", Code.UNREADABLE_FILE),
        ("g.npy", npy(TURN)[:-1], Code.UNREADABLE_FILE),
        ("g.npy", npy(TURN)[:40], Code.UNREADABLE_FILE),
        ("g.npy", npy(np.array([Trap()]), allow_pickle=True), Code.UNREADABLE_FILE),
        ("g.npy", npy(np.array([["a"]])), Code.UNREADABLE_FILE),
        ("g.npy", npy(TURN).replace(b"(2, 2), }" + b" " * 10, b"(999999, 999999), }"), Code.LIMIT),
        ("g.npy", npy(np.array([[1, np.nan]])), Code.BAD_VALUE),
        ("g.npy", npy(np.zeros((0, 2))), Code.BAD_VALUE),
        ("g.npy", npy(np.zeros((1, 1, 1, 1))), Code.BAD_VALUE),
        ("g.json", "[[1, 0], [0", Code.UNREADABLE_FILE),
        ("g.json", "[[1, 0], [0]]", Code.UNREADABLE_FILE),
        ("g.json", '{"generators": [[1]]}', Code.UNREADABLE_FILE),
        ("g.json", '[["1"], [null], [true]]', Code.UNREADABLE_FILE),
        ("g.json", b"\xff\xff", Code.UNREADABLE_FILE),
        ("g.json", "[" * 10**5, Code.UNREADABLE_FILE),
        ("g.json", "[[NaN]]", Code.BAD_VALUE),
        ("g.json", f"[[{10**400}]]", Code.BAD_VALUE),
        ("g.npy/inside", "", Code.UNREADABLE_FILE),
    ],
    ids=range(19),
)
def test_a_bad_file_is_one_located_error(name, content, code, folder):
    write(folder / name, content)
    call = f'load("{name.partition("/")[0]}")'
    assert errors(f"let a = {call}") == [(code, call)]
    assert not (folder / "unpickled").exists()


def test_a_file_past_its_limit_is_not_read(folder):
    write(folder / "g.npy", npy(np.eye(20)))
    write(folder / "long.emlp", "let a = 1" + " " * 100)
    with limits({Limit.LOAD_BYTES: 1000, Limit.SOURCE_BYTES: 100}):
        found = errors('from long import a\nlet b = load("g.npy")')
    assert found == [(Code.LIMIT, "long"), (Code.LIMIT, 'load("g.npy")')]
