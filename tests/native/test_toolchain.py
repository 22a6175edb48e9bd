"""The cache of compiled code, and what happens without a compiler that works."""

import ctypes
import os
import resource
import shlex
import signal

import numpy as np
import pytest

import emlpc
from emlpc.native import choice, toolchain
from emlpc.native.toolchain import QUICKLY, Unit
from emlpc.system import cores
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


def wrap_compiler(monkeypatch, folder, first):
    """`CC` becomes a script that runs these commands before each compilation."""
    script, real = folder / "cc", shlex.quote(toolchain.required_compiler().command[0])
    script.write_text(f'#!/bin/sh\ncase "$*" in *-dM*) ;; *) {first};; esac\nexec {real} "$@"\n')
    script.chmod(0o755)
    monkeypatch.setenv("CC", shlex.quote(str(script)))


def why_jax(caplog):
    choice._can_build.cache_clear()
    engine = choice.chosen_engine("auto", True)
    choice._can_build.cache_clear()
    assert engine == "jax"
    [message] = caplog.messages
    return message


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
    assert "no C compiler was found (`CC` is `no-such-compiler`); so JAX is used" in message
    for call in (
        model.native,
        lambda: model.bind(params),
        lambda: emlpc.predict(model, params, DATA, engine="native"),
    ):
        with pytest.raises(emlpc.CompileError, match="E0405"):
            call()


@needs_compiler
def test_a_compiler_that_fails_is_quoted_and_auto_does_without(monkeypatch, tmp_path, caplog):
    wrap_compiler(monkeypatch, tmp_path, 'echo "error: the disk is full" >&2; exit 1')
    with pytest.raises(emlpc.CompileError, match=r"(?s)E0405.*error: the disk is full.*the engine `jax`"):
        emlpc.predict(*with_weights(SOURCE), DATA, engine="native")
    assert choice.chosen_engine("auto", True) == choice.chosen_engine("auto", True) == "jax"
    [message] = caplog.messages
    assert "the disk is full; so JAX is used" in message


@needs_compiler
def test_auto_goes_on_with_jax_if_the_compiler_fails_on_one_model(monkeypatch, tmp_path, caplog):
    has_model = 'for x; do case "$x" in *.c) ! grep -q model_run "$x" || exit 4;; esac; done'
    wrap_compiler(monkeypatch, tmp_path, has_model)
    model, params = with_weights(SOURCE.replace("2*x", "linear(x, V)"))
    assert choice.chosen_engine("auto", True) == "native"
    wanted = emlpc.predict(model, params, DATA, engine="jax")["y"]
    np.testing.assert_array_equal(emlpc.predict(model, params, DATA)["y"], wanted)
    _, trained = emlpc.fit(model, DATA | {"y": DATA["x"]}, epochs=1, validation=0, optimizer="adam")
    assert trained.keys() == params.keys()
    assert ["status was 4; so JAX is used" in message for message in caplog.messages] == [True, True]
    with pytest.raises(emlpc.CompileError, match="E0405"):
        emlpc.predict(model, params, DATA, engine="native")


def test_a_stray_quote_in_cc_is_named(monkeypatch, caplog):
    monkeypatch.setenv("CC", 'gcc -O2"')
    assert "no closing quotation; so JAX is used" in why_jax(caplog)


@needs_compiler
def test_auto_does_without_a_compiler_that_lacks_what_the_kernels_need(monkeypatch, caplog):
    monkeypatch.setenv("CC", f"{toolchain.required_compiler().command[0]} -Dvector_size=unknown")
    assert "failed" in why_jax(caplog)


@needs_compiler
def test_auto_does_without_a_temporary_folder_that_is_nearly_full(caplog):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (2**22, limits[1]))
    try:
        message = why_jax(caplog)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert "cannot be built and loaded in" in message and "too large" in message


@needs_compiler
def test_auto_does_without_a_temporary_folder_that_runs_no_programs(monkeypatch, caplog):
    def refuse(path):
        raise OSError(f"{path}: failed to map segment from shared object")

    monkeypatch.setattr(ctypes, "CDLL", refuse)
    assert "failed to map segment" in why_jax(caplog)


@needs_compiler
def test_a_temporary_folder_that_cannot_be_removed_is_no_error(monkeypatch, runs, tmp_path):
    def busy(path, **_):
        raise OSError(39, "Directory not empty")

    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    monkeypatch.setattr(os, "rmdir", busy)
    assert toolchain.library(ANSWER).answer() == 42


@needs_compiler
def test_a_compiler_that_is_terminated_with_its_job_runs_again(monkeypatch, runs, tmp_path):
    once = shlex.quote(str(tmp_path / "once"))
    wrap_compiler(monkeypatch, tmp_path, f"[ -e {once} ] || {{ touch {once}; kill -{signal.SIGTERM:d} $$; }}")
    assert toolchain.library(ANSWER).answer() == 42 and len(runs) == 3


@needs_compiler
@pytest.mark.parametrize("flag", ["-Ofast", "-funsafe-math-optimizations"])
def test_options_in_cc_change_no_result(flag, monkeypatch):
    monkeypatch.setenv("CC", f"{toolchain.required_compiler().command[0]} {flag}")
    model, params = with_weights("model M over Trivial(1) { input x: Scalar  output y: Scalar = sigmoid(x) }")
    y = model.bind(params)(np.array([[0.3], [np.nan]]))[:, 0]
    np.testing.assert_allclose(y, [1 / (1 + np.exp(-0.3)), np.nan], rtol=1e-6)
    assert np.float64(1e-310) * 2 > 0  # loading the library has not made the process flush tiny numbers


@pytest.mark.parametrize(
    ("groups", "files", "quota"),
    [
        ("0::/a/b", {"a/b/cpu.max": "max 100000", "a/cpu.max": "150000 100000"}, 1.5),
        ("0::/on/the/host", {"cpu.max": "200000 100000\n"}, 2),
        ("0::/", {"cpu.max": "max 100000"}, np.inf),
        (
            "4:cpu,cpuacct:/x",
            {"cpu,cpuacct/cpu.cfs_quota_us": "50", "cpu,cpuacct/cpu.cfs_period_us": "100"},
            0.5,
        ),
        ("4:cpu:/\n3:memory:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100"}, np.inf),
    ],
)
def test_a_cgroups_quota_is_found(groups, files, quota, tmp_path):
    for name, text in {
        "proc/self/cgroup": groups,
        **{f"sys/fs/cgroup/{k}": v for k, v in files.items()},
    }.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert cores.cpu_quota(tmp_path) == quota


@pytest.mark.parametrize(
    ("quota", "openmp", "own", "threads"),
    [(np.inf, "", "", 64), (1.5, "", "", 2), (np.inf, "3,1", "", 3), (2, "8", "0", 2), (2, "1", "5", 5)],
)
def test_threads_obey_the_quota_and_the_environment(quota, openmp, own, threads, monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    monkeypatch.setattr(cores, "cpu_quota", lambda: quota)
    monkeypatch.setenv("OMP_NUM_THREADS", openmp)
    monkeypatch.setenv("EMLPC_THREADS", own)
    assert cores.most_threads() == threads
