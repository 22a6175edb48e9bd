"""The C target, for models without sets. `test_agreement.py` runs the examples."""

import json
import re
from dataclasses import replace

import numpy as np
import pytest

import emlpc
from emlpc import pipeline
from emlpc.backends.c.names import comment
from emlpc.cli.main import main
from emlpc.ir.scalers import Scaler
from emlpc.model import with_network
from emlpc.verify import perturbed
from tests.targets.c_programs import STRICT, CProgram, any_compiler, run, sanitized, tool, write
from tests.targets.cases import case, relative

LABELLED = """model M over O(3) {
  input v: 2*V
  input kind: OneOf(["a", "b", "c"])
  input other: OneOf(5)
  let h = linear(concat(norm(v), other), 19*Scalar, by=kind) |> relu
  output y: 3*Scalar = linear(h, 3*Scalar)
  output w: V = linear(v, V)
}"""

HOSTILE = ["*/ #error", "/* a", "??/", "a\\", "\n#error\n", "*\\\n/ #error", "\0", "é\u202e", "*//*/", '"']


@pytest.fixture(scope="module")
def labelled(tmp_path_factory):
    model, rng, compiler = emlpc.compile_source(LABELLED), np.random.default_rng(0), any_compiler()
    params = perturbed(model, rng, np.float32)
    x = np.column_stack([rng.normal(size=(601, 6)), rng.integers(3, size=601), rng.integers(5, size=601)])
    program = CProgram(tmp_path_factory.mktemp("c"), model, params, flags=sanitized(compiler))
    return program, x, np.asarray(model.apply(params, x))


@pytest.mark.parametrize("rows", [0, 1, 6, 7, 17, 33, 256, 259, 601])
def test_any_number_of_rows_stays_within_its_arrays(labelled, rows):
    program, x, wanted = labelled
    assert relative(program(x[:rows]), wanted[:rows]) < 1e-6


@pytest.mark.parametrize("rows", [2, 40])
@pytest.mark.parametrize("label", [-1, 3, 0.5, 1e30, -1e30, np.inf, np.nan])
def test_a_bad_label_gives_its_row_nan(labelled, rows, label):
    program, x, wanted = labelled
    x = x[:rows].copy()
    x[1, 6] = label
    y = program(x)
    assert np.isnan(y[1]).all()
    assert relative(np.delete(y, 1, 0), np.delete(wanted[:rows], 1, 0)) < 1e-6


@pytest.mark.parametrize("rows", [2, 40])
def test_nan_reaches_what_depends_on_it_and_no_more(labelled, rows):
    program, x, _ = labelled
    x = x[:rows].copy()
    x[1, 0] = np.nan
    assert np.argwhere(np.isnan(program(x))).tolist() == [[1, 0], [1, 1], [1, 2], [1, 3]]


def test_a_checkpoint_is_built_with_its_scalers_and_chosen_outputs(tmp_path, capsys):
    c = case("policy")
    scalers = {
        "body": Scaler(np.zeros(6), np.repeat([3.0, 0.25], 3)),
        "value": Scaler(np.array([-7.0]), np.array([40.0])),
    }
    model = with_network(c.model, scalers=scalers)
    model.save(tmp_path / "saved.safetensors", c.params)
    flags = "--target", "c", "--dtype", "float64", "--outputs", "value", "--json"
    assert main(["build", str(tmp_path / "saved.safetensors"), "-o", str(tmp_path / "model"), *flags]) == 0
    report = json.loads(capsys.readouterr().out)
    assert report["files"] == ["model.c", "model.h"] and report["trained"]

    program = CProgram(tmp_path / "direct", model.only("value"), c.params, "float64")
    source = (tmp_path / "model" / "model.c").read_text()
    assert source == (tmp_path / "direct" / "model.c").read_text()
    assert f"MODEL_WORKSPACE_BYTES {report['workspace_bytes']}\n" in program.header
    lengths = re.findall(r"real constant\d+\[(\d+)\]", source.partition("#if FAST_FORMS")[0])
    assert report["constant_bytes"] == 8 * sum(map(int, lengths)) > 0
    x = c.x * np.repeat([1.0, 3.0, 0.25], [24, 3, 3])
    assert relative(program(x), -7 + 40 * c.double[0][:, -1:]) < 1e-12


def test_float32_is_refused_for_an_input_that_it_would_round_away():
    graph = emlpc.compile_source(
        "model M over Trivial(1) { input t: Scalar  output y: Scalar = t }"
    ).network.graph
    scalers = {"t": Scaler(np.array(1.7e9), np.array(17.0))}
    with pytest.raises(emlpc.CompileError, match=r"(?s)rounds its changes away.*--dtype float64"):
        pipeline.package(graph, "c", scalers)
    assert "1700000000" in pipeline.package(graph, "c", scalers, dtype="float64").files["model.c"].decode()


