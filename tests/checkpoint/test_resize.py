import numpy as np
import pytest

import emlpc
from emlpc.cli.main import main
from tests.checkpoint.saved import compiled, edit, random_weights, save

DEEP_SET = """
    model DeepSet(n = 4) over S(n)*SO(3) {
      input x: V[0]*V[1]
      let h = x |> linear(2*V[0]*V[1])
      output y: V[1]**2 = product(h, h, V[0]*V[1]**2) |> linear(V[1]**2)
    }"""


def doubled_set_gives_the_same(small, large, params):
    x = np.random.default_rng(0).normal(size=(2, 12))
    np.testing.assert_allclose(
        large.apply(params, np.tile(x, 2)), small.apply(params, x), rtol=1e-4, atol=1e-6
    )


def test_means_make_a_doubled_set_the_same_set(tmp_path):
    model = emlpc.compile_source(DEEP_SET)
    model.save(tmp_path / "m", random_weights(model))
    large, params = emlpc.load(tmp_path / "m", n=8)
    doubled_set_gives_the_same(model, large, params)


def test_the_saved_bases_win_over_those_that_are_solved_now(tmp_path):
    def turn_every_basis(description, arrays):
        for name in (
            name for name, array in arrays.items() if name.startswith("arrays/") and array.ndim == 4
        ):
            arrays[name] = np.ascontiguousarray(arrays[name][::-1] * 1.5)
        for block in description["graph"]["blocks"]:
            for factor in (
                f for term in block["op"].get("Linear", {}).get("terms", ()) for f in term["basis"]
            ):
                if "Irreducible" in factor:
                    name = factor["Irreducible"]["onto"]
                    arrays["turned" + name] = -2 * arrays[name]
                    factor["Irreducible"]["onto"] = "turned" + name

    model = emlpc.compile_source(DEEP_SET)
    model.save(tmp_path / "m", random_weights(model))
    other, params = emlpc.load(edit(tmp_path / "m", turn_every_basis))
    assert np.abs(other.apply(params, np.ones(12)) - model.apply(params, np.ones(12))).max() > 1e-3
    doubled_set_gives_the_same(other, emlpc.load(tmp_path / "m", n=8)[0], params)


def test_scalers_spread_over_the_new_sites(tmp_path):
    model, _ = emlpc.load(save("sets", tmp_path / "m"), n=200)
    np.testing.assert_array_equal(model.network.scalers["x"].scale, np.repeat([2.0, 0.5], [200, 400]))
    np.testing.assert_array_equal(model.network.scalers["y"].shift, np.repeat([-4209.617, 0.0], [200, 2]))


def test_a_convolution_serves_a_larger_grid(tmp_path):
    large, params = emlpc.load(save("images", tmp_path / "m"), n=18)
    image = np.random.default_rng(0).normal(size=(9, 9))
    wanted = compiled("images").apply(params, image.ravel())
    np.testing.assert_allclose(large.apply(params, np.tile(image, (2, 2)).ravel()), wanted, rtol=1e-4)


def test_imports_and_loaded_arrays_travel_with_the_file(tmp_path):
    np.save(tmp_path / "flip.npy", np.diag([1.0, -1.0]))
    (tmp_path / "groups.emlp").write_text('group Flip on 2 { discrete load("flip.npy") }')
    text = "from groups import Flip model M(n = 3) over S(n)*Flip { input x: V output y: V = linear(x, V) }"
    (tmp_path / "m.emlp").write_text(text)
    model = emlpc.compile(tmp_path / "m.emlp")
    for path in tmp_path.iterdir():
        path.unlink()
    model.save(tmp_path / "m", random_weights(model))
    assert emlpc.load(tmp_path / "m", n=10)[0].input_rep.size == 20


@pytest.mark.parametrize(
    ("parameters", "message"),
    [({"width": 3}, "was .* and would be"), ({"n": 2}, "do not fit"), ({"m": 3}, "no parameter `m`")],
)
def test_a_change_that_the_weights_depend_on_is_refused(parameters, message, tmp_path):
    with pytest.raises(emlpc.CompileError, match=message):
        emlpc.load(save("sets", tmp_path / "m"), **parameters)


def test_another_group_with_weights_of_the_same_shapes_is_refused(tmp_path):
    text = """
        group H(s) on 2 { discrete [[0, s], [1/s, 0]] }
        model M(s = 2) over H(s) { input x: V output y: V = linear(x, V) }"""
    model = emlpc.compile_source(text)
    model.save(tmp_path / "m", random_weights(model))
    with pytest.raises(emlpc.CompileError, match="would weigh other maps"):
        emlpc.load(tmp_path / "m", s=3)


