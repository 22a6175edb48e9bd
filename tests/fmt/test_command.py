import io
import json
import os
import stat

import pytest

from emlpc.cli.main import main

UNTIDY, TIDY = "let  ψ=1 # é", "let ψ = 1  # é\n"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(path, text):
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(text.encode())
    return path


def test_check_lists_and_changes_nothing(tmp_path, capsys):
    untidy = write(tmp_path / "a.emlp", UNTIDY)
    write(tmp_path / "b.emlp", TIDY)
    assert main(["fmt", "--check", "--json", "."]) == 1
    assert json.loads(capsys.readouterr().out) == ["a.emlp"]
    assert untidy.read_bytes() == UNTIDY.encode()
    assert main(["fmt", "--check", "b.emlp"]) == 0


def test_a_broken_file_is_kept_and_the_others_are_formatted(tmp_path, capsys):
    texts = {"a.emlp": "let = 1", "sub/b.emlp": UNTIDY, ".venv/c.emlp": UNTIDY, "d.txt": UNTIDY}
    paths = [write(tmp_path / name, text) for name, text in texts.items()]
    assert main(["fmt", ".", "absent.emlp"]) == 1
    assert [path.read_text(encoding="utf-8") for path in paths] == ["let = 1", TIDY, UNTIDY, UNTIDY]
    messages = capsys.readouterr().err
    assert "a.emlp:1:5" in messages and "cannot read `absent.emlp`" in messages


def test_a_file_keeps_its_mode_and_its_links(tmp_path):
    target = write(tmp_path / "real.emlp", UNTIDY)
    target.chmod(0o640)
    (tmp_path / "link.emlp").symlink_to(target)
    assert main(["fmt", "link.emlp"]) == 0
    assert (target.read_bytes(), stat.S_IMODE(target.stat().st_mode)) == (TIDY.encode(), 0o640)
    assert (tmp_path / "link.emlp").is_symlink()


def test_a_failed_write_leaves_the_file_whole(tmp_path, monkeypatch, capsys):
    def full(_):
        raise OSError(28, "No space left on device")

    path = write(tmp_path / "a.emlp", UNTIDY)
    monkeypatch.setattr(os, "fsync", full)
    assert main(["fmt", "a.emlp"]) == 1
    assert "No space left" in capsys.readouterr().err
    assert (path.read_bytes(), os.listdir()) == (UNTIDY.encode(), ["a.emlp"])


def test_windows_line_ends_alone_are_no_change(tmp_path):
    text = "\ufeff" + TIDY.replace("\n", "\r\n")
    path = write(tmp_path / "a.emlp", text)
    assert main(["fmt", "--check", "a.emlp"]) == main(["fmt", "a.emlp"]) == 0
    assert path.read_bytes() == text.encode()


def test_standard_input(monkeypatch, capsys):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(UNTIDY.encode())))
    assert main(["fmt", "-"]) == 0
    assert capsys.readouterr().out == TIDY
