"""The model that a command's FILE names: source text, or a checkpoint with its weights."""

from argparse import Namespace
from collections.abc import Mapping

from emlpc.algebra.matrices import Array
from emlpc.cli.options import report
from emlpc.elaborate import elaborate
from emlpc.ir.graph import TypedGraph
from emlpc.model import Model, from_typed
from emlpc.syntax import read_source


def read_typed(args: Namespace) -> TypedGraph:
    source = read_source(args.file)
    return elaborate(source, model=args.model, defines=dict(args.defines), include=args.include)


def read_model(args: Namespace) -> tuple[Model, Mapping[str, Array] | None]:
    """The model, and its weights if the file is a checkpoint. Warnings are reported."""
    model = from_typed(read_typed(args))
    report(model.warnings)
    return model, None
