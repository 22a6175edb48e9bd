"""Native code with wide layers: at each vector width, under the sanitizers, and given bad indices."""

import subprocess
from unittest.mock import patch

import numpy as np
import pytest

from emlpc.native import toolchain
from emlpc.native.function import BoundCall
from emlpc.native.network import NativeNetwork
from tests.compiler.harness import EXAMPLES, Case, slow_if
from tests.compiler.on_lattices import LatticeCase
from tests.compiler.random_programs import GROUPS, random_program, random_program_with_sets
from tests.compiler.with_sets import SetCase
from tests.native.checks import interpreted, needs_a_compiler, random_batch, run, with_gradients, worst
from tests.native.test_tables import SMOOTH, by_the_weights

pytestmark = needs_a_compiler

# With 12 or more channels, vectors run along them. None of these sizes fills a whole number of vectors.
MESSAGES = """model M over O(2) {
  set Node
  set Link from Node to Node
  input kind: OneOf(3) per Node
  input x: 2*V + Scalar per Node
  input way: V per Link
  let h = linear(x, 13*V + 13*Scalar, by=kind)
  let sent = couple(source(h, Link), way, Scalar + V)
  let gathered = sum(sent*tanh(linear(target(select(h, Scalar), Link), copies(sent)*Scalar)), Link)
  output y: 3*V per Node = linear(gathered, 3*V)
  output top: 13*Scalar = max(select(h, Scalar), Node)
}"""
CASES = {
    "messages": lambda: SetCase(MESSAGES, sizes=(2,)),
    "mace": lambda: SetCase(EXAMPLES / "mace.emlp", sizes=(2,), width=13),
    "nbody": lambda: SetCase(EXAMPLES / "nbody.emlp", sizes=(2,), width=19),
    "tagger": lambda: SetCase(EXAMPLES / "tagger.emlp", sizes=(2,), depth=1),
    "inertia": lambda: Case(EXAMPLES / "inertia.emlp", width=101),
    "cloud": lambda: Case(EXAMPLES / "cloud.emlp", n=1101),
    "graph": lambda: Case(EXAMPLES / "graph.emlp", n=35),
    "unet": lambda: LatticeCase(EXAMPLES / "unet.emlp", n=12, width=3),
}
SANITIZERS = "-O1", "-g", "-fsanitize=address,undefined,float-cast-overflow", "-fno-sanitize-recover=all"

# Each array, and the workspace, is a block of the heap of just its size.
DRIVER = """
#include <stdio.h>
#include <stdlib.h>
int model_run(const struct call *, int), model_bad_index(const struct call *);
ptrdiff_t model_workspace(const ptrdiff_t *, int);

static void *next_array(void) {
  size_t bytes;
  if (fread(&bytes, sizeof bytes, 1, stdin) != 1) return NULL;
  void *array = malloc(bytes);
  return fread(array, 1, bytes, stdin) == bytes ? array : NULL;
}

int main(void) {
  static void *arrays[10000];
  static struct call call = {arrays};
  call.sizes = next_array();
  for (int k = 0; (arrays[k] = next_array()); k++) continue;
  for (call.threads = 1; call.threads <= 3; call.threads += 2) {
    call.workspace = malloc(sizeof(real) * model_workspace(call.sizes, call.threads));
    if (model_bad_index(&call)) return 2;
    printf("%d ", run_in_team(model_run, &call));
    free(call.workspace);
  }
}
"""


def batches(case):
    sizes = [(7, 0, 1, 13, 2, 11, 5), (0,), ()] if isinstance(case, SetCase) else [37, 1, 0]
    return [random_batch(case, rows) for rows in sizes]


