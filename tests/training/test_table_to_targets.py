"""A potential goes from a CSV file, through `train --sample`, to each target with its energy offsets."""

import csv

import numpy as np
import pytest

import emlpc
from emlpc.cli.main import main
from tests.targets.cases import imported
from tests.training.samples import PULLS, molecules

TEST = molecules(6, seed=1)
ENERGIES = [sample["energy"] for sample in TEST]


def save_table(path, samples):
    with open(path, "w", newline="") as file:
        table = csv.writer(file)
        table.writerow(["id", "kind", "x_0", "x_1", "energy", "forces_0", "forces_1"])
        for k, sample in enumerate(samples):
            for kind, x, force in zip(sample["kind"], sample["x"], sample["forces"], strict=True):
                table.writerow([f"m{k}", kind, *x, sample["energy"], *force])


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    folder = tmp_path_factory.mktemp("potential")
    source, table, path = (str(folder / name) for name in ("m.emlp", "d.csv", "m.safetensors"))
    (folder / "m.emlp").write_text(PULLS)
    save_table(table, molecules(30))
    assert main(["train", source, table, "--sample", "id", "--test", table, "-o", path, "--epochs", "2"]) == 0
    return path


def predicted(checkpoint):
    return np.array([y["energy"] for y in emlpc.predict(*emlpc.load(checkpoint), TEST)])


def torch_package(checkpoint, folder, monkeypatch):
    assert main(["build", checkpoint, "--target", "torch", "-o", str(folder)]) == 0
    return imported(folder, monkeypatch)


def test_a_table_gives_each_element_its_offset(checkpoint):
    """The offsets are -13.6 and -20421.7, and all else is below 1."""
    np.testing.assert_allclose(predicted(checkpoint)[:, 0], ENERGIES, rtol=0, atol=1)


def test_pytorch_keeps_the_offsets_in_float64(checkpoint, tmp_path, monkeypatch):
    torch = pytest.importorskip("torch")
    package = torch_package(checkpoint, tmp_path / "pulls_torch", monkeypatch)
    energy = package.Model(dtype=torch.float64)(package.batch(TEST))["energy"]
    np.testing.assert_allclose(energy.detach(), predicted(checkpoint), rtol=0, atol=1e-6)


def test_onnx_keeps_the_offsets(checkpoint, tmp_path, monkeypatch):
    _, _, runtime = map(pytest.importorskip, ("torch", "onnx", "onnxruntime"))
    batch = torch_package(checkpoint, tmp_path / "pulls_edges", monkeypatch).batch(TEST)
    feed = {name: (x.float() if x.is_floating_point() else x).numpy() for name, x in batch.items()}
    assert main(["build", checkpoint, "--target", "onnx", "-o", str(tmp_path / "onnx")]) == 0
    [energy] = runtime.InferenceSession(tmp_path / "onnx" / "model.onnx").run(["energy"], feed)
    np.testing.assert_allclose(energy, predicted(checkpoint), rtol=3e-7)
