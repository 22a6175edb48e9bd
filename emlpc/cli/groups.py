"""List the standard library's groups, reps and layers."""

from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from itertools import groupby, takewhile
from textwrap import fill

from emlpc.cli.options import print_json
from emlpc.elaborate.state.files import stdlib_declarations, stdlib_files
from emlpc.syntax import parse, tree

WIDTH, INDENT = 108, 28


@dataclass(frozen=True)
class Entry:
    """One public declaration. Its description is the comment above it."""

    name: str
    kind: str
    parameters: list[str]
    description: str
    generators: list[str]
    reps: list[str]
    file: str

    def __str__(self) -> str:
        signature = f"{self.name}({', '.join(self.parameters)})" if self.parameters else self.name
        heading = f"  {self.kind} {signature}".ljust(INDENT - 1) + " "
        lines = [fill(self.description, WIDTH, initial_indent=heading, subsequent_indent=" " * INDENT)]
        for label, names in (("generators", self.generators), ("reps", self.reps)):
            if names:
                lines.append(f"{'':{INDENT}}{label}: {', '.join(names)}")
        return "\n".join(lines)


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print one JSON list")


def run(args: Namespace) -> int:
    if args.json:
        print_json([asdict(entry) for entry in _entries()])
    else:
        files = groupby(_entries(), lambda entry: entry.file)
        print("\n\n".join("\n".join([file, *map(str, entries)]) for file, entries in files))
    return 0


def _entries() -> Iterator[Entry]:
    for file in stdlib_files().values():
        for declaration in parse(file.source).declarations:
            if not isinstance(declaration, tree.Named) or declaration.name.text.startswith("_"):
                continue
            members = list(_members(declaration))
            generators = [member.name for member in members if isinstance(member, tree.Statement)]
            reps = [member.name for member in members if member.span.text.startswith("rep ")]
            yield Entry(
                name=declaration.name.text,
                kind=declaration.span.text.split()[0],
                parameters=[parameter.span.text for parameter in declaration.parameters],
                description=_comment_above(declaration),
                generators=[name.text for name in generators if name],
                reps=[name.text for name in reps if name],
                file=file.source.name,
            )


def _members(declaration: tree.Named) -> Iterator[tree.Statement | tree.Named]:
    """What a group declares, after what it takes from the group that it extends or renames."""
    match declaration:
        case (
            tree.GroupDeclaration(relation=tree.Word(text="extends"), base=tree.Call() as parent)
            | tree.Alias(keyword=tree.Word(text="group"), value=tree.Call() as parent)
        ):
            for _, other in stdlib_declarations(parent.callee.text):
                if len(other.parameters) == len(parent.arguments):
                    yield from _members(other)
    if isinstance(declaration, tree.GroupDeclaration):
        yield from (member for member in declaration.body if isinstance(member, tree.Statement | tree.Named))


def _comment_above(declaration: tree.Named) -> str:
    source = declaration.span.source
    line, _ = source.position(declaration.span.start)
    comment = list(takewhile(lambda text: text.startswith("#"), reversed(source.lines[: line - 1])))
    return " ".join(text.removeprefix("#").strip() for text in reversed(comment))
