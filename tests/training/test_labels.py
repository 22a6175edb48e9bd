"""A wrong sign or unit in outputs that derivatives tie stops a run. Noisy or hard labels do not."""

import re

import numpy as np
import pytest

import emlpc
from emlpc.training.outputs import tied_outputs
from tests.training.samples import SPRING, compiled, springs

PAIRS = """
    model Pairs over O(2) {
      set Atom
      input position: Point(V) per Atom
      input cell: 2*V
      set Bond = neighbours(position, 3.0, cell)
      let d = norm(offsets(Bond))
      let atoms = sum(bessel(d, 6, 3.0)*envelope(d, 3.0), Bond) |> mlp(8) |> linear(Scalar)
      output energy: Scalar = sum(atoms, Atom)
      output forces: V per Atom = -grad(energy, position)
      output stress: V**2 = stress(energy, Bond)
    }"""
OPTIONS = {"epochs": 40, "batch": 5, "lr": 0.02}
slow = pytest.mark.slow
missed = pytest.mark.xfail(reason="without forces, the trials learn too little here to measure the factor")


def crystals(count=48, seed=0):
    """Strained and rattled square lattices, with a pair energy of (3 - r)⁴ (1.9 - r) / 2."""
    rng, found = np.random.default_rng(seed), []
    grid = np.stack(np.meshgrid(*[range(-1, 2)] * 2), -1).reshape(-1, 2)
    for _ in range(count):
        cell = rng.uniform(3.8, 4.4) * np.eye(2) + rng.normal(0, 0.05, (2, 2))
        x = np.array([[0, 0], [0, 0.5], [0.5, 0], [0.5, 0.5]]) @ cell + rng.normal(0, 0.1, (4, 2))
        apart = x[:, None, None] - x[None, :, None] + grid @ cell
        r = np.linalg.norm(apart, axis=-1, keepdims=True)
        r = np.where((r > 0) & (r < 3), r, 3)
        pulls = -(4 * (3 - r) ** 3 * (1.9 - r) + (3 - r) ** 4) / 2 * apart / r
        stress = np.einsum("ijka,ijkb->ab", pulls, apart) / (2 * np.linalg.det(cell))
        energy = ((3 - r) ** 4 * (1.9 - r)).sum() / 4
        found.append({"position": x, "cell": cell, "energy": energy, "forces": -pulls.sum((1, 2))})
        found[-1]["stress"] = stress
    return found


def times(samples, **factors):
    """A factor of None leaves the key out."""
    kept = [key for key in samples[0] if factors.get(key, 1) is not None]
    return [{key: sample[key] * factors.get(key, 1) for key in kept} for sample in samples]


def refusal(model, data, **options):
    with pytest.raises(emlpc.CompileError, match="times what those of") as caught:
        emlpc.fit(model, data, **{**OPTIONS, **options})
    key, scale = re.search(r"write `--scale (\w+)=(\S+)`", str(caught.value)).groups()
    return key, float(scale), str(caught.value)


@pytest.mark.parametrize(
    ("factors", "cause"),
    [
        ({"stress": -1602.1766}, "were in kbar and had the other sign"),
        ({"forces": -1}, "had the other sign"),
        pytest.param({"stress": -1}, "had the other sign", marks=slow),
        pytest.param({"stress": 160.21766}, "were in GPa", marks=slow),
        pytest.param({"forces": -1, "stress": None}, "had the other sign", marks=slow),
        pytest.param({"energy": 23.060548, "stress": None}, "were in kcal/mol", marks=slow),
        pytest.param({"energy": 1 / 27.211386}, "were in hartree", marks=slow),
        pytest.param({"forces": 1 / 51.422067}, "were in hartree/bohr", marks=slow),
        pytest.param({"stress": -1602.1766, "forces": None}, "were in kbar", marks=[slow, missed]),
    ],
    ids=str,
)
def test_the_factor_is_named_before_anything_is_written(factors, cause, tmp_path):
    key, scale, message = refusal(compiled(PAIRS), times(crystals(), **factors), checkpoint=tmp_path / "m")
    assert scale * factors[key] == pytest.approx(1, rel=1e-4) and cause in message
    assert list(tmp_path.iterdir()) == []


