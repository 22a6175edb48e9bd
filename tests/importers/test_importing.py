"""Small files of each family become models that follow its formulas, and that can be cut down and tuned."""

import json

import numpy as np
import pytest

import emlpc
from emlpc.cli.main import main

ase = pytest.importorskip("ase")
from ase.calculators.singlepoint import SinglePointCalculator  # noqa: E402

from tests.importers.files import HEADS, MAKERS  # noqa: E402
from tests.importers.running import interpreted  # noqa: E402

each_family = pytest.mark.parametrize("family", MAKERS)


def crystal(symbols="HCOCuMo", seed=0):
    places = [[0, 0, 0], [0.5, 0.5, 0], [0.5, 0, 0.5], [0, 0.5, 0.5], [0.5, 0.5, 0.5]]
    atoms = ase.Atoms(symbols, scaled_positions=places, cell=[3.3, 3.6, 3.9], pbc=True)
    atoms.rattle(0.15, seed=seed)
    return atoms


def run_import(family, folder, name, *flags):
    file = MAKERS[family]().write(folder / "foreign.bin")  # the name says nothing of the family
    head = ["--head", HEADS[family]] if family in HEADS else []
    return main(["import", str(file), "-o", str(folder / f"{name}.safetensors"), *head, *flags])


@each_family
def test_energies_and_forces_follow_the_formulas(family, tmp_path):
    made, atoms = MAKERS[family](), crystal()
    model, params = emlpc.import_model(made.write(tmp_path / "x"), head=HEADS.get(family), dtype="float64")
    [found] = interpreted(model, params, [atoms])
    np.testing.assert_allclose(found["energies"].ravel(), made.energies(atoms), atol=1e-9, rtol=0)
    assert found["energy"] == pytest.approx(made.energies(atoms).sum(), abs=1e-9)
    step, ends = 1e-5 * np.random.default_rng(0).normal(size=(5, 3)), [atoms.copy(), atoms.copy()]
    ends[0].positions -= step
    ends[1].positions += step
    work = (made.energies(ends[0]) - made.energies(ends[1])).sum() / 2
    assert np.vdot(found["forces"], step) == pytest.approx(work, rel=1e-4) and abs(work) > 1e-8
    assert not model.warnings


@each_family
def test_dropping_elements_shrinks_the_file_and_changes_no_result(family, tmp_path, capsys):
    assert run_import(family, tmp_path, "all") == 0
    capsys.readouterr()
    assert run_import(family, tmp_path, "few", "-D", 'elements=["Mo", "C"]', "--json") == 0
    assert json.loads(capsys.readouterr().out)["elements"] == ["Mo", "C"]
    paths = tmp_path / "all.safetensors", tmp_path / "few.safetensors"
    assert paths[1].stat().st_size < paths[0].stat().st_size
    [before], [after] = (interpreted(*emlpc.load(path), [crystal("MoCMoCC")]) for path in paths)
    for name, values in before.items():
        np.testing.assert_allclose(after[name], values, atol=1e-12, rtol=0)
    assert main(["check", str(tmp_path / "few.emlp")]) == 0


def test_an_edited_source_is_not_written_over(tmp_path, capsys):
    assert run_import("nequix", tmp_path, "one") == run_import("nequix", tmp_path, "one") == 0
    source = tmp_path / "one.emlp"
    source.write_text(edited := source.read_text("utf-8") + "# mine\n", "utf-8")
    assert run_import("nequix", tmp_path, "one") == 1
    assert "is there already" in capsys.readouterr().err and source.read_text("utf-8") == edited


def test_one_of_several_heads_must_be_chosen(tmp_path):
    file = MAKERS["sevennet"]().write(tmp_path / "x.pth")
    for head in None, "hse":
        with pytest.raises(emlpc.CompileError, match="'pbe', 'scan'"):
            emlpc.import_model(file, head=head)


def test_default_tuning_improves_a_touchy_model_on_data_with_other_zeros(tmp_path):
    made = MAKERS["nequix"]()
    made.contents[0]["scale"] = 35  # for forces of about 1 eV/Å
    teacher = emlpc.import_model(made.write(tmp_path / "x.nqx"), dtype="float32")
    frames = [crystal(seed=seed) for seed in range(8)]
    for atoms, found in zip(frames, interpreted(*teacher, frames), strict=True):
        labels = {"energy": 0.9 * found["energy"] - 1000 * len(atoms), "forces": 0.9 * found["forces"]}
        atoms.calc = SinglePointCalculator(atoms, **labels)
    made.contents[3] /= 1000  # the same function, from a tiny radial network and a large layer beside it
    made.contents[4] *= 1000
    model, params = emlpc.import_model(made.write(tmp_path / "x.nqx"), dtype="float32")

    def losses(**options):
        reports = []
        emlpc.fit(model, frames, params=params, epochs=60, callback=reports.append, **options)
        return [report.validation for report in reports]

    gentle, usual = losses(), losses(lr=0.003)
    assert gentle[0] < 1 and gentle[-1] < 0.8 * gentle[0]
    assert max(usual) > 10 * max(gentle)
