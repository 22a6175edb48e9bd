import random

import pytest

pytest.importorskip("pygls")

from lsprotocol import types
from pygls.workspace import PositionCodec

from emlpc.diagnostics.limits import limits
from emlpc.elaborate.names.lookup import BUILTINS
from emlpc.lsp.completion import completions
from emlpc.lsp.descriptions import BUILTIN_LINES
from emlpc.lsp.document import Document, Settings
from tests.elaborate.test_fuzz import ROOT, TIGHT, mutated


def test_every_builtin_is_described():
    assert BUILTIN_LINES.keys() == BUILTINS.keys()


@pytest.mark.parametrize("count", [50, pytest.param(3000, marks=pytest.mark.slow)])
def test_every_request_has_an_answer_anywhere_in_any_text(count):
    path = ROOT / "examples" / "mutant.emlp"
    for seed in range(count):
        rng = random.Random(seed)
        text = mutated(rng)[: rng.choice([None, rng.randrange(300)])]
        document = Document(path.as_uri(), str(path), text, PositionCodec(), Settings({}, []))
        with limits(TIGHT):
            places = [found.range for found in document.converted(document.errors)]
            places += [symbol.range for symbol in document.symbols()]
        for _ in range(4):
            position = types.Position(rng.randrange(text.count("\n") + 2), rng.randrange(60))
            places += [found.range for found in [document.hover(position)] if found]
            document.definition(position)
            completions(document, position)
        assert all(place.start <= place.end and place.end.line <= text.count("\n") for place in places), seed
