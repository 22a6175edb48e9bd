"""Several devices and several hosts give the result of one, to rounding in float64."""

import json
import os
import socket
import subprocess
import sys
import time
from contextlib import ExitStack

import numpy as np
import pytest

import emlpc
from tests.training.runs import run_in
from tests.training.samples import PULLS, SPRING, compiled, molecules, save_molecules, springs

FLAGS = [
    "--epochs",
    "5",
    "--batch",
    "10",
    "--dtype",
    "float64",
    "--augment",
    "--optimizer=soap",
    "--json",
]  # 10 rows need padding
OPTIONS = {"epochs": 5, "batch": 10, "dtype": "float64", "augment": True, "optimizer": "soap"}


def train(folder, devices, *calls, meanwhile=lambda *processes: None, program=("-m", "emlpc"), sets=False):
    """One process for each list of flags. Each gives its exit status, stdout and stderr."""
    (folder / "m.emlp").write_text(PULLS if sets else SPRING)
    if sets:
        save_molecules(folder / "d.npz", molecules(60))
    else:
        np.savez(folder / "d.npz", **springs(60))
    command = [sys.executable, *program, "train", "m.emlp", "d.npz", "--test", "d.npz", *FLAGS]
    options = {
        "cwd": folder,
        "env": {**os.environ, "JAX_NUM_CPU_DEVICES": str(devices), "JAX_PLATFORMS": "cpu"},
    }
    with ExitStack() as stack:
        processes = []
        for call in calls:
            process = subprocess.Popen(
                [*command, *call], stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, **options
            )
            processes.append(stack.enter_context(process))
            stack.callback(process.kill)
        meanwhile(*processes)
        outputs = [process.communicate(timeout=280) for process in processes]
    return [(process.returncode, *output) for process, output in zip(processes, outputs, strict=True)]


def hosts(*flags):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        shared = ["--coordinator", f"127.0.0.1:{probe.getsockname()[1]}", "--hosts", "2"]
    return [[*shared, "--host", str(k), *own] for k, own in enumerate(flags)]


@pytest.fixture(scope="module")
def alone():
    return emlpc.fit(compiled(SPRING), springs(60), **OPTIONS)[1]


def assert_same_weights(path, wanted):
    for name, value in emlpc.load(path)[1].items():
        np.testing.assert_allclose(value, wanted[name], rtol=0, atol=1e-10)


@pytest.mark.slow
def test_three_devices(alone, tmp_path):
    [(status, _, errors)] = train(tmp_path, 3, ["-o", "m"])
    assert status == 0, errors
    assert_same_weights(tmp_path / "m", alone)


@pytest.mark.parametrize(("count", "devices"), [(1, 3), pytest.param(2, 2, marks=pytest.mark.slow)])
def test_sets_on_hosts_of_several_devices(count, devices, tmp_path):
    calls = hosts(["-o", "m"], ["-o", "m"]) if count == 2 else [["-o", "m"]]
    for status, _, errors in train(tmp_path, devices, *calls, sets=True):
        assert status == 0, errors
    # Lone atoms leave the elements' weights free, since the offsets take up any change. So compare results.
    trained = emlpc.load(tmp_path / "m"), emlpc.fit(compiled(PULLS), molecules(60), **OPTIONS)
    for found, wanted in zip(*(emlpc.predict(*one, molecules(20, seed=1)) for one in trained), strict=True):
        for name in "energy", "forces":
            np.testing.assert_allclose(found[name], wanted[name], rtol=0, atol=1e-10)


# The command, with a `--test` that lasts until the file `go` exists.
SLOW_TEST = """
import os, sys, time
from emlpc.cli.main import main
from emlpc.inference import scoring
def slowly(*args, run=scoring.results, **options):
    while not os.path.exists("go"):
        time.sleep(0.05)
    return run(*args, **options)
scoring.results = slowly
sys.exit(main())
"""


def test_two_hosts_of_two_devices_and_a_test_that_outlasts_the_second(alone, tmp_path):
    def let_the_test_end(_, second):
        second.wait(timeout=200)
        (tmp_path / "go").touch()

    calls = hosts(["-o", "first"], ["-o", "second"])
    first, second = train(tmp_path, 2, *calls, meanwhile=let_the_test_end, program=("-c", SLOW_TEST))
    assert (first[0], second[0], second[1]) == (0, 0, ""), first[2] + second[2]
    assert json.loads(first[1])["test"].keys() == {"energy", "force"}
    assert_same_weights(tmp_path / "first", alone)
    assert not (tmp_path / "second").exists()


@pytest.mark.slow
def test_hosts_that_disagree_both_stop(tmp_path):
    for status, _, errors in train(tmp_path, 1, *hosts(["-o", "m"], ["-o", "m", "--seed", "1"])):
        assert (status, "the hosts differ" in errors) == (1, True), errors


def test_sigterm_to_one_host_stops_both_with_a_checkpoint(tmp_path):
    def terminate_once_under_way(first, second):
        while first.poll() is None and "step 0" not in first.stderr.readline():
            time.sleep(0.01)
        second.terminate()

    flags = ["-o", "m", "--epochs", "10000000"]
    first, second = train(tmp_path, 1, *hosts(flags, flags), meanwhile=terminate_once_under_way)
    assert (first[0], second[0]) == (143, 143), first[2] + second[2]
    assert "`--resume` goes on" in first[2]
    assert run_in(tmp_path / "m").settings.epochs == 10_000_000
