"""Group declarations: by generators, on top of another group, or as another name for one."""

from dataclasses import replace

from emlpc import algebra
from emlpc.algebra.groups.group import Generator, Group
from emlpc.diagnostics import Code, Fault, Span
from emlpc.diagnostics.limits import Limit
from emlpc.elaborate.evaluation import bodies
from emlpc.elaborate.evaluation.evaluator import Evaluator
from emlpc.elaborate.evaluation.reps import stem
from emlpc.elaborate.functions import linalg, rep_functions
from emlpc.elaborate.functions.builtins import Site
from emlpc.elaborate.state.scopes import Context, Definition
from emlpc.elaborate.state.session import overlap
from emlpc.elaborate.state.values import (
    POISON,
    GroupValue,
    Member,
    Value,
    as_count,
    as_group,
    as_list,
    as_real,
    as_size,
    wrong_kind,
)
from emlpc.syntax import tree

STEPS_PER_GENERATOR = 200


def alias(run: Evaluator, declaration: tree.Alias, name: str, context: Context) -> Value:
    value = run.expect(as_group, declaration.value, context)
    return value if value is POISON else GroupValue(_renamed(value.group, name), value.members)


def _renamed(group: Group, name: str) -> Group:
    return Group(name, group.factors if len(group.factors) > 1 else (replace(group.factors[0], name=name),))


def declare(run: Evaluator, declaration: tree.GroupDeclaration, name: str, context: Context) -> Value:
    parent = None
    if declaration.relation.text == "on":
        size = run.expect(as_size, declaration.base, context)
    else:
        parent = run.expect(as_group, declaration.base, context)
        size = parent if parent is POISON else parent.group.size
    if size is POISON:
        return POISON
    body = _Body(run, context._replace(scope=context.scope.child(declaration.body), size=size), parent)
    for member in declaration.body:
        body.add(member)
    if not body.sound:
        return POISON
    try:
        value = body.finish(name, size)
    except Fault as fault:
        setting = {Code.GRID: "grid", Code.BAD_VALUE: "tolerance"}.get(fault.diagnostics[0].code, "")
        return run.fail(fault, body.spans.get(setting, declaration.name.span), context)
    if context.scope.file is run.files.main and not context.scope.file.is_stdlib:
        for definition in body.reps:
            bodies.check_constant(run, definition, body.context._replace(view=value.view))
    return value


class _Body:
    """What the statements of a group have declared so far."""

    def __init__(self, run: Evaluator, context: Context, parent: GroupValue | None) -> None:
        self.run = run
        self.context = context
        self.parent = parent
        self.sound = True
        self.generators: list[Generator] = []
        self.settings: dict[str, Value] = {}
        self.spans: dict[str, Span] = {}
        self.reps: list[Definition] = []

    def add(self, member: tree.Member) -> None:
        match member:
            case tree.Statement(keyword=tree.Word(text="discrete" | "lie")):
                self._add_generators(member)
            case tree.Statement(keyword=tree.Word(text="tolerance" | "grid" as setting)):
                kind = as_real if setting == "tolerance" else _grid
                value = self.run.expect(kind, member.value, self.context)
                self.sound &= value is not POISON
                self.settings[setting], self.spans[setting] = value, member.span
            case tree.Alias() | tree.RepImages() | tree.RepFunction():
                definition = Definition(member, self.context, member.span.end)
                if not self.run.declare(definition, self.context):
                    return
                if definition.keyword == "rep":
                    self.reps.append(definition)
                elif not self.context.scope.file.is_stdlib:
                    bodies.check_constant(self.run, definition, self.context)
            case _:
                bodies.declare_poison(member, self.context)
                self.sound = False

    def _add_generators(self, member: tree.Statement) -> None:
        run, size, lie = self.run, self.context.size, member.keyword.text == "lie"
        assert size
        inherited = self.parent.group.generators if self.parent else ()
        if member.name and any(stem(generator) == member.name.text for generator in inherited):
            assert self.parent
            message = f"{self.parent.group} already has a generator `{member.name.text}`"
            run.fail(Fault(Code.DUPLICATE_NAME, message, "rename this one"), member.name.span, self.context)
            self.sound = False

        def generators(value: Value) -> list[Generator]:
            found = linalg.matrices_in(run, value)
            line = member.span.source.position(member.span.start)[0]
            name = member.name.text if member.name else f"{member.keyword.text} on line {line}"
            if isinstance(found, list):
                named = [(f"{name}[{k}]", matrix) for k, matrix in enumerate(found)]
            else:
                named = [(name, found)]
            checked = []
            for label, matrix in named:
                run.spend(STEPS_PER_GENERATOR)
                checked.append(Generator(label, lie, matrix))
                if not lie and matrix.shape == (size, size):
                    linalg.pay_factoring(run, matrix)
                algebra.check_generator(checked[-1], size)
            return checked

        added = run.expect(generators, member.value, self.context)
        self.sound &= added is not POISON
        self.generators += [] if added is POISON else added

    def finish(self, name: str, size: int) -> GroupValue:
        parent = self.parent
        if parent and not self.generators and not self.settings:
            group = _renamed(parent.group, name)
        else:
            if parent and len(parent.group.factors) > 1:  # new generators may mix the factors
                parent = rep_functions.embed(Site(self.run, self.context, "extends"), parent, size)
            base = parent.group.factors[0] if parent else None
            generators = [*(base.written_generators if base else ()), *self.generators]
            tolerance = self.settings.get("tolerance", base.tolerance if base else None)
            grid = self.settings.get("grid", base.grid if base else None)
            group = algebra.declare_group(name, size, generators, tolerance, grid)
        members = dict(parent.members) if parent else {}
        for definition in self.reps:
            older = members.get(definition.name.text, ())
            kept = (member for member in older if not overlap(member.definition.arity, definition.arity))
            members[definition.name.text] = (Member(definition, range(len(group.factors))), *kept)
        return GroupValue(group, members)


def _grid(value: Value) -> tuple[int, ...]:
    if type(value) is int:
        raise wrong_kind("the grid's shape", value, "write a list: `grid [n]` or `grid [n, n]`")
    Limit.RANK.check(len(as_list(value)), "this grid")
    return tuple(as_count(length, 1) for length in value)
