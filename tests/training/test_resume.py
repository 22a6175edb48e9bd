import signal
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

import emlpc
from emlpc.checkpoint.file import read_checkpoint, write_checkpoint
from tests.training.runs import run_in
from tests.training.samples import LINE, NOISY, SPRING, compiled, lines, springs

OPTIONS = {"epochs": 30, "batch": 7, "augment": True, "seed": 3}


def interrupt_at(step):
    def callback(report):
        if report.step >= step:
            raise KeyboardInterrupt

    return callback


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    path = tmp_path_factory.mktemp("unbroken") / "m"
    emlpc.fit(compiled(NOISY), springs(40), checkpoint=path, **OPTIONS)
    return path


def test_a_run_that_is_interrupted_then_killed_while_saving_ends_in_the_same_file(unbroken, tmp_path):
    path = tmp_path / "m"
    with pytest.raises(KeyboardInterrupt):
        emlpc.fit(
            compiled(NOISY), springs(40), checkpoint=path, resume=True, callback=interrupt_at(40), **OPTIONS
        )
    assert 40 <= (interrupted := run_in(path).history[-1].step) < 60
    np.savez(tmp_path / "d.npz", **springs(40))
    script = f"""
import os, pathlib, signal, emlpc
write = pathlib.Path.write_bytes
def die_in_the_second_save(path, content, saves=[]):
    if path.name == "m" and (saves.append(1) or len(saves) == 2):
        write(path, content[:1000])
        os.kill(os.getpid(), signal.SIGKILL)
    return write(path, content)
pathlib.Path.write_bytes = die_in_the_second_save
emlpc.fit(emlpc.compile_source({NOISY!r}), "d.npz", checkpoint="m", resume=True)
"""
    assert subprocess.run([sys.executable, "-c", script], cwd=tmp_path).returncode == -signal.SIGKILL
    last = run_in(path).history[-1]
    assert interrupted < last.step < last.steps
    emlpc.fit(compiled(NOISY), springs(40), checkpoint=path, resume=True)
    assert path.read_bytes() == unbroken.read_bytes()


def test_a_finished_run_stays_as_it_is_unless_it_gets_more_epochs(unbroken, tmp_path):
    (path := tmp_path / "m").write_bytes(unbroken.read_bytes())
    _, params = emlpc.fit(compiled(NOISY), springs(40), checkpoint=path, resume=True, **OPTIONS)
    np.testing.assert_equal(params, emlpc.load(unbroken)[1])
    emlpc.fit(compiled(NOISY), springs(40), checkpoint=path, resume=True, epochs=35)
    before, after = (run_in(p).history for p in (unbroken, path))
    assert after[: len(before)] == before
    assert after[-1].step == 35 * 36 // 7


@pytest.mark.parametrize(
    ("source", "seed", "options", "message"),
    [
        (NOISY, 0, {"batch": 8}, "has batch = 7, not 8"),
        (NOISY, 1, {}, "a run on other data"),
        (NOISY.replace("0.2", "0.3"), 0, {}, "another source file"),
    ],
)
def test_only_the_same_run_resumes(unbroken, source, seed, options, message):
    with pytest.raises(emlpc.CompileError, match=message):
        emlpc.fit(compiled(source), springs(40, seed), checkpoint=unbroken, resume=True, **options)


def test_saved_weights_are_no_run_and_survive_one_that_fails_at_once(tmp_path):
    (path := tmp_path / "m").write_text("notes")
    with pytest.raises(emlpc.CompileError, match="exists, and is not a checkpoint"):
        emlpc.fit(compiled(LINE), lines(9), checkpoint=path)
    compiled(LINE).save(
        path, {name: np.ones(w.shape) for name, w in compiled(LINE).network.graph.weights.items()}
    )
    before = path.read_bytes()
    with pytest.raises(emlpc.CompileError, match="no run to resume"):
        emlpc.fit(compiled(LINE), lines(9), checkpoint=path, resume=True)
    with pytest.raises(emlpc.CompileError, match="is left as it was"):
        emlpc.fit(compiled(LINE), lines(9), checkpoint=path, lr=1e30)
    assert path.read_bytes() == before
    assert list(tmp_path.iterdir()) == [path]


def test_a_finished_checkpoint_survives_any_number_of_runs_that_break_off(unbroken, tmp_path, caplog):
    (path := tmp_path / "m.safetensors").write_bytes(unbroken.read_bytes())
    for seed in range(2):
        with pytest.raises(KeyboardInterrupt):
            emlpc.fit(
                compiled(LINE), lines(9), checkpoint=path, epochs=3, seed=seed, callback=interrupt_at(1)
            )
    earlier = tmp_path / "m.earlier.safetensors"
    assert f"is kept as `{earlier}`" in caplog.text
    assert earlier.read_bytes() == unbroken.read_bytes()
    left = set(tmp_path.iterdir())
    emlpc.fit(compiled(LINE), lines(9), checkpoint=path, epochs=3)
    assert set(tmp_path.iterdir()) == left == {path, earlier, tmp_path / "m.earlier-2.safetensors"}


def test_a_run_in_other_coordinates_is_refused(tmp_path):
    options = {"checkpoint": tmp_path / "m", "resume": True}
    emlpc.fit(compiled(SPRING), springs(40), epochs=2, **options)
    saved = read_checkpoint(tmp_path / "m")
    other = {name: 3 * value for name, value in saved.run.state["latest"].items()}
    write_checkpoint(
        tmp_path / "m", replace(saved, run=replace(saved.run, state={**saved.run.state, "latest": other}))
    )
    with pytest.raises(emlpc.CompileError, match="cannot be resumed"):
        emlpc.fit(compiled(SPRING), springs(40), epochs=3, **options)
