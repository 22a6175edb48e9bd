"""The C target, for models with sets."""

import jax
import numpy as np
import pytest

import emlpc
from emlpc.ir.sets import Listed
from emlpc.samples.joining import split
from emlpc.symmetries import as_given, random_sample, with_sorted_edges
from emlpc.verify import perturbed
from tests.compiler.harness import relative
from tests.compiler.test_attention import CASES, on_sets
from tests.compiler.test_sets import MODELS
from tests.compiler.with_sets import SetCase
from tests.targets.c_programs import STRICT, CProgram, any_compiler, run, sanitized, tool, write
from tests.targets.programs import EXAMPLES

SMALL = MODELS | {f"attention, {name}": on_sets(*arguments) for name, arguments in CASES.items()}
WITH_SETS = [path.stem for path in sorted(EXAMPLES.glob("*.emlp")) if "\n  set " in path.read_text("utf-8")]

# It has all that the entry points make or check: a table, attention's pairs, labels and a mean of points.
EVERYTHING = """model M over O(3) {
  set Atom
  input kind: OneOf(3) per Atom
  input position: Point(V) per Atom
  input cell: 3*V
  set Bond = neighbours(position, 1.5, cell)
  let radial = mlp(mlp(norm(offsets(Bond)), 16), 16) |> linear(2*Scalar)
  let h = sum(radial*source(linear(kind, 2*Scalar), Bond), Bond)/8
  output energy: Scalar = sum(linear(attention(h, h, h, Atom), Scalar), Atom)
  output forces: V per Atom = -grad(energy, position)
  input unwrapped: Point(V) per Atom
  output centre: Point(V) = mean(unwrapped, Atom)
}"""


def cluster(count, rng):
    position, kind = rng.uniform(0, 3, (count, 3)), rng.integers(3, size=count)
    return {"kind": kind, "position": position, "unwrapped": position, "cell": np.diag([3.0, 3.0, 0.0])}


def worst_error(program, samples, wanted):
    members, arrays = program.batch(samples)
    interface = program.interface
    listed = [name for name, one in interface.sets.items() if isinstance(one, Listed)]
    orders = {name: np.argsort(arrays[f"{name}.target"]) for name in listed}  # a caller must sort them
    for name, order in orders.items():
        inputs = [f"in_{key}" for key, port in interface.inputs.items() if port.per == name]
        members |= {key: members[key][order] for key in (f"{name}_source", f"{name}_target", *inputs)}
    status, outputs = program.apply(members)
    assert status == "OK"
    for name, port in interface.outputs.items():
        if port.per in orders:
            outputs[name] = outputs[name][np.argsort(orders[port.per])]
    found = [with_sorted_edges(program.graph, y) for y in split(interface, arrays, outputs)]
    return np.max([relative(*([y[k] for y in side] for side in (found, wanted))) for k in outputs])


def by_jax(model, params, samples):
    with jax.enable_x64(True):
        found = emlpc.predict(model, jax.tree.map(np.float64, params), samples, engine="jax")
    return [with_sorted_edges(model.network.graph, y) for y in found]


@pytest.fixture(scope="module")
def everything(tmp_path_factory):
    model, compiler = emlpc.compile_source(EVERYTHING), any_compiler()
    params = perturbed(model, np.random.default_rng(0), np.float32)
    return model, params, CProgram(tmp_path_factory.mktemp("c"), model, params, flags=sanitized(compiler))


def test_batches_with_many_edges_and_with_none_agree_with_jax(everything):
    model, params, program = everything
    rng = np.random.default_rng(1)
    samples = [cluster(count, rng) for count in (1, 3, 37, 101)]
    wanted = by_jax(model, params, samples)
    assert "tabulated_call" in (program.path.parent / "model.c").read_text()
    assert [program.batch(part)[0]["Bond_count"] > 0 for part in (samples[:1], samples)] == [False, True]
    for part in slice(0, 1), slice(0, 2), slice(2, 3), slice(None):
        assert worst_error(program, samples[part], wanted[part]) < 2e-5
    assert program.apply(program.batch(samples, 0)[0])[0] == "OK"


def test_one_sample_needs_no_array_of_samples(everything):
    *_, program = everything
    members, _ = program.batch([cluster(9, np.random.default_rng(2))])
    np.testing.assert_equal(program.apply(members | {"Atom_sample": None}), program.apply(members))


def test_nan_stays_in_its_sample_though_a_table_spans_them_all(everything):
    *_, program = everything
    members, _ = program.batch([cluster(count, np.random.default_rng(3)) for count in (40, 60)])
    _, before = program.apply(members)
    members["in_position"][0, 0] = np.nan
    status, after = program.apply(members)
    assert status == "OK" and np.isnan(after["energy"][0]).all()
    assert relative(after["forces"][40:], before["forces"][40:]) < 2e-5


