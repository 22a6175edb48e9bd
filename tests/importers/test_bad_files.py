"""A file is only data. Whatever it holds, the answer is a model or a clear error."""

import io
import os
import pickle
import sys
import zipfile
from collections import OrderedDict
from copy import deepcopy
from random import Random

import numpy as np
import pytest

import emlpc
from emlpc.importers.archives import Archive, entries
from emlpc.importers.pickles import STORED, Call, unpickled

pytest.importorskip("ase")
from tests.importers.files import HEADS, MAKERS, module, torch_bytes

each_family = pytest.mark.parametrize("family", MAKERS)
each_effort = pytest.mark.parametrize("count", [20, pytest.param(300, marks=pytest.mark.slow)])

ODD_VALUES = (
    *(
        None,
        True,
        -1,
        0,
        1,
        3,
        2**16,
        2**70,
        10**400,
        0.5,
        1e300,
        float("nan"),
        b"x",
        "",
        "9x9e",
        '")\n}\nimport x',
    ),
    *([], [[]], (1, 2), {}, {1: 2}, Call("os.system"), Call("mace.MACE", ()), module("Other")),
    *(np.zeros(0), np.array(np.inf), np.full(3, np.nan), np.full(5, 1e300), np.ones((2, 2))),
)


@pytest.fixture
def outcome(tmp_path):
    """The error from importing some bytes, or else an empty text."""

    def of(data, family=None):
        (tmp_path / "file").write_bytes(data)
        try:
            _, params = emlpc.import_model(tmp_path / "file", head=HEADS.get(family))
        except emlpc.CompileError as error:
            assert f"cannot import `{tmp_path / 'file'}`" in str(error) and len(str(error)) < 1000
            return str(error)
        assert all(np.isfinite(x).all() for x in params.values())
        return ""

    return of


def saved(save, *values):
    save(buffer := io.BytesIO(), *values)
    return buffer.getvalue()


@pytest.mark.parametrize(
    "data",
    [b"", b"<html>", b"{}\n", b'{"a": ' * 10**5, saved(np.savez, 1), pickle.dumps({}), torch_bytes({"w": 1})],
    ids=range(7),
)
def test_a_foreign_file_is_refused(outcome, data):
    assert "is not a model of Nequix, SevenNet or MACE" in outcome(data)


@each_family
def test_a_cut_file_is_refused(outcome, family):
    made = MAKERS[family]()
    whole = made.encode(made.contents)
    for end in np.linspace(0, len(whole) - 1, 40).astype(int):
        assert "E0450" in outcome(whole[:end], family)


def test_a_file_that_would_fill_the_memory_is_refused_before_it_does(outcome):
    made = MAKERS["sevennet"]()
    with zipfile.ZipFile(buffer := io.BytesIO(made.encode(made.contents)), "a") as archive:
        archive.getinfo("model/data/0").file_size = 2**40
        archive.writestr("model/more", b"")
    assert "--max-load-bytes" in outcome(buffer.getvalue(), "sevennet")

    stored = Call(STORED, ("storage", Call("torch.DoubleStorage"), "0", "cpu", 1))
    repeated = Call("torch._utils._rebuild_tensor_v2", (stored, 0, (2**30, 2**30), (0, 0)))
    made.contents["model_state_dict"]["rescale_atomic_energy.scale"] = repeated
    assert "larger than its data" in outcome(made.encode(made.contents), "sevennet")

    made = MAKERS["nequix"]()
    made.contents[0] |= {"radial_basis_size": 2**16, "radial_mlp_size": 2**16}
    header = {"descr": "<f8", "fortran_order": False, "shape": (2**16, 2**16)}
    data = made.encode(made.contents[:2]) + saved(np.lib.format.write_array_header_1_0, header)
    assert "--max-load-bytes" in outcome(data)