def assert_clean(case, batches, folder, results=with_gradients):
    """Make each call of the engine again, in a program of its own that is built with the sanitizers."""
    native = NativeNetwork(case.model.network.graph, np.float32, results=results)
    with (
        patch.object(toolchain, "library", side_effect=toolchain.library) as library,
        patch.object(BoundCall, "__call__", autospec=True, side_effect=BoundCall.__call__) as called,
    ):
        for batch in batches:
            run(native, case, batch)
    calls = [call.args[0] for call in called.call_args_list]
    forms = dict.fromkeys(call.function for call in calls)
    for function, compiled in zip(forms, library.call_args_list, strict=True):
        sources = [unit.source + "".join((unit.kernels or {}).values()) for unit in compiled.args[0]]
        sources = [source + DRIVER * ("int run_in_team" in source) for source in sources]
        paths = [folder / f"{k}.c" for k in range(len(sources))]
        for path, source in zip(paths, sources, strict=True):
            path.write_text(source, "utf-8")
        command = [*toolchain.find_compiler().command, *SANITIZERS, *paths, "-lm", "-o", folder / "driver"]
        built = subprocess.run(command, capture_output=True, text=True)
        if "cannot find" in built.stderr:
            pytest.skip("the compiler lacks the sanitizers' libraries")
        assert built.returncode == 0, built.stderr
        for call in (call for call in calls if call.function is function):
            parts = [bytes(call._sizes), *(array.tobytes() for array in call.arrays)]
            data = b"".join(np.uintp(len(part)).tobytes() + part for part in parts)
            done = subprocess.run(folder / "driver", input=data, capture_output=True)
            assert (done.returncode, done.stderr, len(done.stdout.split())) == (0, b"", 2)


@pytest.mark.parametrize("name", [pytest.param(name, marks=slow_if(name != "messages")) for name in CASES])
def test_wide_layers_in_float32(name):
    case = CASES[name]()
    native = NativeNetwork(case.model.network.graph, np.float32, results=with_gradients, tables=False)
    exact = NativeNetwork(case.model.network.graph, np.float64, results=with_gradients)
    for batch in batches(case):
        wanted = interpreted(case, batch)
        assert worst(run(exact, case, batch, threads=2), wanted) < 1e-9
        found = run(native, case, batch, threads=3)
        assert worst(found, wanted) < 1e-3
        again = run(native, case, batch, threads=3)
        assert all(np.array_equal(found[key], again[key]) for key in found)


@pytest.mark.slow
@pytest.mark.parametrize("compiler", ["gcc", "clang"])
@pytest.mark.parametrize("vector_bytes", [4, 16, 32, 64])
def test_any_width_of_vectors_under_either_compiler(compiler, vector_bytes, monkeypatch):
    monkeypatch.setenv("CC", f"{compiler} -DVECTOR_BYTES={vector_bytes}")
    if not toolchain.find_compiler():
        pytest.skip(f"{compiler} is not installed")
    case = CASES["messages"]()
    native = NativeNetwork(case.graph, np.float32, results=with_gradients)
    for batch in batches(case):
        assert worst(run(native, case, batch, threads=2), interpreted(case, batch)) < 1e-4


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_wide_layers_under_the_sanitizers(name, tmp_path):
    case = CASES[name]()
    assert_clean(case, batches(case), tmp_path, by_the_weights)


@pytest.mark.slow
@pytest.mark.parametrize("group", ["D(3)", "O(3)", "S(3) * O(2)"])
def test_random_programs_under_the_sanitizers(group, tmp_path):
    assert group in GROUPS
    for case in Case(random_program(group, 2)), SetCase(random_program_with_sets(group, 2), sizes=(1,)):
        assert_clean(case, batches(case), tmp_path)


@pytest.mark.slow
def test_tables_under_the_sanitizers(tmp_path):
    case = SetCase(SMOOTH, sizes=(2,))
    spoiled = [random_batch(case, (40,)) for _ in range(4)]
    for batch, number in zip(spoiled, [0, 1e30, np.inf, np.nan], strict=True):
        batch["position"][3] = number
    assert_clean(case, spoiled, tmp_path, by_the_weights)


@pytest.fixture(scope="module")
def messages():
    case = CASES["messages"]()
    return case, NativeNetwork(case.graph, np.float32, weights=case.params)


@pytest.mark.parametrize("index", [-1, 100, 2**32, 0.5, np.nan])
@pytest.mark.parametrize("name", ["kind", "Node.sample", "Link.source", "Link.target"])
def test_an_index_outside_its_set_is_refused(messages, name, index):
    case, native = messages
    batch = random_batch(case, (4, 5))
    batch[name] = batch[name].astype(type(index))
    batch[name][-1] = index
    with pytest.raises(IndexError, match=name):
        native(batch)


def test_a_nan_reaches_just_the_results_that_it_does_in_numpy(messages):
    case, native = messages
    batch = random_batch(case, (9, 9))
    batch["x"][4, -1] = np.nan
    found, wanted = native(batch), interpreted(case, batch, lambda program: program.outputs)
    for name, y in wanted.items():
        assert np.isnan(y).any() and not np.isnan(y).all()
        assert np.array_equal(np.isnan(found[name]), np.isnan(y))
