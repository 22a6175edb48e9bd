import json
import re
from itertools import pairwise
from pathlib import Path
from xml.etree import ElementTree

import pytest

from emlpc.cli.main import main

EXAMPLES = Path(__file__).parents[2] / "examples"

SOURCE = """model M over O(3) {
  input mass: 2*Scalar
  input position: 4*V
  let h = concat(mass, position) |> linear(8*V + 3*Det + 5*Scalar)
  output y: V = linear(h, V)
  output z: 2*Scalar = linear(h, 2*Scalar)
}"""


@pytest.fixture
def file(tmp_path):
    (tmp_path / "m.emlp").write_text(SOURCE)
    return str(tmp_path / "m.emlp")


def explained(capsys, *args):
    assert main(["explain", *map(str, args), "--json"]) == 0
    return json.loads(capsys.readouterr().out)


def test_the_figures_of_a_small_model(file, capsys):
    found = explained(capsys, file)
    slices = [(part["name"], part["start"], part["stop"]) for part in found["inputs"] + found["outputs"]]
    assert slices == [("mass", 0, 2), ("position", 2, 14), ("y", 0, 3), ("z", 3, 5)]
    [row] = (row for row in found["layers"] if row["name"] == "h/linear0")
    assert (row["blocks"], row["dropped"], row["lowering"]) == (["8×3", "5×1"], ["3*Det"], ["matmul"])
    assert (row["weights"], row["dense"]) == (4 * 8 + 2 * 5 + 5, (14 + 1) * 32)
    assert row["flops"] == 2 * (4 * 8 * 3 + 2 * 5) + 5
    assert found["weights"] == row["weights"] + 8 + 5 * 2 + 2


def test_the_table_shows_them(file, capsys):
    assert main(["explain", file]) == 0
    text = capsys.readouterr().out
    assert all(
        part in text for part in ("x[2:14]", "8*V + 3*Det + 5*Scalar", "dropped: 3*Det", "480", "matmul")
    )


@pytest.mark.parametrize(("name", "way"), [("graph", "means"), ("gcnn", "convolution"), ("waveform", "FFT")])
def test_the_specialised_lowerings_are_named(name, way, capsys):
    assert any(way in row["lowering"] for row in explained(capsys, EXAMPLES / f"{name}.emlp")["layers"])


def test_a_shared_weight_counts_once(capsys):
    found = explained(capsys, EXAMPLES / "elastic.emlp")
    assert 2 * found["weights"] == sum(row["weights"] for row in found["layers"])


@pytest.mark.parametrize(
    ("stage", "has", "lacks"),
    [
        ("tree", "Pipeline(", "%0"),
        ("typed", "Linear(bias=True", "Slot"),
        ("split", "linear0 3*Det", "Einsum"),
        ("blocks", "weight h/linear0/V->V", "Einsum"),
        ("tensors", "Einsum(", "Slot"),
    ],
)
def test_each_stage_can_be_dumped(file, stage, has, lacks, capsys):
    Path(file).write_text(SOURCE.replace("linear(h, 2*Scalar)", "linear(norm(h), 2*Scalar)"))
    assert main(["explain", file, "--dump", stage]) == 0
    text = capsys.readouterr().out
    assert has in text and lacks not in text


def test_the_picture_has_a_box_for_each_layer_and_none_overlap(tmp_path, capsys):
    found = explained(capsys, EXAMPLES / "jets.emlp", "--graph", tmp_path / "g.svg", "--unfold")
    shapes = ElementTree.parse(tmp_path / "g.svg").getroot()
    boxes = [[float(box.get(k)) for k in ("y", "x", "width")] for box in shapes if box.get("rx")]
    assert len(boxes) == len(found["layers"])
    boxes.sort()
    assert all(a[0] < b[0] or a[1] + a[2] < b[1] for a, b in pairwise(boxes))


def test_a_string_stays_text_in_the_picture(tmp_path, capsys):
    source = (
        'group G(s) on 1 { discrete [[-1]] }  model M over G("<script>&") { input x: V  output y: V = x }'
    )
    (tmp_path / "m.emlp").write_text(source)
    explained(capsys, tmp_path / "m.emlp", "--graph", tmp_path / "g.svg")
    shapes = ElementTree.parse(tmp_path / "g.svg").getroot()
    assert any("<script>&" in (shape.text or "") for shape in shapes)


def test_each_call_of_a_layer_is_one_row_and_one_box_unless_unfolded(tmp_path, capsys):
    (tmp_path / "m.emlp").write_text("""layer inner(x) { return x |> linear(4*V) |> linear(2*V) }
      layer both(x) { let h = inner(x)  return [h, norm(inner(h))] }
      model M over O(3) {
        input x: 2*V
        let twice = shared { inner }
        let h, s = both(twice(twice(x)))
        output y: 2*V = h * s
      }""")

    def rows(*flags):
        assert main(["explain", str(tmp_path / "m.emlp"), "--graph", str(tmp_path / "g.svg"), *flags]) == 0
        lines = capsys.readouterr().out.split("─\n")[1].split("\n\n")[0].splitlines()
        assert len(lines) == sum(
            bool(box.get("rx")) for box in ElementTree.parse(tmp_path / "g.svg").getroot()
        )
        return [re.split("  +", line) for line in lines]

    folded = rows()
    assert [row[0] for row in folded] == ["x", *["twice/inner0"] * 2, "h/both0", "y/multiply0", "y"]
    assert folded[3][1:4] == ["2*V, 2*Scalar", "2×3 2×1", "32"]
    assert len(rows("--unfold")) == len(explained(capsys, tmp_path / "m.emlp")["layers"]) == 12


def test_the_subgroup_of_a_steerable_model_is_named(capsys):
    assert main(["explain", str(EXAMPLES / "steerable.emlp")]) == 0
    assert "Proved under C(4)," in capsys.readouterr().out
    assert explained(capsys, EXAMPLES / "digits.emlp")["subgroup"] is None
