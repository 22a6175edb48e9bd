"""The elaborator's entry points."""

import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from types import MappingProxyType

import numpy as np

from emlpc.algebra.reps.rep import Rep
from emlpc.diagnostics import Code, CompileError, Diagnostic, Fault, Label, Source, Span
from emlpc.diagnostics.limits import Limit
from emlpc.elaborate.evaluation.bodies import check_constant
from emlpc.elaborate.evaluation.defines import declare_parameter, parse_option
from emlpc.elaborate.evaluation.evaluator import Evaluator
from emlpc.elaborate.evaluation.expressions import RULES
from emlpc.elaborate.evaluation.models import elaborate_model
from emlpc.elaborate.names.index import Index
from emlpc.elaborate.names.modules import Modules, Unit
from emlpc.elaborate.names.survey import survey
from emlpc.elaborate.state.files import Files
from emlpc.elaborate.state.scopes import Context, Scope
from emlpc.elaborate.state.session import Halted, Silent
from emlpc.elaborate.state.suggestions import nearest
from emlpc.elaborate.state.values import POISON, Value, as_group, as_rep
from emlpc.ir.typed import Origin, TypedGraph
from emlpc.syntax import tree

Defines = Mapping[str, object]
NO_DEFINES: Defines = MappingProxyType({})
PYTHON_FRAMES = 10_000  # enough for 100 levels of calls or of nesting, and few enough for any C stack


def elaborate(
    source: Source, *, model: str | None = None, defines: Defines = NO_DEFINES, include: Sequence[Path] = ()
) -> TypedGraph:
    """The file's one model, or the one named. Raises `CompileError` with every independent error."""
    return _one_model(Files(source, include), model, defines)


def elaborate_origin(origin: Origin, defines: Defines = NO_DEFINES) -> TypedGraph:
    """The same model with some parameters changed. Nothing is read from disk."""
    return _one_model(Files(origin.source, copies=origin.files), origin.model, {**origin.defines, **defines})


def elaborate_all(
    source: Source,
    *,
    model: str | None = None,
    defines: Defines = NO_DEFINES,
    include: Sequence[Path] = (),
    index: Index | None = None,
) -> tuple[list[TypedGraph], list[Diagnostic]]:
    """The models that have no errors, and all errors. A file need not have a model."""
    run = Evaluator(Files(source, include), RULES, index)
    graphs = _models(run, model, defines, just_one=False)
    return graphs, _errors(run)


def evaluate_rep(
    group: str,
    rep: str,
    source: Source | None = None,
    *,
    defines: Defines = NO_DEFINES,
    include: Sequence[Path] = (),
) -> Rep:
    """Two expressions, which may use the declarations of `source`, and `defines` as constants."""
    run = Evaluator(Files(source or Source("<source>", ""), include), RULES)
    value = POISON
    with _guarded(run):
        context = Modules(run).read(run.files.main).context
        for name, given in defines.items():
            span = Span(Source("<-D>", name), 0, len(name))
            parameter = tree.Parameter(tree.Name(name, span=span), None, span=span)
            context = declare_parameter(run, parameter, given, context)
        over = _option(run, "group", group, as_group, context)
        if over is not POISON:
            value = _option(run, "rep", rep, as_rep, context._replace(view=over.view))
    if run.diagnostics:
        raise CompileError(_errors(run))
    return value


def _option(run: Evaluator, name: str, text: str, kind: Callable[[Value], Value], context: Context) -> Value:
    with run.reporting(None, context):
        return run.expect(kind, parse_option(name, text), context)
    return POISON


def _one_model(files: Files, model: str | None, defines: Defines) -> TypedGraph:
    run = Evaluator(files, RULES)
    graphs = _models(run, model, defines, just_one=True)
    if run.diagnostics:
        raise CompileError(_errors(run))
    return graphs[0]