@pytest.mark.slow
@pytest.mark.parametrize("compiler", ["gcc", "clang"])
def test_tables_and_their_guards_survive_unsafe_maths(compiler, everything, tmp_path):
    model, params, _ = everything
    flags = "-O2", "-march=native", "-funsafe-math-optimizations"
    program = CProgram(tmp_path / "both", model, params, flags=flags, compiler=tool(compiler))
    exact = CProgram(tmp_path / "exact", model, params, flags=(*flags, "-DEMLPC_SMALL"), compiler=compiler)
    samples = [cluster(count, np.random.default_rng(3)) for count in (40, 60)]
    assert worst_error(program, samples, by_jax(model, params, samples)) < 2e-5
    forces = [one.apply(program.batch(samples)[0])[1]["forces"] for one in (program, exact)]
    assert not np.array_equal(*forces)  # so a table was used
    test_nan_stays_in_its_sample_though_a_table_spans_them_all([program])


def changed(place, value):
    def change(array):
        array[place] = value
        return array

    return change


@pytest.mark.parametrize(
    ("member", "change", "status"),
    [
        ("Bond_source", changed(3, -1), "BAD_INDEX"),
        ("Bond_source", changed(3, 20), "BAD_INDEX"),
        ("Bond_target", changed(-1, 2**31 - 1), "BAD_INDEX"),
        ("Atom_sample", changed(-1, 2), "BAD_INDEX"),
        ("Atom_sample", changed(0, -(2**31)), "BAD_INDEX"),
        ("Bond_target", changed(0, 9), "UNSORTED"),
        ("Atom_sample", changed(0, 1), "UNSORTED"),
        ("Bond_source", changed(0, 19), "ACROSS_SAMPLES"),
        ("in_kind", changed(5, 3), "BAD_LABEL"),
        ("in_kind", changed(5, -1), "BAD_LABEL"),
        ("Atom_sample", changed(..., 0), "EMPTY_SET"),
        ("Atom_sample", lambda _: None, "MISSING"),
        ("Bond_shift", lambda _: None, "MISSING"),
        ("out_forces", lambda _: None, "MISSING"),
        ("Bond_count", lambda _: 2**31, "TOO_LARGE"),
        ("Atom_count", lambda _: 2**64 - 1, "TOO_LARGE"),
    ],
)
def test_a_bad_batch_gets_a_status_and_no_outputs(everything, member, change, status):
    *_, program = everything
    members, _ = program.batch([cluster(10, np.random.default_rng(4))] * 2)
    found, outputs = program.apply(members | {member: change(members[member])})
    assert found == status
    assert all(np.isnan(y).all() for y in outputs.values())


def test_sets_and_ports_may_be_named_as_c_names_things(tmp_path):
    model = emlpc.compile_source("""model M over O(2) {
      set out
      set int from out to out
      input knots: Scalar per out
      input knots_: Scalar per out
      output count: Scalar per out = sum(source(knots - knots_, int), int)
    }""")
    write(tmp_path, emlpc.pipeline.emit(model.network.graph, "c"))
    run(any_compiler(), *STRICT, "-fsyntax-only", tmp_path / "model.c")
    run(tool("c++"), *STRICT[1:], "-fsyntax-only", "-x", "c++", tmp_path / "model.h")
    assert "float *out_count_2;" in (tmp_path / "model.h").read_text()


@pytest.mark.slow
@pytest.mark.parametrize("name", SMALL)
def test_small_models_agree_with_the_oracle_under_the_sanitizers(tmp_path, name):
    with jax.enable_x64(True):
        case = SetCase(SMALL[name])
        program = CProgram(tmp_path, case.model, case.params, "float64", sanitized(any_compiler()))
        wanted = [case.reference(case.params, x) for x in case.samples]
    assert worst_error(program, [as_given(case.graph, x) for x in case.samples], wanted) < 1e-10


@pytest.mark.slow
@pytest.mark.parametrize("name", WITH_SETS)
def test_the_examples_agree_with_jax(tmp_path, name):
    model, rng = emlpc.compile(EXAMPLES / f"{name}.emlp"), np.random.default_rng(0)
    params = perturbed(model, rng, np.float32)
    samples = [as_given(model.network.graph, random_sample(model, rng, count)) for count in (7, 1, 18)]
    program = CProgram(tmp_path, model, params, flags=("-O1", "-march=native"))
    assert worst_error(program, samples, by_jax(model, params, samples)) < 1e-4


@pytest.mark.slow
@pytest.mark.parametrize("compiler", ["gcc", "clang"])
@pytest.mark.parametrize("native", [(), ("-march=native",)], ids=["plain", "native"])
@pytest.mark.parametrize("level", "0123")
def test_it_compiles_without_warnings(everything, tmp_path, compiler, native, level):
    source = everything[2].path.parent / "model.c"
    run(tool(compiler), *STRICT, f"-O{level}", *native, "-c", source, "-o", tmp_path / "model.o")
