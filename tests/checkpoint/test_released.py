"""What a release wrote keeps opening, and gives what it gave. The stored files never change.

Beside each checkpoint, an `.npz` holds inputs `x` and their float64 outputs `y`, or a `.json` holds `samples`
and `outputs`. If `resized` is not null, the entries `resized_...` are for loading it with those parameters.
"""

import ast
import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import emlpc
from emlpc.checkpoint import format1
from emlpc.checkpoint.file import read_checkpoint, unpack
from emlpc.cli.main import main
from tests.checkpoint.saved import FORMAT_2, RELEASED, edit, outputs, outputs_with_sets, results

STORED = [*sorted(RELEASED.glob("*.safetensors")), *sorted(FORMAT_2.glob("*.safetensors"))]
CHECKPOINTS = [path for path in STORED if path.with_suffix(".npz").exists()]
WITH_SETS = [path for path in STORED if path not in CHECKPOINTS and path.stem != "sets"]
WEIGHTS = json.loads((RELEASED / "programs" / "weights.json").read_text("utf-8"))


def stored(path):
    with np.load(path.with_suffix(".npz")) as arrays:
        return {**arrays, "resized": json.loads(arrays["resized"].item())}


def assert_gives(model, params, x, y):
    np.testing.assert_allclose(outputs(model, params, x), y, rtol=0, atol=1e-12 * np.abs(y).max())


def test_no_stored_file_is_missing():
    assert [unpack(path)[2] for path in STORED] == [1] * 13 + [2] * 9
    assert {path.stem for path in RELEASED.glob("programs/*.emlp")} == {*WEIGHTS, "robots"}


@pytest.mark.parametrize("path", CHECKPOINTS, ids=lambda path: path.stem)
def test_a_checkpoint_gives_what_it_gave_and_can_be_saved_again(path, tmp_path):
    model, params = emlpc.load(path)
    model.save(tmp_path / "m", params)
    assert unpack(tmp_path / "m")[2] == 3
    assert_gives(*emlpc.load(tmp_path / "m"), stored(path)["x"], stored(path)["y"])


def assert_samples_give(model, params, samples, wanted):
    for name, found in results(model, params, samples).items():
        y = np.concatenate([np.ravel(one[name]) for one in wanted])
        np.testing.assert_allclose(found.ravel(), y, rtol=0, atol=1e-11 * np.abs(y).max())


@pytest.mark.parametrize("path", WITH_SETS, ids=lambda path: path.stem)
def test_a_checkpoint_with_sets_gives_what_it_gave_with_and_without_parameters(path, tmp_path):
    wanted = json.loads(path.with_suffix(".json").read_text("utf-8"))
    model, params = emlpc.load(path)
    model.save(tmp_path / "m", params)
    assert_samples_give(*emlpc.load(tmp_path / "m"), wanted["samples"], wanted["outputs"])
    if wanted["resized"]:
        changed = emlpc.load(path, **wanted["resized"])
        assert_samples_give(*changed, wanted["resized_samples"], wanted["resized_outputs"])


def test_a_checkpoint_with_every_kind_of_set_gives_what_it_gave():
    wanted = json.loads((FORMAT_2 / "sets.json").read_text("utf-8"))
    found = outputs_with_sets(*emlpc.load(FORMAT_2 / "sets.safetensors"), wanted["samples"])
    np.testing.assert_allclose(found, wanted["y"], rtol=1e-12)


RESIZED = [path for path in CHECKPOINTS if stored(path)["resized"] and path.stem != "units"]


@pytest.mark.parametrize("path", RESIZED, ids=lambda path: path.stem)
def test_a_checkpoint_gives_what_it_gave_at_another_size(path):
    wanted = stored(path)
    model, params = emlpc.load(path, **wanted["resized"])
    assert model.warnings == ()
    assert_gives(model, params, wanted["resized_x"], wanted["resized_y"])


def test_a_checkpoint_in_badly_scaled_units_is_resized_rightly_or_refused():
    """Its bases are in the written coordinates, whatever those that the compiler now works in."""
    path = RELEASED / "units.safetensors"
    wanted = stored(path)
    try:
        model, params = emlpc.load(path, **wanted["resized"])
    except emlpc.CompileError as error:
        assert "load it without parameters" in str(error)
    else:
        assert_gives(model, params, wanted["resized_x"], wanted["resized_y"])


def test_a_released_run_goes_on_as_it_did(tmp_path):
    """The run's own data was not kept, so the file is signed for other data with about the same loss.

    `resumed.npz` holds that data, its digest by the release, and where the release got to in 3 more steps.
    """
    wanted = dict(np.load(RELEASED / "resumed.npz"))
    path = shutil.copyfile(RELEASED / "trained.safetensors", tmp_path / "m.safetensors")
    edit(path, lambda description, _: description["run"].update(data=wanted["digest"].item()))
    np.savez(tmp_path / "data.npz", x=wanted["x"], y=wanted["y"])
    (tmp_path / "m.emlp").write_text(read_checkpoint(path).origin.source.text)

    files = [str(tmp_path / "m.emlp"), str(tmp_path / "data.npz"), "-o", str(path)]
    assert main(["train", *files, "--resume", "--epochs", "6"]) == 0

    run = read_checkpoint(path).run
    losses = [[report["training"], report["validation"]] for report in run.facts["history"]]
    np.testing.assert_allclose(losses, wanted["losses"], rtol=1e-5)
    latest = np.concatenate([weight.ravel() for weight in run.state["latest"].values()])
    np.testing.assert_allclose(latest, wanted["latest"], rtol=0, atol=1e-5)


def test_a_run_with_sets_that_was_broken_off_ends_as_it_did_in_its_release(tmp_path):
    path = shutil.copyfile(FORMAT_2 / "halfway.safetensors", tmp_path / "m.safetensors")
    (tmp_path / "m.emlp").write_text(read_checkpoint(path).origin.source.text)
    files = [str(tmp_path / "m.emlp"), str(FORMAT_2 / "halfway_data.npz"), "-o", str(path)]
    assert main(["train", *files, "--resume"]) == 0
    last = read_checkpoint(path).run.facts["history"][-1]
    assert last["step"] == 120
    assert [last["training"], last["validation"]] == pytest.approx([1.441677, 2.364353], rel=1e-4)


@pytest.mark.parametrize("name", WEIGHTS)
def test_a_released_program_keeps_its_weights_names_and_shapes(name):
    model = emlpc.compile(RELEASED / "programs" / f"{name}.emlp")
    shapes = {key: list(weight.shape) for key, weight in model.network.graph.weights.items()}
    assert list(shapes.items()) == list(WEIGHTS[name].items())


def test_the_released_library_of_groups_checks():
    assert main(["check", str(RELEASED / "programs" / "robots.emlp")]) == 0


def test_the_readers_of_released_formats_know_nothing_of_the_compiler():
    for file in "format1.py", "format2.py", "forms.py":
        tree = ast.parse(Path(format1.__file__).with_name(file).read_text("utf-8"))
        modules = {node.module for node in ast.walk(tree) if isinstance(node, ast.ImportFrom)}
        assert {module for module in modules if module.startswith("emlpc")} <= {
            "emlpc.checkpoint",
            "emlpc.checkpoint.forms",
        }
