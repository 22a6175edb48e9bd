"""Zeros of energy and labels: no error depends on the zeros, and a model knows what it has seen."""

from functools import cache

import jax
import numpy as np
import pytest

import emlpc
from emlpc import pipeline
from emlpc.backends.interface import interface_of
from emlpc.backends.lammps.locality import LocalEnergy
from emlpc.backends.lammps.species import atom_energies, species_codes
from emlpc.backends.loader import import_package
from emlpc.checkpoint.file import read_checkpoint
from emlpc.ir.scalers import Composition
from emlpc.ir.signature import first_weights
from emlpc.training.scalers import calibrate, needed_rows
from tests.checkpoint.saved import results
from tests.targets.c_programs import CProgram
from tests.training.source_weights import dataset

# No weight of it stands for an element's energy, or for a level of theory's.
POTENTIAL = """
    model Potential(elements = ["H", "O", "Cu"]) over O(3) {
      set Atom
      input species: OneOf(elements) per Atom
      input position: Point(V) per Atom
      input head: OneOf(["pbe", "ccsd"]) = "pbe"
      set Bond = neighbours(position, 3.0)
      let near = sum(linear(source(species, Bond), 2*Scalar)*(9 - inner(offsets(Bond)))**2/81, Bond)
      output energies: Scalar per Atom = %s
      output energy: Scalar = sum(energies, Atom)
      output forces: V per Atom = -grad(energy, position)
    }"""
FLEXIBLE = POTENTIAL % "linear(near, 4*Scalar, by=species) |> silu |> linear(Scalar)"
PAIRS_ONLY = POTENTIAL % "linear(near, Scalar, bias=false)"
ZEROS = {"pbe": {"H": -13.6, "O": -2042.7, "Cu": -44e3}, "ccsd": {"H": -15.1, "O": -1900.2, "Cu": -43e3}}
NO_ZEROS = {head: dict.fromkeys(own, 0.0) for head, own in ZEROS.items()}
TABLE = Composition("sum", "Atom", ("species", "head"))

compiled = cache(emlpc.compile_source)


def cluster(species, position, head="pbe", zeros=ZEROS):
    """With the energy and forces of a pair potential that is 0 at the cutoff."""
    offsets = position[None] - position[:, None]
    depth = np.maximum(9 - (offsets**2).sum(-1), 0) * (1 - np.eye(len(position))) / 9
    energy = sum(zeros[head][one] for one in species) - (depth**2).sum() / 2
    forces = 4 / 9 * (depth[..., None] * offsets).sum(1)
    return {"species": species, "position": position, "head": head, "energy": energy, "forces": forces}


def clusters(count, seed=0, elements=("H", "O"), heads=("pbe",), zeros=ZEROS):
    rng = np.random.default_rng(seed)
    return [
        cluster(rng.choice(elements, n), rng.normal(size=(n, 3)), rng.choice(heads), zeros)
        for n in rng.integers(3, 7, count)
    ]


def lone(element, head="pbe"):
    return cluster([element], np.zeros((1, 3)), head)


def energy_error(model, params, samples):
    errors = results(model, params, samples)["energy"].ravel() - [one["energy"] for one in samples]
    return np.mean(np.abs(errors) / [len(one["species"]) for one in samples])


def fitted(source, samples, **options):
    return emlpc.fit(compiled(source), samples, **{"epochs": 60, "batch": 8, "lr": 0.05} | options)


def calibrated(samples, source=FLEXIBLE):
    """A model with the scalers of these samples, and random weights."""
    model, rng = compiled(source), np.random.default_rng(0)
    calibration = calibrate(model, dataset(model, samples))
    table = calibration.model.network.graph.weights
    return calibration.published({name: rng.normal(size=weight.shape) for name, weight in table.items()})


def table_of(model):
    return model.network.scalers["energy"].offsets[TABLE].reshape(-1, 2)


def test_the_errors_are_those_at_zero_whatever_each_element_s_and_level_s_zero():
    both = {"heads": ("pbe", "ccsd")}
    errors = []
    for zeros in NO_ZEROS, ZEROS:
        model, params = fitted(FLEXIBLE, clusters(60, zeros=zeros, **both))
        errors.append(energy_error(model, params, clusters(20, 1, zeros=zeros, **both)))
    assert errors[1] == pytest.approx(errors[0], rel=0.1) and errors[0] < 0.02
    assert params.keys() == compiled(FLEXIBLE).network.graph.weights.keys()
    found = results(model, params, clusters(1, 1, **both))
    assert found["energies"].sum() == pytest.approx(found["energy"].item(), abs=1e-9)


