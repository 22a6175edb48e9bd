import numpy as np
import pytest

import emlpc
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
