"""Whatever a file holds, it loads as a model that builds, or is refused with a message."""

import ast
import json
import random

import jax
import numpy as np
import pytest
from safetensors.numpy import save_file

import emlpc
from emlpc import pipeline
from emlpc.backends.loader import import_package
from emlpc.checkpoint.file import pack, unpack
from emlpc.cli.main import main
from tests.checkpoint.saved import SOURCES, edit, save
from tests.checkpoint.test_round_trip import FIRST_VERSION

ODD_VALUES = [
    None,
    True,
    -1,
    0,
    1,
    2,
    3,
    10**6,
    2**52,
    10**30,
    0.0,
    0.5,
    -1e308,
    "",
    "x",
    "left",
    "\ud800",
    [],
    {},
    [0],
    [[]],
]
INJECTION = "\"\"\"'''\\\n);hacked=1#\r\x0c${trained}"


def refusal(path):
    with pytest.raises(emlpc.CompileError) as raised:
        emlpc.load(path)
    [diagnostic] = raised.value.diagnostics
    assert str(path) in diagnostic.message
    return diagnostic.message


def test_a_file_cut_anywhere_is_refused(tmp_path):
    content = save("sets", path := tmp_path / "m").read_bytes()
    for size in (0, 5, 8, 9, *range(10, len(content), 499), len(content) - 1):
        path.write_bytes(content[:size])
        assert ("cut short" if size > 8 else "not a checkpoint") in refusal(path)


def test_a_flipped_bit_anywhere_is_noticed(tmp_path):
    content, rng = save("motions", path := tmp_path / "m").read_bytes(), random.Random(0)
    for place in rng.sample([k for k, byte in enumerate(content) if byte != ord(" ")], 300):
        changed = bytearray(content)
        changed[place] ^= 1 << rng.randrange(8)
        path.write_bytes(changed)
        refusal(path)


@pytest.mark.parametrize(
    ("metadata", "message"),
    [
        (None, "emlpc did not write"),
        ({"emlpc": json.dumps({"version": 4})}, "format version 4, and this emlpc reads up to version 3"),
        ({"emlpc": "{"}, "not JSON"),
        ({"emlpc": "[" * 100_000}, "not JSON"),
        ({"emlpc": "[]"}, "no format version"),
        ({"emlpc": json.dumps({"version": 1})}, "checksum"),
    ],
)
def test_foreign_and_newer_files(metadata, message, tmp_path):
    save_file({"w": np.zeros(3)}, tmp_path / "m", metadata)
    assert message in refusal(tmp_path / "m")


def test_other_files_and_folders(tmp_path, capsys):
    np.savez(tmp_path / "data.npz", x=np.zeros(3))
    assert "not a checkpoint" in refusal(tmp_path / "data.npz")
    assert "cannot read" in refusal(tmp_path / "absent")
    assert "cannot read" in refusal(tmp_path)
    (tmp_path / "m.safetensors").write_text("model")
    assert main(["build", str(tmp_path / "m.safetensors")]) == 1
    assert "E0402" in capsys.readouterr().err


def places(data):
    """Every (container, key) of a JSON value."""
    for key, value in list(data.items() if isinstance(data, dict) else enumerate(data)):
        yield data, key
        if isinstance(value, dict | list):
            yield from places(value)


def mutate(description, arrays, rng):
    container, key = rng.choice(spots := list(places(description)))
    value = container[key]
    match rng.randrange(6):
        case 0:
            container[key] = rng.choice(ODD_VALUES)
        case 1 if isinstance(value, list) and value:
            rng.choice([value.pop, value.reverse, lambda: value.append(value[0])])()
        case 2:
            array = arrays[name := rng.choice(sorted(arrays))]
            changed = rng.choice(
                [array[:0], array[1:], array.T, array[None], array * 0, array * 3, -array]
                if array.ndim
                else [-array]
            )
            arrays[name] = np.ascontiguousarray(changed)
        case _ if type(value) is int:
            container[key] = rng.choice([value - 1, value + 1, 2 * value, 0, 1])
        case _:  # a value that is right in another place
            container[key] = json.loads(json.dumps(rng.choice([c[k] for c, k in spots if k == key])))


# A model with -1e308 as an exponent, a scale or a constant is valid. JAX warns as it rounds that to float32.
@pytest.mark.filterwarnings("ignore:overflow encountered in cast:RuntimeWarning:jax.*")
@pytest.mark.parametrize("name", [*SOURCES, "trained"])
@pytest.mark.parametrize(
    ("rounds", "traced"), [(30, False), pytest.param(3000, True, marks=pytest.mark.slow)]
)
def test_mutated_files_build_or_are_refused(name, rounds, traced, tmp_path):
    original, arrays, version = unpack(FIRST_VERSION if name == "trained" else save(name, tmp_path / "m"))
    outcomes = set()
    for seed in range(rounds):
        description, changed = json.loads(json.dumps(original)), dict(arrays)
        mutate(description, changed, random.Random(seed))
        (tmp_path / "m").write_bytes(pack(description, changed, version))
        try:
            model, params = emlpc.load(tmp_path / "m")
            files = pipeline.emit(model.network.graph, "jax", model.network.scalers, params)
        except emlpc.CompileError as error:
            outcomes.add(str(error)[:5])
            continue
        outcomes.add("built")
        ast.parse(files["__init__.py"])
        if traced:
            result = jax.eval_shape(import_package(files).apply, params, np.zeros((2, model.input_rep.size)))
            assert result.shape == (2, model.output_rep.size)
    assert outcomes == {"error", "built"}


def test_a_coupling_without_its_tensor_sums_and_broadcasts_fibres(tmp_path):
    description, arrays, version = unpack(save("tensors", path := tmp_path / "m"))
    couplings = [op for op, key in places(description) if key == "tensor" and op[key] is not None]
    assert couplings
    for op in couplings:
        tensor, op["tensor"] = op["tensor"], None
        path.write_bytes(pack(description, arrays, version))
        op["tensor"] = tensor
        model, params = emlpc.load(path)
        result = jax.eval_shape(model.apply, params, np.zeros((2, model.input_rep.size)))
        assert result.shape == (2, model.output_rep.size)


def test_no_text_in_a_file_becomes_code(tmp_path):
    content, built = save("sets", path := tmp_path / "m").read_bytes(), 0
    texts = {c[k] for c, k in places(unpack(path)[0]) if isinstance(c[k], str)}
    for text in sorted(text for text in texts if not text.startswith("arrays/")):
        for payload in INJECTION, "".join(filter(str.isprintable, INJECTION)):

            def inject(description, arrays, old=text, new=text + payload):
                changed = json.dumps(description).replace(json.dumps(old), json.dumps(new))
                description.update(json.loads(changed))
                if f"weights/{old}" in arrays:
                    arrays[f"weights/{new}"] = arrays[f"weights/{old}"]

            path.write_bytes(content)
            try:
                model, _ = emlpc.load(edit(path, inject))
            except emlpc.CompileError:
                continue
            tree = ast.parse(pipeline.emit(model.network.graph)["__init__.py"])
            assert "hacked" not in {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}
            built += 1
    assert built > 10


def test_a_block_of_absurd_size_is_refused_by_a_limit(tmp_path):
    def enlarge(description, _):
        description["graph"]["blocks"][0]["shape"]["copies"] = 2**50

    with pytest.raises(emlpc.CompileError, match="--max-dense-bytes"):
        emlpc.load(edit(save("sets", tmp_path / "m"), enlarge))