@pytest.mark.parametrize("protocol", range(pickle.HIGHEST_PROTOCOL + 1))
def test_a_pickle_is_read_as_data_and_nothing_in_it_is_run(outcome, tmp_path, protocol):
    class Marking:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    plain = {"a": [1, -(2**70), 0.5, None, True, "é"], 2: ((), (1,), (1, 2, 3, 4))}
    *found, ordered, marking = unpickled(pickle.dumps([plain, OrderedDict(a=1), Marking()], protocol))
    assert found == [plain] and entries(ordered) == {"a": 1} and marking.kind == "mkdir"
    assert outcome(torch_bytes(None, **{"data.pkl": pickle.dumps(Marking(), protocol)}))
    assert outcome(torch_bytes(Call("this.s", ()))) and "this" not in sys.modules
    assert not (tmp_path / "ran").exists()


def test_tensors_are_read_as_pytorch_wrote_them():
    torch = pytest.importorskip("torch")
    whole = torch.arange(24.0).reshape(4, 6)
    tensors = [whole, whole.T[1::2, 1:], torch.nn.Parameter(whole.double()), torch.tensor(3), whole[:0]]
    torch.save(tensors, buffer := io.BytesIO())
    archive = Archive(buffer)
    for pickled, tensor in zip(archive.root, tensors, strict=True):
        np.testing.assert_array_equal(archive.array(pickled), tensor.detach().double().numpy(), strict=True)


def test_what_is_not_supported_is_refused_by_name(outcome):
    def parts(block):
        return block.state["_modules"]

    root = MAKERS["mace"]().contents
    parts(root)["joint_embedding"] = module("Other")
    assert "'joint_embedding' is not supported" in outcome(torch_bytes(root))
    parts(parts(root)["interactions"])["1"].name = "mace.RealAgnosticAttResidualInteractionBlock"
    assert "AttResidualInteractionBlock', at `interactions.1`" in outcome(torch_bytes(root))

    root = MAKERS["sevennet"]().contents
    root["model_state_dict"]["charge.weight"] = np.ones(3)
    assert "'charge.weight' is not supported" in outcome(torch_bytes(root), "sevennet")
    root["config"]["act_radial"] = "mish"
    assert "`act_radial` = 'mish' is not supported" in outcome(torch_bytes(root), "sevennet")

    made = MAKERS["nequix"]()
    assert "more arrays" in outcome(made.encode([*made.contents, np.ones(3)]))


def places(value):
    """Yield each list or dict within a value, with each of its keys. A `Call`'s arguments become a list."""
    if isinstance(value, Call):
        value.arguments = value.arguments and list(value.arguments)
        yield from places([value.arguments, value.state])
    elif isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from places(value[key])


@each_family
@each_effort
def test_odd_values_give_a_model_or_an_error(outcome, family, count):
    made, rng, refused = MAKERS[family](), Random(count), 0
    for _ in range(count):
        contents = deepcopy(made.contents)
        holder, key = rng.choice([*places(contents)])
        if rng.random() < 0.1:
            del holder[key]
        else:
            holder[key] = rng.choice(ODD_VALUES)
        refused += bool(outcome(made.encode(contents), family))
    assert refused > count / 3


@each_family
@each_effort
def test_changed_bytes_give_a_model_or_an_error(outcome, family, count):
    """A zip file's sums would catch most changes, so every other one is made to the pickle within."""
    made, rng, refused = MAKERS[family](), Random(count), 0
    whole = made.encode(made.contents)
    for k in range(count):
        is_within = k % 2 and family != "nequix"
        data = bytearray(zipfile.ZipFile(io.BytesIO(whole)).read("model/data.pkl") if is_within else whole)
        for _ in range(rng.randint(1, 3)):
            data[rng.randrange(len(data))] = rng.randrange(256)
        changed = torch_bytes(made.contents, **{"data.pkl": bytes(data)}) if is_within else data
        refused += bool(outcome(changed, family))
    assert refused > count / 3
