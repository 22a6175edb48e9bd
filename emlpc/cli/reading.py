"""The model that a command's FILE names: source text, or a checkpoint with its weights."""

from argparse import Namespace
from collections.abc import Mapping

from emlpc import pipeline
from emlpc.algebra.matrices import Array
from emlpc.checkpoint.contents import Checkpoint
from emlpc.checkpoint.file import is_checkpoint, read_checkpoint
from emlpc.cli.options import report
from emlpc.diagnostics import Code, Fault
from emlpc.elaborate import elaborate_origin
from emlpc.ir.typed import TypedGraph
from emlpc.model import Model, from_typed, opened
from emlpc.syntax import read_source


def read_typed(args: Namespace) -> TypedGraph:
    """The typed graph of a source file, or of a checkpoint's stored source, elaborated again."""
    if is_checkpoint(args.file):
        return elaborate_origin(read_saved(args.file, args).origin, dict(args.defines))
    source = read_source(args.file)
    return pipeline.typed_graph(source, model=args.model, defines=dict(args.defines), include=args.include)


def read_model(args: Namespace) -> tuple[Model, Mapping[str, Array] | None]:
    """The model, and its weights if the file is a checkpoint. Warnings are reported."""
    if is_checkpoint(args.file):
        model, weights = opened(read_saved(args.file, args), dict(args.defines))
    else:
        model, weights = from_typed(read_typed(args)), None
    report(model.warnings)
    return model, weights


def read_saved(path: str, args: Namespace) -> Checkpoint:
    saved = read_checkpoint(path)
    if args.model not in (None, saved.graph.name):
        message = f"`{path}` holds the model `{saved.graph.name}`, not `{args.model}`"
        raise Fault(Code.MODEL_CHOICE, message, "leave out `--model`")
    return saved