def test_a_model_that_cannot_make_a_constant_learns_to_undo_the_mean_in_its_offsets(tmp_path):
    options = {"checkpoint": tmp_path / "m", "epochs": 100}
    model, params = fitted(PAIRS_ONLY, clusters(60), **options)
    assert energy_error(model, params, [*clusters(20, 1), lone("H"), lone("O")]) < 0.005

    def stop_halfway(report):
        if 2 * report.step > report.steps:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        fitted(PAIRS_ONLY, clusters(60), callback=stop_halfway, **options)
    assert read_checkpoint(tmp_path / "m").unfolded.corrections
    again, same = fitted(PAIRS_ONLY, clusters(60), resume=True, **options)
    np.testing.assert_equal(same, params)
    np.testing.assert_array_equal(table_of(again), table_of(model))


def test_a_lone_atom_fixes_its_element_s_energy_whatever_the_weights():
    alone = [lone("H"), lone("O"), lone("O", "ccsd"), lone("Cu")]
    samples = [*alone, *clusters(30, heads=("pbe", "ccsd"))]
    assert energy_error(*calibrated(samples), alone) < 1e-9
    model = compiled(FLEXIBLE)
    assert needed_rows(model, dataset(model, samples), np.arange(4, 34)).tolist() == [0, 1, 2, 3]


def test_of_lone_atoms_and_ions_the_neutral_one_counts():
    source = (
        POTENTIAL.replace("set Bond", "input charge: Scalar = 0 set Bond")
        % "mlp(concat(near, charge), 3) |> linear(Scalar)"
    )
    ion = lone("H") | {"charge": 1.0, "energy": 0.0}
    assert energy_error(*calibrated([ion, lone("H"), *clusters(30)], source), [lone("H")]) < 1e-9


def test_fine_tuning_fits_the_offsets_again_for_the_labels_that_the_data_has():
    model, params = calibrated(clusters(40, elements=("H", "O", "Cu")))
    samples = clusters(20, 1)
    for sample, own in zip(samples, results(model, params, samples)["energy"], strict=True):
        sample["energy"] = own + sum({"H": 3.0, "O": -900.0}[one] for one in sample["species"])
    tuned = calibrate(model, dataset(model, samples), params).source
    np.testing.assert_allclose((table_of(tuned) - table_of(model))[:, 0], [3, -900, 0], atol=1e-8)
    assert tuned.network.graph.inputs["species"].untrained == ()


def test_a_label_without_data_is_refused_by_name_and_then_learnt(tmp_path):
    model, params = fitted(FLEXIBLE, clusters(60), checkpoint=tmp_path / "m")
    model, params = emlpc.load(tmp_path / "m")
    with_copper = clusters(60, 2, ("H", "O", "Cu"))
    with pytest.raises(emlpc.CompileError, match="not trained on the label 'Cu'"):
        emlpc.predict(model, params, with_copper)
    with pytest.raises(emlpc.CompileError, match="not trained on the label 'Cu'"):
        fitted(FLEXIBLE, clusters(60), validation=with_copper)
    tuned = emlpc.fit(model, with_copper, params=params, epochs=60, batch=8, lr=0.05)
    assert energy_error(*tuned, clusters(20, 3, ("H", "O", "Cu"))) < 0.02


def test_a_rare_label_is_never_held_out_whole_and_one_of_weight_0_counts_for_nothing():
    model, copper = compiled(FLEXIBLE), clusters(2, 1, ("Cu",))
    data = dataset(model, [*clusters(20), *copper, *clusters(1, heads=("ccsd",))])
    assert needed_rows(model, data, np.arange(2, 20)).tolist() == [20, 22]
    wrong = [one | {"config_weight": 0, "energy": 1e6} for one in (*copper, *clusters(2))]
    with_wrong, without = (calibrated(samples)[0] for samples in (clusters(20) + wrong, clusters(20)))
    np.testing.assert_allclose(table_of(with_wrong), table_of(without), rtol=1e-12)
    assert with_wrong.network.graph.inputs["species"].untrained == ("Cu",)


