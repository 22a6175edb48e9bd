from emlpc.elaborate import Index, elaborate_all, source_path
from tests.elaborate.programs import source

TEXT = """
rep Hidden = 4*V*Orientation
layer unused(signal, copies = 2) { return linear(signal, copies*Hidden) }
model M(n = 5) over p4(n) {
  input image: V
  let h = image |> linear(Hidden) |> mlp(3)
  let unfinished = h +
  output y: Scalar = linear(h, Scalar)
}
"""


def indexed():
    index = Index(source(TEXT))
    assert len(elaborate_all(index.source, index=index)[1]) == 1
    return index


def test_hover_gives_the_rep_and_the_size():
    hover = indexed().hover
    assert hover(TEXT.index("image |>"))[1] == "a value of `V` under p4(5), of size 25"
    assert hover(TEXT.index("h = "))[1] == "a value of `3*Scalar` under p4(5), of size 3"
    span, text = hover(TEXT.index("mlp"))
    assert (span.text, text.split("\n")[0]) == ("mlp(3)", "`mlp(x, width)`")
    assert "of size 400" in hover(TEXT.index("Hidden) |>"))[1]
    assert hover(0) is None


def test_definitions_are_found_in_unused_text_and_in_the_stdlib():
    definition = indexed().definition
    assert definition(TEXT.index("signal, copies*")).start == TEXT.index("signal")
    assert definition(TEXT.index("h, Scalar")).start == TEXT.index("h = ")
    assert definition(TEXT.index("n) {\n")).start == TEXT.index("n = 5")
    assert definition(TEXT.index("linear")) is None
    for name in ("p4", "mlp", "Orientation"):
        span = definition(TEXT.index(name))
        assert source_path(span.source).read_text(encoding="utf-8")[span.start : span.end] == name


def test_names_in_sight():
    names = indexed().names(TEXT.index("mlp"))
    assert {"image", "n", "Hidden", "Orientation", "SO", "linear"} <= names.keys()
    assert not {"h", "y", "signal", "_mirror"} & names.keys()
    assert names["unused"].usage == "unused(signal, copies = 2)"