RADIAL = """
    model Radial(n = 3, cutoff = 5, smooth = true, unused = 1) over S(n)*SO(3) {
      input x: V[0]*V[1]
      let d = norm(x) / cutoff
      output y: Scalar = linear((tanh(d) if smooth else relu(d)) / n, Scalar)
    }"""


@pytest.mark.parametrize(
    ("parameters", "named"),
    [
        ({"cutoff": 3}, ["cutoff"]),
        ({"n": 7, "cutoff": 3, "smooth": False}, ["cutoff", "smooth"]),
        ({"n": 7}, []),
        ({"cutoff": "10/2", "smooth": True, "unused": 2}, []),
    ],
)
def test_a_changed_parameter_that_is_no_size_draws_a_warning(parameters, named, tmp_path, caplog):
    model = emlpc.compile_source(RADIAL)
    model.save(tmp_path / "m", random_weights(model))
    warnings = emlpc.load(tmp_path / "m", **parameters)[0].warnings
    assert [(warning.code, warning.message.split("`")[1]) for warning in warnings] == [
        ("W0010", name) for name in named
    ]
    assert caplog.text.count("W0010") == len(named)


@pytest.mark.parametrize("command", ["build", "predict"])
def test_the_commands_warn_of_it_too(command, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    model = emlpc.compile_source(RADIAL, cutoff=4)
    model.save("m", random_weights(model))
    np.savez("x.npz", x=np.ones((2, 9)))
    data = ["x.npz", "-o", "y.npz"] if command == "predict" else []
    assert main([command, "m", *data, "-D", "cutoff=3"]) == 0
    assert capsys.readouterr().err.count("they were saved with `cutoff=4`") == 1


def test_a_group_from_python_that_has_no_source_text_can_be_given_again(tmp_path):
    flips = "group Flip on 2 { discrete diag([1, -1]) } model F over Flip { input x: V output y: V = x }"
    group = emlpc.compile_source(flips).group
    text = "model M(G, n = 3) over S(n)*G { input x: V output y: V = linear(x, V) }"
    model = emlpc.compile_source(text, G=group)
    model.save(tmp_path / "m", random_weights(model))
    assert emlpc.load(tmp_path / "m", G=group, n=5)[0].input_rep.size == 10


def test_a_file_given_by_its_absolute_path_leaves_no_folder_in_the_checkpoint(tmp_path, monkeypatch):
    project, library, searched = (tmp_path / f"private_{name}" for name in ("project", "library", "searched"))
    for folder in project, library, searched:
        folder.mkdir()
    np.save(library / "flip.npy", np.diag([1.0, -1.0]))
    (library / "groups.emlp").write_text('group Flip on 2 { discrete load("flip.npy") }')
    (project / "near.emlp").write_text("layer twice(x) { return 2*x }")
    (searched / "far.emlp").write_text("layer thrice(x) { return 3*x }")
    (project / "m.emlp").write_text(
        """from groups import Flip from near import twice from far import thrice
        model M(n = 3) over S(n)*Flip { input x: V output y: V = linear(x, V) |> twice |> thrice }"""
    )
    monkeypatch.setenv("EMLPC_PATH", str(searched))
    model = emlpc.compile(project / "m.emlp", include=[library])
    model.save(tmp_path / "m", random_weights(model))
    assert b"private_" not in (tmp_path / "m").read_bytes()
    resized, _ = emlpc.load(tmp_path / "m", n=10)
    assert (resized.network.origin.source.name, resized.input_rep.size) == ("m.emlp", 20)


IMAGE = """
    model Image(n = 4, dilation = 1) over C(4) {
      input x: V per lattice(n, n)
      let h = convolve(x, Regular, dilation=dilation, padding="periodic") |> downsample(2, how="max")
      output y: V per lattice(n, n) = upsample(h, 2) |> convolve(V, padding="periodic")
    }"""


def test_a_periodic_image_that_is_tiled_gives_the_tiled_result(tmp_path):
    model = emlpc.compile_source(IMAGE)
    model.save(tmp_path / "m", random_weights(model))
    (small, params), (large, _) = emlpc.load(tmp_path / "m"), emlpc.load(tmp_path / "m", n=8)
    assert large.warnings == ()
    x = np.random.default_rng(0).normal(size=(4, 4, 2))
    wanted = np.tile(small.apply(params, x.ravel()).reshape(4, 4, 2), (2, 2, 1))
    found = large.apply(params, np.tile(x, (2, 2, 1)).ravel())
    np.testing.assert_allclose(found, wanted.ravel(), rtol=1e-4, atol=1e-5)
    assert [warning.code for warning in emlpc.load(tmp_path / "m", dilation=2)[0].warnings] == ["W0010"]