def test_the_scale_mends_the_labels_and_fine_tuning_is_checked_too():
    model, params = emlpc.fit(compiled(PAIRS), times(crystals(), stress=-1), scale={"stress": -1}, **OPTIONS)
    tuning = {"params": params, "lr": 1e-4, "epochs": 3}
    wrong = times(crystals(seed=1), energy=-1, stress=None)
    assert refusal(model, wrong, **tuning)[:2] == ("energy", -1)
    emlpc.fit(model, wrong, trust_labels=True, **{**OPTIONS, **tuning})


@slow
def test_the_flag_includes_a_scale_that_was_given():
    data = times(crystals(), stress=-160.21766)
    assert refusal(compiled(PAIRS), data, scale={"stress": 1 / 160.21766})[1] == pytest.approx(-0.0062415)


@slow
@pytest.mark.parametrize("engine", ["native", "jax"])
def test_a_model_without_sets(engine):
    data = springs(200)
    key, scale, _ = refusal(compiled(SPRING), data | {"force": 8 * data["force"]}, engine=engine)
    assert scale == pytest.approx({"energy": 8, "force": 1 / 8}[key], rel=0.1)


def hardened(kind, rng):
    data, (key, _, level) = crystals(seed=rng.integers(1000)), kind.partition(" ")
    spread = np.std([sample[key] for sample in data]) if key in data[0] else 0
    for k, sample in enumerate(data):
        area = np.linalg.det(sample["cell"]) - 17
        if key == "area":  # a large term that is consistent, and of which forces say nothing
            sample["energy"] += area**2 - float(level) * area
            sample["stress"] += (2 * area - float(level)) * np.eye(2)
        elif key == "zeros":
            sample["energy"] += 20 * (k % 2)
        elif level == "outliers":
            sample[key] *= rng.choice([-100, 100]) if k % 10 == 0 else 1
        else:
            sample[key] += float(level) * spread * rng.normal(size=np.shape(sample[key]))
    return data


QUICK = ["energy 1", "area 3"]
NOISES = [f"{key} {level}" for key in ("energy", "forces", "stress") for level in (0.3, 3, 30, "outliers")]


@pytest.mark.parametrize(
    "kind",
    [
        *QUICK,
        *(
            pytest.param(kind, marks=slow)
            for kind in [*NOISES, "area 0", "area -3", "area 1", "area 10", "zeros"]
        ),
    ],
)
def test_noisy_or_hard_labels_are_trained_on(kind):
    reports = []
    data = hardened(kind, np.random.default_rng(list(kind.encode())))
    emlpc.fit(compiled(PAIRS), data, callback=reports.append, **OPTIONS)
    assert reports[-1].step == reports[-1].steps


@pytest.mark.parametrize(
    ("energy", "force", "is_tied"),
    [
        ("e + linear(m, Scalar)", "-grad(e, x)/m", True),
        ("linear(e, Scalar)", "-grad(e, x)", False),
        ("e*param(Scalar)", "-grad(e, x)", False),
        ("e", "linear(grad(e, x), V)", False),
        ("e", "grad(linear(h, Scalar), x)", False),
        ("e", "e*x", False),
    ],
)
def test_outputs_with_a_gain_of_their_own_are_not_tied(energy, force, is_tied):
    model = compiled(f"""
        model M over O(2) {{
          input x: V
          input m: Scalar
          let h = mlp(inner(x), 4)
          let e = linear(h, Scalar)
          output energy: Scalar = {energy}
          output force: V = {force}
        }}""")
    assert list(tied_outputs(model.network.graph, model.outputs)) == [["energy", "force"]] * is_tied
