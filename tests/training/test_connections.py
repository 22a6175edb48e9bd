"""A connection's data: complex arrays, the check that they are group elements, training and checkpoints."""

import numpy as np
import pytest
from scipy.special import iv

import emlpc
from emlpc.samples.membership import first_stranger
from emlpc.symmetries import random_sample
from emlpc.verify import perturbed
from examples import wilson_data
from tests.compiler.gauge_fields import haar, header, on_links, wilson_loop
from tests.compiler.harness import EXAMPLES, relative

SWAP, TURN = np.eye(3)[[1, 0, 2]], np.array([[0.6, -0.8], [0.8, 0.6]])


@pytest.mark.parametrize(
    ("group", "rep", "strangers"),
    [
        ("U(1)", "V", [[[0]], [[1.01j]]]),
        ("U(2)", "V", [[[1, 0.01], [0, 1]]]),
        ("SU(2)", "V", [1j * np.eye(2), np.diag([2, 0.5])]),
        ("SU(3)", "V", [np.exp(0.01j) * np.eye(3), SWAP]),
        ("SU(4)", "V", [np.diag([1, 1, 1, 1j])]),
        ("SO(3)", "V", [SWAP, 0.99 * np.eye(3)]),
        ("O(3)", "V", [np.diag([1, 1, 1.01])]),
        ("SO(2)", "rebase(V, diag([1e6, 1]))", [TURN]),
        ("C(4)", "V", [TURN, np.diag([1, -1])]),
        ("S(3)", "V", [-SWAP]),
        ("O(1)", "V", [[[0.5]]]),
        ("Lorentz", "V", [np.eye(4)[::-1]]),
        ("Sp(2)", "V", [np.diag([2, 0.5, 1, 1])]),
        ("SL2C", "V", [np.diag([1, 1j])]),
        ("SE(2)", "V", [np.diag([2, 0.5, 1]), [[1, 0, 0], [0, 1, 0], [1, 0, 1]]]),
        ("GL(2)", "V", [np.ones((2, 2))]),
    ],
)
def test_elements_pass_in_float32_and_other_matrices_do_not(group, rep, strangers):
    model = emlpc.compile_source(f"""model M over {group} {{
      set S  set Link from S to S
      input links: Connection({rep}) per Link  # allow W0003
      output y: Scalar = count(S)
    }}""")
    links = model.network.graph.inputs["links"].links
    elements = random_sample(model, np.random.default_rng(0), 20)["links"].astype(np.float32)
    assert first_stranger(links, elements) is None
    for stranger in strangers:
        elements[7] = np.array(stranger, complex if links.is_complex else float).ravel().view(float)
        assert first_stranger(links, elements)[0] == 7


@pytest.fixture(scope="module")
def fields():
    links = wilson_data.fields(np.random.default_rng(0), np.full(64, 2.0), 4)
    return {"links": links, "wilson": wilson_data.loops(links, 1, 2)}


def test_the_monte_carlo_script_has_the_exact_plaquette_and_labels_its_loops(fields):
    assert abs(wilson_data.loops(fields["links"], 1, 1).mean() - iv(2, 2) / iv(1, 2)) < 0.04  # 3 σ
    loop = wilson_loop(fields["links"][0], [1, 2, 2, -1, -2, -2])
    assert relative(fields["wilson"][0], loop.trace(0, 2, 3) / 2) < 1e-12


def test_a_model_learns_a_loop_from_a_file_and_keeps_it_on_a_larger_lattice(fields, tmp_path):
    np.savez(tmp_path / "data.npz", **fields)
    model = emlpc.compile(EXAMPLES / "wilson.emlp", n=4, width=1, depth=1)
    emlpc.fit(
        model, tmp_path / "data.npz", checkpoint=tmp_path / "w.safetensors", batch=8, epochs=60, lr=0.05
    )
    model, params = emlpc.load(tmp_path / "w.safetensors", n=6)
    assert "links" not in model.network.scalers
    rng = np.random.default_rng(1)
    links = haar("SU(2)", (6, 6, 2), rng)
    both = np.stack([links, on_links(haar("SU(2)", (6, 6), rng), links)])
    found = np.asarray(model.apply(params, {"links": both})["wilson"])
    assert relative(found[1], found[0]) < 1e-5
    assert relative(found[0], wilson_data.loops(links[None], 1, 2)) < 0.05


def test_bad_links_are_refused_with_their_place(fields):
    model = emlpc.compile(EXAMPLES / "wilson.emlp", n=4, width=1, depth=1)
    scaled = fields["links"].copy()
    scaled[5, 0, 1, 1] *= 1j
    with pytest.raises(emlpc.CompileError, match=r"row 5, column 24.*not in SU\(2\).*"):
        emlpc.fit(model, fields | {"links": scaled})
    with pytest.raises(emlpc.CompileError, match="in another order"):
        emlpc.fit(model, fields | {"links": np.moveaxis(fields["links"], 3, 1)})


def test_complex_arrays_serve_for_links_and_fields_on_edges():
    body = "input x: real(V) per S  output y: real(V) per S = linear(sum(source(x, Link), Link), real(V)) }"
    model, rng = emlpc.compile_source(header("SU(2)", ()) + body), np.random.default_rng(0)
    x, links = rng.normal(size=(2, 3, 4)), haar("SU(2)", (2, 5), rng)
    given = {"Link": rng.integers(3, size=(2, 5, 2)), "x": x, "links": links.reshape(2, 5, 4).view(float)}
    params = perturbed(model, rng, np.float32)
    wanted = emlpc.predict(model, params, given, engine="jax")
    found = emlpc.predict(model, params, given | {"x": x.view(complex), "links": links}, engine="jax")
    assert relative(found, wanted) == 0
