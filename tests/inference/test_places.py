"""A result does not depend on where a sample's points lie, or on which image of an atom is listed."""

import numpy as np
import pytest

import emlpc
from emlpc.data.reading import read
from emlpc.data.units import in_network_units
from tests.training.samples import compiled

CLOUD = """model Cloud over O(3) {
  set P
  input time: Point(Scalar) per P
  input position: Point(V) per P
  input eye: Point(V)
  set Near = nearest(position, 3)
  let one = param(Scalar, init=1)
  output spacing: Scalar per P = mean(norm(offsets(Near)), Near)*(time - mean(time, P))*one
  output halfway: Point(V) per P = position + (eye - position)*one/2
}"""
ROWS = """model Rows over O(3) {
  input ends: Point(2*V)
  let one = param(Scalar, init=1)
  output length: Scalar = norm(ends[:3] - ends[3:])*one
  output middle: Point(V) = ends[:3] + (ends[3:] - ends[:3])*one/2
}"""
MAP = np.array([450_000, 5_400_000, 300])


def in_float32(source):
    model = compiled(source)
    return model, {name: np.zeros(w.shape, np.float32) for name, w in model.network.graph.weights.items()}


def cloud(origin, epoch):
    rng = np.random.default_rng(0)
    return {
        "time": epoch + rng.random(9),
        "position": origin + rng.random((9, 3)),
        "eye": origin + rng.random(3),
    }


def test_far_points_give_the_result_at_the_origin():
    model, params = in_float32(CLOUD)
    samples = [cloud(0, 0), cloud(MAP, 1.7e9), cloud(-MAP, 0)]
    near, *others = emlpc.predict(model, params, samples)
    batch = model.batch(samples)
    batched = batch.split(model.apply(params, batch))[1:]
    for origin, far, by_apply in zip([MAP, -MAP], others, batched, strict=True):
        np.testing.assert_allclose(far["halfway"] - origin, near["halfway"], atol=1e-6)
        np.testing.assert_allclose(by_apply["halfway"], far["halfway"], rtol=1e-6)
        for found in far, by_apply:
            np.testing.assert_allclose(found["spacing"], near["spacing"], atol=1e-6)


def test_far_rows_and_their_targets_keep_their_digits():
    model, params = in_float32(ROWS)
    ends = np.random.default_rng(0).random((4, 2, 3)) + np.array([0, 1, -1, 1])[:, None, None] * MAP
    found = emlpc.predict(model, params, {"ends": ends})
    np.testing.assert_allclose(
        found["length"][:, 0], np.linalg.norm(ends[:, 0] - ends[:, 1], axis=1), atol=1e-6
    )
    np.testing.assert_allclose(found["middle"], ends.mean(1), atol=1e-6, rtol=0)
    rounded = in_network_units(
        model, read({"ends": ends, "middle": ends.mean(1)}, model).whole, "float32"
    ).columns
    np.testing.assert_allclose(
        rounded["middle"] - rounded["ends"][:, :3], ends.mean(1) - ends[:, 0], atol=1e-6
    )


def crystal_model(body):
    return in_float32(f"""model M over O(3) {{
      set A  input position: Point(V) per A  {body}
      output energy: Scalar = sum(sum(norm(r), B), A)*param(Scalar, init=1)
    }}""")


def test_atoms_that_have_diffused_far_keep_their_digits():
    model, params = crystal_model(
        "input cell: 3*V  set B = neighbours(position, 3, cell)  let r = offsets(B)"
    )
    rng, cell = np.random.default_rng(0), np.array([[3.1, 0, 0], [0.4, 2.9, 0], [0, 0, 0]])
    position = 2 * rng.random((4, 3))
    places = position, position + rng.integers(-(10**5), 10**5, (4, 3)) @ cell
    near, far = emlpc.predict(model, params, [{"position": x, "cell": cell} for x in places])
    assert far["energy"] == pytest.approx(near["energy"], rel=1e-6)


@pytest.mark.parametrize(
    "body",
    [
        "set B = nearest(position, 2)  let r = offsets(B)",
        "set B = neighbours(position, 3)  let r = offsets(B)",
        "set B = pairs(A)  let r = source(position, B) - target(position, B)",
    ],
)
def test_a_crystal_is_refused_by_a_model_that_sees_no_images(body):
    build = pytest.importorskip("ase.build")
    model, params = crystal_model(body)
    crystal, molecule = build.bulk("Cu", cubic=True), build.molecule("C6H6", vacuum=2, pbc=True)
    wrapped = molecule.copy()
    wrapped.translate(molecule.cell[0] / 2)
    wrapped.wrap()
    for atoms in crystal, wrapped:
        with pytest.raises(emlpc.CompileError, match=r"sample 1 .*it is periodic"):
            emlpc.predict(model, params, [molecule, atoms])
        with pytest.raises(ValueError, match="it is periodic"):
            model.batch([atoms])