def _models(run: Evaluator, wanted: str | None, defines: Defines, just_one: bool) -> list[TypedGraph]:
    graphs = []
    with _guarded(run):
        modules = Modules(run)
        unit = modules.read(run.files.main)
        well_formed = not run.diagnostics
        for definition in unit.definitions:
            check_constant(run, definition, unit.context)
        chosen = []
        with run.reporting(None, unit.context):
            chosen = _choose(unit, wanted, just_one)
            _require_known(run, defines, chosen, unit)
        for model in chosen:
            if (graph := elaborate_model(run, model, defines, unit.context)) and well_formed:
                graphs.append(graph)
        survey(modules, unit, chosen)  # last: where both find an error, evaluation knows more about it
    return graphs


@contextmanager
def _guarded(run: Evaluator) -> Iterator[None]:
    """Whatever ends the block early becomes a diagnostic. NumPy is quiet: results are checked instead."""
    frames, start = sys.getrecursionlimit(), Span(run.files.main.source, 0, 0)
    sys.setrecursionlimit(max(frames, PYTHON_FRAMES))
    try:
        with suppress(Halted), np.errstate(all="ignore"), run.reporting(None, Context(Scope(run.files.main))):
            try:
                yield
            except RecursionError:
                hint = f"name some parts with `let`; `{Limit.DEPTH.flag}` cannot raise this limit"
                run.report(Fault(Code.LIMIT, "calls and nesting together are too deep", hint).at(start))
            except MemoryError:
                hint = f"lower `{Limit.DENSE_BYTES.flag}` to find the array that is too large"
                run.report(Fault(Code.LIMIT, "this program needs more memory than there is", hint).at(start))
    finally:
        sys.setrecursionlimit(frames)


def _errors(run: Evaluator) -> list[Diagnostic]:
    """File by file, from the top of each. All uses of one unknown name are one error."""
    errors = list(run.diagnostics.values())
    files = list(dict.fromkeys(error.span and error.span.source for error in errors))
    errors.sort(key=lambda e: (files.index(e.span and e.span.source), e.span.start if e.span else 0))
    merged: dict[object, Diagnostic] = {}
    for k, error in enumerate(errors):
        if not error.span or error.code != Code.UNKNOWN_NAME:
            merged[k] = error
            continue
        key = error.span.source, error.message
        if (first := merged.setdefault(key, error)) is not error:
            merged[key] = replace(first, related=(*first.related, Label(error.span, "and here")))
    return list(merged.values())


def _choose(unit: Unit, wanted: str | None, just_one: bool) -> list[tree.Model]:
    models, name = unit.models, unit.module.source.name
    if wanted in models:
        return [models[wanted]]
    if wanted is None and (len(models) == 1 or not just_one):
        return list(models.values())
    if any(isinstance(declaration, tree.Broken) for declaration in unit.module.declarations):
        raise Silent
    if not models:
        raise Fault(
            Code.MODEL_CHOICE, f"`{name}` has no model", "declare one: `model Name over O(3) { ... }`"
        )
    hint = "choose one with " + " or ".join(f"`--model {other}`" for other in list(models)[:10])
    if wanted is None:
        raise Fault(Code.MODEL_CHOICE, f"`{name}` has {len(models)} models", hint)
    raise Fault(Code.MODEL_CHOICE, f"`{name}` has no model `{wanted}`", nearest(wanted, models) or hint)


def _require_known(run: Evaluator, defines: Defines, models: list[tree.Model], unit: Unit) -> None:
    known = list(dict.fromkeys(parameter.name.text for model in models for parameter in model.parameters))
    if any(isinstance(declaration, tree.Broken) for declaration in unit.module.declarations):
        return
    for name in defines:
        if name not in known:
            listed = "the parameters are " + ", ".join(f"`{other}`" for other in known)
            hint = nearest(name, known) or (listed if known else f"declare it: `model Name({name} = ...)`")
            owner = f"`{models[0].name.text}` has no" if len(models) == 1 else "no model here has a"
            fault = Fault(Code.PARAMETER, f"{owner} parameter `{name}`", hint)
            run.diagnostics[Code.PARAMETER, name] = fault.at(models[0].name.span if models else None)
