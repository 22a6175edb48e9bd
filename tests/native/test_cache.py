"""Plans and kernels in the cache: what is found there, and what must not be."""

import os
import re
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pytest

import emlpc
from benchmarks.workloads import programs
from emlpc.ir import blocks, checking
from emlpc.ir.signature import first_weights
from emlpc.native import compiled, keys, network, toolchain
from emlpc.native.keys import key_of
from tests.native.engines import needs_compiler

SOURCE = "model M over O(2) {{ input x: V  output y: V = x*tanh({}*norm(linear(x, V))) }}"
X = np.random.default_rng(0).normal(size=(20, 2))


@pytest.fixture(autouse=True)
def as_users_have_it(monkeypatch, tmp_path_factory):
    monkeypatch.setattr(checking, "ENABLED", False)
    monkeypatch.setattr(keys, "IMPORTED_AT", np.inf)
    monkeypatch.setattr(keys, "_version", lambda: b"this one")


@pytest.fixture
def work(monkeypatch):
    """The stages that run from now on. Nothing is held in memory, as in a later process."""
    done = []
    monkeypatch.setattr(compiled, "_MOST_HELD", 0)
    for module, name in (network, "lower"), (compiled, "scheduled"):
        plain = getattr(module, name)
        monkeypatch.setattr(module, name, lambda *x, plain=plain, name=name: done.append(name) or plain(*x))
    return done


def made(factor, seed=0):
    model = emlpc.compile_source(SOURCE.format(factor))
    return model, first_weights(model.network.graph.weights, seed)


def wanted(factor, params):
    [weight] = params.values()
    mixed = np.linalg.norm(X, axis=1, keepdims=True) * abs(weight.item())
    return X * np.tanh(factor * mixed)


@needs_compiler
def test_a_later_process_plans_nothing_and_another_model_is_not_mistaken_for_it(work):
    for factor, stages in (3, 2), (3, 0), (3.0001, 2):
        work.clear()
        model, params = made(factor)
        np.testing.assert_allclose(emlpc.predict(model, params, {"x": X})["y"], wanted(factor, params), 1e-12)
        assert len(work) == stages


@needs_compiler
def test_folded_weights_are_kept_for_those_weights_alone(work, monkeypatch):
    monkeypatch.setattr(network, "_SLOW", 0)
    for seed, stages in (0, ["lower", "scheduled"]), (0, []), (1, ["lower"]):
        work.clear()
        model, params = made(5, seed)
        np.testing.assert_allclose(model.bind(params)(X), wanted(5, params), 1e-12)
        assert work == stages


@needs_compiler
def test_a_run_finds_its_own_step_and_no_other(work):
    model, data = made(7)[0], {"x": X, "y": X}
    fit = partial(emlpc.fit, model, data, epochs=2, batch=10, validation=0, optimizer="adam", engine="native")
    [first], _ = fit()[1].values(), work.clear()
    [again] = fit()[1].values()
    assert work == [] and np.array_equal(first, again)
    [decayed] = fit(weight_decay=0.5)[1].values()
    assert work == ["lower", "scheduled"] and np.abs(decayed) < np.abs(first)


@needs_compiler
def test_any_entry_may_be_lost_or_cut_short(work, monkeypatch, tmp_path):
    monkeypatch.setenv("EMLPC_CACHE_DIR", str(tmp_path))
    model, params = made(11)
    model.bind(params)(X)
    for path in sorted((tmp_path / "native").iterdir(), key=lambda path: path.stat().st_mtime)[-3:]:
        path.write_bytes(path.read_bytes()[:-1])
        np.testing.assert_allclose(model.bind(params)(X), wanted(11, params), 1e-12)


@needs_compiler
def test_each_dtype_has_its_own_plan(work):
    model, params = made(13)
    for dtype, tolerance in (np.float32, 1e-5), (np.float64, 1e-12):
        own = {name: x.astype(np.float32).astype(dtype) for name, x in params.items()}
        np.testing.assert_allclose(emlpc.predict(model, own, {"x": X})["y"], wanted(13, own), tolerance)


@pytest.mark.slow
@pytest.mark.parametrize("name", programs())
def test_every_program_has_a_key(name):
    assert key_of(emlpc.compile(programs()[name]).network.graph)


@needs_compiler
def test_no_kernel_is_compiled_twice(monkeypatch, tmp_path):
    sources, run = [], toolchain._run

    def noted(compiler, jobs):
        sources.extend(Path(arguments[-1]).read_text() for arguments in jobs.values() if "-c" in arguments)
        run(compiler, jobs)

    monkeypatch.setattr(toolchain, "_run", noted)
    monkeypatch.setenv("EMLPC_CACHE_DIR", str(tmp_path))
    header = '__attribute__((visibility("default"))) int total(void) { return '
    for names in "ab", "bc", "ac":
        kernels = {name: f"__attribute__((weak)) int {name}(void) {{ return '{name}'; }}" for name in names}
        calls = "int a(void), b(void), c(void);" + header + " + ".join(f"{name}()" for name in names) + "; }"
        units = [toolchain.Unit("", toolchain.AT_ONCE, kernels), toolchain.Unit(calls, toolchain.AT_ONCE)]
        assert toolchain.library(units).total() == sum(map(ord, names))
    assert sorted(re.findall(r"int (\w)\(void\) {", "".join(sources))) == ["a", "b", "c"]


def test_values_that_differ_have_other_keys():
    x = blocks.Block(blocks.Read("x", 0), (), blocks.Shape(1), 0)
    watch = blocks.Block(blocks.Watch(), (x,), x.shape, 0)
    large = np.zeros(10_000)
    values = [
        *(1, 1.0, True, "1", b"1", None, (1,), ((1,),), ((), ()), (((),),), 0.0, -0.0, 1 + 1e-15),
        *({"a": 1, "b": 2}, {"b": 2, "a": 1}, {"a": 2, "b": 1}, [(1, 2), (3,)], [(1,), (2, 3)]),
        *(large, large.astype(int), large.reshape(100, 100), np.eye(1, 10_000, 4321)[0]),
        *(blocks.Join(), blocks.Grad(), (watch, watch), (watch, replace(watch))),
        *(partial(key_of, 1), partial(key_of, 2), key_of, keys.is_code_unchanged),
    ]
    assert len({key_of(x) for x in values} - {None}) == len(values)
    assert key_of(made(2)[0].network.graph) == key_of(made(2)[0].network.graph)


@pytest.mark.parametrize("value", [lambda: 1, made, {1}, object(), np.array([None]), [partial(print)]])
def test_what_cannot_be_seen_whole_has_no_key(value):
    assert key_of(value) is None


def test_nothing_is_stored_once_the_code_on_disk_is_newer_than_the_process(monkeypatch):
    monkeypatch.setattr(keys, "IMPORTED_AT", os.stat(keys.__file__).st_ctime)
    compiled.store(key := key_of("an upgrade"), 1, {})
    assert compiled.stored(key) is None
