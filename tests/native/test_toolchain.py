"""The cache of compiled code, and what happens without a compiler that works."""

import shlex

import numpy as np
import pytest

import emlpc
from emlpc.native import choice, toolchain
from emlpc.native.toolchain import QUICKLY, Unit
from tests.native.engines import needs_compiler
from tests.training.with_sets import with_weights

ANSWER = [Unit('__attribute__((visibility("default"))) int answer(void) { return 42; }', QUICKLY)]
SOURCE = "model M over O(2) { input x: V  output y: V = 2*x }"
DATA = {"x": np.ones((3, 2))}


@pytest.fixture
def runs(monkeypatch, tmp_path):
    """The compiler's runs, with an empty cache."""
    monkeypatch.setenv("EMLPC_CACHE_DIR", str(tmp_path / "cache"))
    made, run = [], toolchain._run
    monkeypatch.setattr(toolchain, "_run", lambda *args: made.append(args) or run(*args))
    return made


@needs_compiler
@pytest.mark.parametrize(
    "damage",
    [
        lambda entry: b"",
        lambda entry: entry[: len(entry) // 2],
        lambda entry: entry.replace(b"answer", b"anther"),
    ],
    ids=["emptied", "cut short", "changed"],
)
def test_a_damaged_entry_is_built_again(damage, runs, tmp_path):
    assert toolchain.library(ANSWER).answer() == toolchain.library(ANSWER).answer() == 42
    assert len(runs) == 2  # compiled and linked once
    for path in (tmp_path / "cache" / "native").iterdir():
        path.write_bytes(damage(path.read_bytes()))
    assert toolchain.library(ANSWER).answer() == toolchain.library(ANSWER).answer() == 42
    assert len(runs) == 4


@needs_compiler
def test_a_cache_that_cannot_be_written_is_done_without(runs, tmp_path):
    (tmp_path / "cache").write_text("a file, where the folder should be")
    assert toolchain.library(ANSWER).answer() == 42


def test_without_a_compiler_auto_is_jax_and_says_so_once(monkeypatch, caplog):
    monkeypatch.setenv("CC", "no-such-compiler")
    choice._can_build.cache_clear()
    model, params = with_weights(SOURCE)
    for _ in range(2):
        np.testing.assert_array_equal(emlpc.predict(model, params, DATA)["y"], 2 * DATA["x"])
    [message] = caplog.messages
    assert "no C compiler was found; so JAX is used" in message
    for call in (
        model.native,
        lambda: model.bind(params),
        lambda: emlpc.predict(model, params, DATA, engine="native"),
    ):
        with pytest.raises(emlpc.CompileError, match="E0405"):
            call()


@needs_compiler
def test_a_compiler_that_fails_is_quoted_and_auto_does_without(monkeypatch, tmp_path, caplog):
    script = tmp_path / "cc"
    real = shlex.quote(toolchain.required_compiler().command[0])
    answers_questions = f'case "$*" in *-dM*) exec {real} "$@";; esac'
    script.write_text(f'#!/bin/sh\n{answers_questions}\necho "error: the disk is full" >&2\nexit 1\n')
    script.chmod(0o755)
    monkeypatch.setenv("CC", shlex.quote(str(script)))
    with pytest.raises(emlpc.CompileError, match=r"(?s)E0405.*error: the disk is full.*the engine `jax`"):
        emlpc.predict(*with_weights(SOURCE), DATA, engine="native")
    assert choice.chosen_engine("auto", True) == choice.chosen_engine("auto", True) == "jax"
    [message] = caplog.messages
    assert "the disk is full; so JAX is used" in message
