"""The native engine takes the same steps as the JAX engine, and `auto` chooses between them."""

import json
import subprocess
import sys

import jax
import numpy as np
import pytest

import emlpc
from emlpc.ir.signature import first_weights
from emlpc.native import choice, jobs, network
from emlpc.native.toolchain import find_compiler
from tests.training.runs import run_in
from tests.training.samples import LINE, NOISY, PULLS, compiled, lines, molecules, springs

pytestmark = pytest.mark.skipif(find_compiler() is None, reason="there is no C compiler")

# Fixed features before the first weights, relaxed weights, labels on both sides, and a lattice.
ROWS = """
    model Rows over C(4) {
      input kind: OneOf(["a", "b", "c"])
      input x: 2*V
      input limit: 2*Scalar
      input image: Scalar per lattice(2, 2)
      let h = exp(-norm(x)/50) |> linear(3*Scalar) |> tanh
      output mixed: Scalar + 2*V = linear(concat(h, x), Scalar + 2*V, relax=0.1)
      output size: 2*Scalar = linear(concat(kind, h), 2*Scalar) + log(limit)
      output level: Scalar per lattice(2, 2) = linear(image, Scalar)
      output sort: OneOf(3) per lattice(2, 2) = linear(image, 3*Scalar)
      output unused: Scalar = linear(h, Scalar)
    }"""
# Listed edges with an input and an output, attention, and labels on elements.
LINKS = """
    model Links over Trivial(1) {
      set Node
      set Link from Node to Node
      input word: 2*Scalar per Node
      input strength: Scalar per Link
      let heard = sum(strength*source(linear(word, 2*Scalar), Link), Link)
      output topic: OneOf(3) per Node = linear(attention(heard, word, word, Node), 3*Scalar)
      output flow: Scalar per Link = linear(concat(strength, target(heard, Link)), Scalar)
    }"""
RADIAL = """
    model Radial over O(2) {
      set Atom
      input x: Point(V) per Atom
      set Bond = pairs(Atom)
      let d = norm(source(x, Bond) - target(x, Bond))
      let radial = d/4 |> repeat 2 { linear(16*Scalar) |> silu } |> linear(Scalar)
      output energy: Scalar = sum(sum(radial, Bond), Atom)
      output forces: V per Atom = -grad(energy, x)
    }"""


def rows():
    rng = np.random.default_rng(0)
    shapes = {"x": 4, "image": 4, "mixed": 5, "size": 2, "level": 4}
    data = {name: rng.normal(size=(45, size)) for name, size in shapes.items()}
    data |= {"kind": rng.choice(["a", "b", "c"], 45), "sort": rng.integers(3, size=(45, 4)).astype(float)}
    for name in "mixed", "size", "sort":
        data[name][rng.random(data[name].shape) < 0.2] = np.nan
    data["limit"] = np.where(np.isnan(data["size"]), -1, 2)  # so `size` is NaN where it has no data
    return data


def graphs():
    rng = np.random.default_rng(0)
    return [
        {
            "word": rng.normal(size=(nodes, 2)),
            "topic": [None, *rng.integers(3, size=nodes - 1)],
            "Link": rng.integers(nodes, size=(links, 2)),
            "strength": rng.normal(size=links),
            "flow": rng.normal(size=links),
        }
        for nodes, links in [(3, 0), (5, 9), (2, 4), (7, 20), (4, 3), (6, 11), (3, 5)]
    ]


def some_molecules():
    data = molecules(14)
    del data[0]["energy"], data[1]["forces"]
    data[2]["forces"][0] = np.nan
    return data


def clusters():
    rng = np.random.default_rng(0)
    return [
        {"x": rng.normal(size=(30, 2)), "energy": rng.normal(), "forces": rng.normal(size=(30, 2))}
        for _ in range(4)
    ]


def run_of(path, source, data, **options):
    emlpc.fit(compiled(source), data, checkpoint=path, skip_missing=True, **options)
    return run_in(path)


def assert_same_runs(found, wanted, tolerance):
    losses = [[(r.training, r.validation) for r in run.history] for run in (found, wanted)]
    np.testing.assert_allclose(*losses, rtol=tolerance)
    for part in "latest", "first_moments", "second_moments", "average":
        ours, theirs = (np.concatenate([*map(np.ravel, run.state[part].values())]) for run in (found, wanted))
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=tolerance * np.abs(theirs).max(), err_msg=part)


@pytest.mark.parametrize(
    ("source", "data", "options"),
    [
        (ROWS, rows, {"batch": 17, "loss": {"mixed": "huber", "size": "mae"}, "weight": {"size": 3.0}}),
        (PULLS, some_molecules, {"batch": 3, "augment": True}),
        (LINKS, graphs, {"batch": 2}),
    ],
    ids=["rows", "potential", "links"],
)
def test_the_engines_take_the_same_steps(source, data, options, tmp_path):
    options = {"epochs": 4, "lr": 0.05, "delta": 0.7, "penalty": 0.3, "average": 0.5, **options}
    native, wanted = (
        run_of(tmp_path / engine, source, data(), engine=engine, dtype="float64", validation=0.3, **options)
        for engine in ("native", "jax")
    )
    assert (native.settings.engine, wanted.settings.engine) == ("native", "jax")
    assert wanted.history[-1].step >= 8
    assert_same_runs(native, wanted, 1e-7)