def test_a_sample_s_weight_counts_as_its_repeats():
    some = clusters(10)
    weighted, repeated = (
        calibrated(x)[0] for x in ([some[0] | {"config_weight": 3}, *some[1:]], some + some[:1] * 2)
    )
    np.testing.assert_allclose(table_of(weighted), table_of(repeated), rtol=1e-12)
    assert weighted.network.scalers["forces"].scale == pytest.approx(repeated.network.scalers["forces"].scale)


@cache
def with_gaps():
    """A model that lacks copper, and oxygen's zero under `ccsd`. Two samples it knows, and two not."""
    known = [*clusters(20), *clusters(5, 1, ("H",), ("ccsd",))]
    model, params = calibrated(known)
    return model, params, [known[0], known[-1], *clusters(1, 1, ("O",), ("ccsd",)), *clusters(1, 1, ("Cu",))]


def test_an_unknown_zero_is_refused_by_name():
    model, params, samples = with_gaps()
    with pytest.raises(emlpc.CompileError, match="`species` 'O' together with the `head` 'ccsd'"):
        emlpc.predict(model, params, samples[:3])
    with pytest.raises(ValueError, match="'Cu'"):
        model.batch(samples)


def by_jax(model, params, samples, tmp_path):
    batch = compiled(FLEXIBLE).batch(samples)  # which refuses no label
    with jax.enable_x64():
        return [y["energy"].item() for y in batch.split(model.apply(params, batch))]


def torch_batch(samples):
    return import_package(pipeline.emit(compiled(FLEXIBLE).network.graph, "torch")).batch(samples)


def by_torch(model, params, samples, tmp_path):
    torch = pytest.importorskip("torch")
    package = import_package(pipeline.emit(model.network.graph, "torch", model.network.scalers, params))
    return package.Model(dtype=torch.float64)(dict(torch_batch(samples)))["energy"].detach().numpy().ravel()


def by_onnx(model, params, samples, tmp_path):
    from tests.targets.test_sets import session_of, single

    session = session_of(pipeline.emit(model.network.graph, "onnx", model.network.scalers, params))
    return session.run(["energy"], single(torch_batch(samples)))[0].ravel()


def by_c(model, params, samples, tmp_path):
    program = CProgram(tmp_path, model, params, "float64")
    program.interface = interface_of(compiled(FLEXIBLE).network.graph)
    results = (program.apply(program.batch([sample])[0]) for sample in samples)
    return [outputs["energy"].item() if status == "OK" else np.nan for status, outputs in results]


@pytest.mark.parametrize(
    ("target", "tolerance"), [(by_jax, 1e-12), (by_torch, 1e-12), (by_onnx, 1e-6), (by_c, 1e-12)]
)
def test_every_target_has_the_offsets_and_gives_no_number_for_what_was_not_trained(
    target, tolerance, tmp_path
):
    model, params, samples = with_gaps()
    wanted = [y["energy"].item() for y in emlpc.predict(model, params, samples[:2])]
    np.testing.assert_allclose(
        target(model, params, samples, tmp_path), [*wanted, np.nan, np.nan], rtol=tolerance
    )


def test_lammps_gets_each_level_s_offsets_and_only_the_trained_species():
    model = with_gaps()[0]
    energy = LocalEnergy(model.network.graph, "energy")
    assert species_codes(energy) == {"H": 0, "O": 1}
    table, [_] = atom_energies(energy, model.network.scalers["energy"])
    np.testing.assert_array_equal(table.T[:2], table_of(model)[:2])


def test_without_sets_an_untrained_label_gives_no_number():
    model = compiled("model M over O(2) { input k: OneOf(3) input x: V output y: V = linear(x, V, by=k) }")
    x = np.random.default_rng(0).normal(size=(20, 2))
    model, params = calibrate(model, dataset(model, {"k": np.arange(20) % 2 + 1, "x": x, "y": x})).published(
        first_weights(model.network.graph.weights, 1, np.float32)
    )
    rows = np.array([[0, 1, 1], [1, 1, 1]], float)
    for y in model.apply(params, rows), model.bind(params)(rows):
        assert np.isnan(y).tolist() == [[True, True], [False, False]]


