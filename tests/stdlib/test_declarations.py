"""The standard library is parsed a declaration at a time."""

from emlpc.elaborate.state.files import stdlib_declarations, stdlib_files, stdlib_names
from emlpc.syntax import parse


def test_declarations_parse_alone_as_they_do_in_their_files():
    def by_place(declarations):
        return {(one.span.source.name, one.span.start, one.span.end): one for one in declarations}

    together = [one for file in stdlib_files().values() for one in parse(file.source).declarations]
    alone = [one for name in stdlib_names() for _, one in stdlib_declarations(name)]
    assert len(alone) == len(together)
    assert by_place(alone) == by_place(together)
