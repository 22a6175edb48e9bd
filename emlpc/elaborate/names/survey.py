"""A walk over all of a file's text, for what evaluation never reaches: unused layers, branches not taken.

It finds unknown names, calls with a wrong number of arguments, and cycles, and fills an editor's index.
"""

from collections.abc import Iterable

from emlpc.diagnostics import Span
from emlpc.elaborate.names import lookup
from emlpc.elaborate.names.cycles import Use, find_cycles
from emlpc.elaborate.names.modules import Modules, Unit
from emlpc.elaborate.state.files import stdlib_rep_names
from emlpc.elaborate.state.scopes import Context, Definition, Stack, Variable
from emlpc.elaborate.state.session import Session
from emlpc.elaborate.state.values import UNKNOWN
from emlpc.syntax import tree


def survey(modules: Modules, unit: Unit, models: Iterable[tree.Model]) -> None:
    walk = _Walk(modules.session, _rep_names(modules) if modules.complete else None)
    uses: dict[Definition, list[Use]] = {}
    if index := modules.session.index:
        index.record_scope(Span(index.source, 0, len(index.source.text) + 1), unit.context.scope)
    for definition in unit.definitions:
        uses[definition] = walk.uses = []
        walk.declaration(definition.declaration, unit.context)
    walk.uses = []
    for model in models:
        walk.declaration(model, unit.context)
    find_cycles(modules.session, uses)


def _rep_names(modules: Modules) -> set[str]:
    """The names that some group in sight gives to a rep. Whether it is the group in use shows on use."""
    names = set(stdlib_rep_names())
    for unit in filter(None, modules.units.values()):
        for declaration in unit.module.declarations:
            if isinstance(declaration, tree.GroupDeclaration):
                for member in declaration.body:
                    if isinstance(member, tree.Broken):
                        names.update(name.text for name in member.names)
                    elif isinstance(member, tree.Named):
                        names.add(member.name.text)
    return names


def _expressions(member: tree.Member) -> list[tree.Expr]:
    """The parts of a statement that are evaluated."""
    parts = (getattr(member, part, None) for part in ("type", "per", "source", "target", "value"))
    return [part for part in parts if part]


class _Walk:
    """`rep_names` is None if some text could not be read: any name might then be a group's rep."""

    def __init__(self, session: Session, rep_names: set[str] | None) -> None:
        self.session = session
        self.rep_names = rep_names
        self.uses: list[Use] = []

    def _inside(self, node: tree.Syntax, context: Context, body: tuple[tree.Member, ...] = ()) -> Context:
        context = context._replace(scope=context.scope.child(body))
        if self.session.index:
            self.session.index.record_scope(node.span, context.scope)
        return context

    def declaration(self, declaration: tree.Named, context: Context) -> None:
        context = self._inside(declaration, context)
        for parameter in declaration.parameters:
            if parameter.default:
                self.expression(parameter.default, context)
            context.scope.add(Variable(parameter.name, UNKNOWN))
        match declaration:
            case tree.Alias(value=value):
                self.expression(value, context)
            case tree.RepImages(size=size, images=images):
                for part in (size, *(image.value for image in images)):
                    self.expression(part, context)
            case tree.RepFunction(size=size, element=element, value=value):
                context.scope.add(Variable(element, UNKNOWN, element.span.end))
                self.expression(size, context)
                self.expression(value, context)
            case tree.GroupDeclaration(base=head, body=body) | tree.Model(group=head, body=body):
                self.expression(head, context)
                self._body(body, self._inside(declaration, context, body))
            case tree.Layer(body=body):
                self._body(body, self._inside(declaration, context, body))

    def _body(self, body: tuple[tree.Member, ...], context: Context) -> None:
        scope = context.scope
        for member in body:
            since = member.span.end
            match member:
                case tree.Alias(parameters=(), value=tree.Shared(stages=stages)):
                    self._stages(stages, context)
                    scope.add(Stack(member.name, stages, context, "", since))
                case tree.Alias() | tree.RepImages() | tree.RepFunction():
                    self.declaration(member, context)
                    scope.add(Definition(member, context, since))
                case tree.Broken():
                    scope.add_poison(member.names)
                case _:
                    for part in _expressions(member):
                        self.expression(part, context)
                    for name in tree.declared_names(member):
                        scope.add(Variable(name, UNKNOWN, since))

    def expression(self, expr: tree.Syntax, context: Context) -> None:
        match expr:
            case tree.Literal() | tree.Word():
                pass
            case tree.Name() | tree.Call():
                self._call(expr, 0, context)
            case tree.Attribute(base=base):
                self.expression(base, context)
            case tree.Comprehension(item=item, clauses=clauses):
                context = self._inside(expr, context)
                for clause in clauses:
                    self.expression(clause.value, context)
                    if clause.name:
                        context.scope.names[clause.name.text] = [Variable(clause.name, UNKNOWN)]
                self.expression(item, context)
            case tree.Pipeline(head=first, stages=stages) | tree.Repeat(count=first, stages=stages):
                self.expression(first, context)
                self._stages(stages, context)
            case tree.Residual(stages=stages) | tree.Shared(stages=stages):
                self._stages(stages, context)
            case _:
                for child in expr.children():
                    self.expression(child, context)

    def _stages(self, stages: tuple[tree.Stage, ...], context: Context) -> None:
        for stage in stages:
            if isinstance(stage, tree.Name | tree.Call):
                self._call(stage, 1, context)
            else:
                self.expression(stage, context)

    def _is_faulty(self, name: tree.Name, context: Context) -> bool:
        """Whether it is a constant with an error of its own, such as `let f = linear(V)`."""
        first = next(lookup.candidates(self.session, name, context), None)
        if not isinstance(first, Definition) or first.declaration.parameters:
            return False
        own, spans = first.declaration.span, (error.span for error in self.session.diagnostics.values())
        return any(span and span.source is own.source and own.start <= span.start < own.end for span in spans)

    def _call(self, expr: tree.Name | tree.Call, piped: int, context: Context) -> None:
        if isinstance(expr, tree.Name):
            name, count = expr, piped or None
        else:
            name, count = expr.callee, piped + len(expr.arguments)
            for argument in expr.arguments:
                self.expression(argument.value, context)
        callee = lookup.find(self.session, name, count, context)
        if isinstance(callee, Definition):
            self.uses.append(Use(callee, expr.span))
        elif callee is None and not self._is_faulty(name, context):
            maybe_rep = self.rep_names is None or name.text in self.rep_names
            if not maybe_rep or lookup.later_declaration(name, context):
                lookup.report_unresolved(self.session, name, count, context)
                if self.session.files.declaring(name.text, context.scope.file):
                    self.rep_names = None  # an import is missing, and may bring reps with it