def test_two_models_link_into_a_cpp_program_and_need_only_libm(tmp_path):
    sources = {"int": LABELLED, "class": "model M over O(2) { input x: V  output y: Scalar = exp(norm(x)) }"}
    for name, text in sources.items():
        write(tmp_path, pipeline.package(emlpc.compile_source(text).network.graph, "c", name=name).files)
        run(any_compiler(), *STRICT, "-fno-stack-protector", "-c", f"{name}.c", cwd=tmp_path)
        symbols = [
            line.split()[-2:] for line in run(tool("nm"), tmp_path / f"{name}.o").decode().splitlines()
        ]
        public = {symbol.lstrip("_") for kind, symbol in symbols if kind.isupper() and kind != "U"}
        assert public == {f"{name}_apply", f"{name}_workspace_bytes"}
        assert not [symbol for kind, symbol in symbols if kind in "bB" or "alloc" in symbol]
    (tmp_path / "main.cpp").write_text("""#include "int.h"
        #include "class.h"
        static char workspace[CLASS_WORKSPACE_BYTES];
        int main() {
          const float x[CLASS_INPUT_SIZE] = {0.6f, 0.8f};
          float y;
          class_apply(x, &y, 1, workspace);
          return !(y > 2.7182f && y < 2.7184f && int_workspace_bytes(1) > 0 && INT_IN_KIND == 6);
        }""")
    run(tool("c++"), *STRICT[1:], "main.cpp", "int.o", "class.o", "-o", "both", cwd=tmp_path)
    run(tmp_path / "both")


def test_no_text_leaves_its_comment(tmp_path):
    rng = np.random.default_rng(0)
    texts = ["".join(rng.choice([*"*/?\\ \n#a-"], 300)) for _ in range(200)]
    (tmp_path / "a.c").write_text("\n".join(comment(text) for text in [*HOSTILE, *texts]) + "\nint x;\n")
    assert run(any_compiler(), *STRICT, "-E", "-P", tmp_path / "a.c").split() == [b"int", b"x;"]


def test_names_from_a_source_or_a_checkpoint_stay_names(tmp_path):
    names = ["int", "NAN", "x", "X", "x_size", "_x", "x_", "real", "knots"]
    inputs = "\n".join(f"input {name}: Scalar" for name in names)
    total = " + ".join(f"{k}*{name}" for k, name in enumerate(names, 1))
    model = emlpc.compile_source(f"""model M over O(2) {{ {inputs}
      input label: OneOf(2)
      output size: 3*Scalar = concat({total}, label) }}""")
    graph, text = model.network.graph, " ".join(HOSTILE)
    inputs = {**graph.inputs, "label": replace(graph.inputs["label"], labels=(text, text[::-1]))}
    outputs = {text: replace(graph.outputs["size"], rep=text)}
    changes = {"inputs": inputs, "outputs": outputs, "results": {text: graph.results["size"]}}
    program = CProgram(
        tmp_path, with_network(model, graph=replace(graph, name=text, group=text, **changes)), {}
    )
    assert program(np.ones((1, 10))).tolist() == [[45, 0, 1]]
    macros = re.findall(r"#define MODEL_(\w+)", program.header)
    assert len(set(macros)) == len(macros) == 3 + 2 * 11


def test_the_folder_names_the_files(tmp_path, capsys):
    (tmp_path / "m.emlp").write_text("model M over O(2) { input x: V  output y: V = 2*x }")

    def build(folder):
        return main(["build", str(tmp_path / "m.emlp"), "--target", "c", "-o", str(tmp_path / folder)])

    assert build("3d net.v2") == 0 and (tmp_path / "3d net.v2" / "n3d_net_v2.h").exists()
    assert re.search(r"untrained(.|\n)*flash: \d+ bytes(.|\n)*RAM: .*\d+ bytes", capsys.readouterr().err)
    assert build("math") == 1 and "would hide" in capsys.readouterr().err


@pytest.mark.slow
@pytest.mark.parametrize("compiler", ["gcc", "clang"])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("native", [(), ("-march=native",)], ids=["plain", "native"])
@pytest.mark.parametrize("level", "0123")
def test_every_function_compiles_without_warnings(tmp_path, compiler, dtype, native, level):
    c = case("functions")
    program = CProgram(tmp_path, c.model, c.params, dtype, (f"-O{level}", *native), tool(compiler))
    for y in program(c.x), program(np.tile(c.x, (5, 1)))[-5:]:
        assert c.error(y) < (1e-5 if dtype == "float32" else 1e-12)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["policy", "actor"])
def test_it_runs_as_cortex_m4_code(tmp_path, name):
    """qemu runs the Thumb instructions as a Linux process, whose only system call writes the outputs."""
    c = case(name, full=True)
    write(tmp_path, pipeline.emit(c.model.network.graph, "c", None, c.params))
    (tmp_path / "main.c").write_text(f"""#include "model.h"
        static const float x[] = {{{", ".join(map(str, c.x.ravel()))}}};
        static float y[{c.probe.size}];
        static char workspace[MODEL_WORKSPACE_BYTES];
        __attribute__((naked)) void system_call(int a, void *b, int c, int number) {{
          __asm__("push {{r7, lr}}; mov r7, r3; svc 0; pop {{r7, pc}}");
        }}
        void _start(void) {{
          model_apply(x, y, {len(c.x)}, workspace);
          system_call(1, y, sizeof y, 4);
          system_call(0, 0, 0, 1);
        }}""")
    compiler = tool("arm-none-eabi-gcc"), "-Os", "-mcpu=cortex-m4", "-mfpu=fpv4-sp-d16", "-mfloat-abi=hard"
    run(*compiler, *STRICT, "-c", "model.c", cwd=tmp_path)
    run(*compiler, "-nostartfiles", "main.c", "model.o", "-lm", "-o", "program", cwd=tmp_path)
    printed = run(tool("qemu-arm"), tmp_path / "program")
    assert c.error(np.frombuffer(printed, np.float32).reshape(c.probe.shape)) < 1e-5