@pytest.mark.slow
def test_tables_change_only_the_rounding_and_a_resumed_run_has_the_same_bits(tmp_path, monkeypatch):
    tabulated, plain = [], network.tabulated_program
    monkeypatch.setattr(network, "tabulated_program", lambda *x, **k: tabulated.append(1) or plain(*x, **k))
    monkeypatch.setattr(jobs, "_LONG_JOB", 0)
    options = {"epochs": 14, "batch": 1, "validation": 0.25, "loss": {"energy": "mse", "forces": "mse"}}
    options["optimizer"] = "adam"  # whose moments are in fixed coordinates
    native = run_of(tmp_path / "native", RADIAL, clusters(), engine="native", **options)
    assert tabulated
    # JAX's own float32 run is as far from this one as the native run is, so it cannot be the reference.
    wanted = run_of(tmp_path / "jax", RADIAL, clusters(), engine="jax", dtype="float64", **options)
    assert_same_runs(native, wanted, 1e-3)

    def interrupt(report):
        if report.step > 10:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run_of(tmp_path / "broken", RADIAL, clusters(), engine="native", callback=interrupt, **options)
    run_of(tmp_path / "broken", RADIAL, clusters(), resume=True)
    assert (tmp_path / "broken").read_bytes() == (tmp_path / "native").read_bytes()


def test_threads_share_the_same_steps(tmp_path, monkeypatch):
    options = {"epochs": 5, "batch": 21, "average": 0.9, "engine": "native", "optimizer": "adam"}
    alone = run_of(tmp_path / "1", NOISY, springs(50), **options)
    monkeypatch.setattr("emlpc.native.function.Function.threads", lambda *_: 3)
    assert_same_runs(run_of(tmp_path / "3", NOISY, springs(50), **options), alone, 1e-3)


def test_dropout_drops_at_its_rate_and_anew_in_each_step():
    """With inputs of 1 and targets of 0, a step's loss is the mean of its mask."""
    model = compiled("""
        model Masked over Trivial(1) {
          input x: 50*Scalar
          output y: 50*Scalar = dropout(x, 0.2)*param(Scalar)
        }""")
    params = {name: np.ones(weight.shape) for name, weight in model.network.graph.weights.items()}
    data, reports = {"x": np.ones((80, 50)), "y": np.zeros((80, 50))}, []
    options = {"epochs": 100, "lr": 1e-30, "validation": 0, "loss": {"y": "mae"}, "engine": "native"}
    emlpc.fit(model, data, params=params, callback=reports.append, **options)
    first, *means = (report.training for report in reports)
    assert first == pytest.approx(1) and len(means) == 100
    spread = (0.2 / 0.8 / 4000) ** 0.5  # of the mean of 4,000 independent masks
    assert abs(np.mean(means) - 1) < 4 * spread / 10
    assert np.std(means) == pytest.approx(spread, rel=0.3)


@pytest.mark.parametrize("lr", [1e-3, 1e30], ids=["at the start", "later"])
def test_what_is_not_finite_is_reported_alike(lr):
    source = LINE.replace(
        "linear(h, Scalar)", "log(linear(h, Scalar))" if lr < 1 else "exp(linear(h, Scalar))"
    )
    messages = []
    for engine in "native", "jax":
        with pytest.raises(emlpc.CompileError, match="log" if lr < 1 else "diverged") as caught:
            emlpc.fit(compiled(source), lines(40), lr=lr, epochs=50, engine=engine)
        messages.append(str(caught.value))
    assert messages[0] == messages[1]


def test_a_seed_gives_the_weights_of_the_package():
    model = compiled(NOISY)
    wanted = model.init(jax.random.key(2**31 - 1))
    np.testing.assert_equal(
        first_weights(model.network.graph.weights, 2**31 - 1, "float32"), jax.device_get(wanted)
    )


def test_a_run_resumes_on_the_engine_that_began_it(tmp_path):
    for engine, other in ("jax", "native"), ("native", "jax"):
        run_of(tmp_path / engine, LINE, lines(20), epochs=2, engine=engine)
        assert run_of(tmp_path / engine, LINE, lines(20), epochs=3, resume=True).settings.engine == engine
        with pytest.raises(emlpc.CompileError, match=f"has engine = {engine}, not {other}"):
            run_of(tmp_path / engine, LINE, lines(20), engine=other, resume=True)


def test_without_a_compiler(tmp_path, monkeypatch, caplog):
    run_of(tmp_path / "begun", LINE, lines(20), epochs=2, engine="native")
    monkeypatch.setenv("CC", str(tmp_path / "absent"))
    choice._can_build.cache_clear()
    for _ in range(2):
        assert run_of(tmp_path / "auto", LINE, lines(20), epochs=2).settings.engine == "jax"
    assert caplog.text.count("no C compiler") == 1
    with pytest.raises(emlpc.CompileError, match="needs a C compiler"):
        emlpc.fit(compiled(LINE), lines(20), engine="native")
    with pytest.raises(emlpc.CompileError, match="began on the native engine"):
        run_of(tmp_path / "begun", LINE, lines(20), resume=True)


def test_the_native_engine_refuses_a_solver():
    model = compiled("model Flow over O(2) { input x: V \n output rate: V = linear(x, V) }")
    with pytest.raises(emlpc.CompileError, match="cannot train with `--ode`"):
        emlpc.fit(model, {"x": np.ones((4, 3, 2))}, ode=0.1, engine="native")


def test_a_native_run_never_imports_jax(tmp_path):
    (tmp_path / "m.emlp").write_text(ROWS)
    np.savez(tmp_path / "d.npz", **rows())
    script = """
import sys
from emlpc.cli.main import main
main("train m.emlp d.npz --test d.npz -o m.safetensors --epochs 2 --skip-missing --json".split())
assert not {"jax", "optax"} & set(sys.modules)
"""
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    report = json.loads(done.stdout)
    assert report["engine"] == "native" and "accuracy" in report["test"]["sort"]