@pytest.mark.parametrize("elements", [["O", "H"], ["Ag", "O", "H", "Cu"], ["O", "Ag", "N"], [8, 1]])
def test_another_list_of_labels_keeps_all_that_the_labels_that_stay_had(elements, tmp_path):
    model, params = calibrated(clusters(30))
    model.save(tmp_path / "m", params)
    other, carried = emlpc.load(tmp_path / "m", elements=elements)
    assert other.warnings == model.warnings
    assert set(other.network.graph.inputs["species"].untrained) == set(elements) - {"H", "O", 1, 8}
    samples = clusters(3, 1, ("O",) if "N" in elements else ("H", "O"))
    found, wanted = results(other, carried, samples), results(model, params, samples)
    for name in model.outputs:
        np.testing.assert_allclose(found[name], wanted[name], rtol=1e-12)
    k = elements.index("O" if "O" in elements else 8)
    assert other.network.shortest["Bond"][k, k] == model.network.shortest["Bond"][1, 1]


def test_a_weight_that_is_tied_to_the_order_of_the_labels_is_refused(tmp_path):
    source = POTENTIAL % "linear(linear(near, typeof(species))*species, Scalar)"
    model, params = calibrated(clusters(30), source)
    model.save(tmp_path / "m", params)
    with pytest.raises(emlpc.CompileError, match="would change for the labels that stay"):
        emlpc.load(tmp_path / "m", elements=["O", "H", "Cu"])


def test_an_edge_much_shorter_than_any_that_was_trained_on_draws_one_warning(caplog):
    def dimer(first, second, length):
        return cluster([first, second], np.array([[0, 0, 0], [length, 0, 0]]))

    model, params = calibrated([dimer("H", "H", 0.7), dimer("H", "O", 1.0), dimer("O", "O", 1.5)])
    caplog.clear()
    emlpc.predict(model, params, [dimer("H", "H", 0.65), dimer("O", "H", 0.9)])
    assert not caplog.text
    emlpc.predict(model, params, [dimer("O", "O", 1.0), dimer("O", "O", 0.9)])
    assert (
        caplog.text.count("between O and O has the length 0.9, and the model was trained on none below 1.5")
        == 1
    )


SQUARES = """model M over O(3) {
  input x: V let h = linear(inner(x), 2*Scalar) output y: Scalar = linear(h, Scalar) %s }"""


@pytest.mark.parametrize("more", ["", "output hidden: 2*Scalar = h"])
def test_weights_are_refused_without_the_scalers_that_they_were_trained_with(more, tmp_path):
    x = np.random.default_rng(0).normal(size=(50, 3))
    model, params = emlpc.fit(compiled(SQUARES % ""), {"x": x, "y": 5 + 10 * (x**2).sum(1)}, epochs=5)
    bare, copied = compiled(SQUARES % more), {name: np.float64(value) for name, value in params.items()}
    uses = [
        lambda: emlpc.predict(bare, copied, {"x": x}),
        lambda: bare.apply(params, x),
        lambda: bare.bind(params),
        lambda: bare.save(tmp_path / "m", params),
        lambda: emlpc.fit(bare, {"x": x, "y": x[:, 0]}, params=params),
    ]
    for use in uses:
        with pytest.raises(ValueError, match="trained with scalers that this M lacks"):
            use()
    with pytest.raises(Exception, match="trained with scalers that this M lacks"):  # JAX wraps the error
        jax.block_until_ready(jax.jit(jax.grad(lambda params: bare.apply(params, x).sum()))(params))
    assert np.isfinite(jax.jit(bare.apply)(first_weights(bare.network.graph.weights, 0), x)).all()
    drawn = first_weights(bare.network.graph.weights, 0, np.float32)
    assert np.isfinite(bare.apply(drawn, x)).all() and np.isfinite(model.only("y").apply(params, x)).all()


def test_apply_refuses_scalers_that_float32_cannot_apply():
    model = compiled("model M over Trivial(1) { input t: Scalar output y: Scalar = linear(t, Scalar) }")
    t = 1.7e9 + np.arange(60.0)[:, None]
    calibration = calibrate(model, dataset(model, {"t": t, "y": t - 1.7e9}))
    model, params = calibration.published(first_weights(model.network.graph.weights, 1, np.float32))
    with pytest.raises(ValueError, match="float32 rounds its changes away"):
        model.apply(params, t)
    np.testing.assert_allclose(model.bind(params)(t), emlpc.predict(model, params, {"t": t})["y"], atol=1e-4)
