"""A file's top level: its declarations, and those that it imports."""

from dataclasses import dataclass, field

from emlpc.diagnostics import Code, Fault
from emlpc.diagnostics.limits import Limit
from emlpc.elaborate.names.placement import check_placement
from emlpc.elaborate.state.files import File
from emlpc.elaborate.state.scopes import Context, Definition, Scope, Variable
from emlpc.elaborate.state.session import Session, Silent
from emlpc.elaborate.state.suggestions import nearest
from emlpc.syntax import parse_leniently, tree


@dataclass
class Unit:
    """One file. Models have names of their own, so that a model may be called after its group."""

    context: Context
    module: tree.Module
    definitions: list[Definition] = field(default_factory=list)
    models: dict[str, tree.Model] = field(default_factory=dict)


class Modules:
    def __init__(self, session: Session) -> None:
        self.session = session
        self.units: dict[str, Unit | None] = {}
        self.complete = True  # whether every declaration, of every file that is imported, has been read
        self._open: list[File] = []

    def read(self, file: File) -> Unit:
        session = self.session
        self.units[file.key] = None
        module, errors = parse_leniently(file.source)
        for error in errors:
            session.report(error)
        unit = Unit(Context(Scope(file)), module)
        self._open.append(file)
        for declaration in module.declarations:
            self._declare(declaration, unit)
        self._open.pop()
        self.units[file.key] = unit
        return unit

    def _declare(self, declaration: tree.Declaration, unit: Unit) -> None:
        session, context = self.session, unit.context
        if isinstance(declaration, tree.Named):
            check_placement(session, declaration, context)
        if isinstance(declaration, tree.GroupDeclaration):
            session.group_reps.update(_rep_names(declaration))
        match declaration:
            case tree.Broken():
                context.scope.add_poison(declaration.names)
                self.complete = False
            case tree.Import():
                imported = None
                with session.reporting(declaration.module.span, context):
                    imported = self._imported(declaration.module.text, context.scope.file)
                self.complete &= imported is not None
                for name in declaration.names:
                    self._import(name, imported, context)
            case tree.Model(name=name):
                first = unit.models.setdefault(name.text, declaration)
                if first is not declaration:
                    session.duplicate(name.text, name.span, first.name.span, context)
            case _:
                definition = Definition(declaration, context)
                if session.declare(definition, context):
                    unit.definitions.append(definition)

    def _imported(self, name: str, importer: File) -> Unit:
        file = self.session.files.module(name, importer)
        if file.key in (keys := [other.key for other in self._open]):
            cycle = [other.source.name for other in (*self._open[keys.index(file.key) :], file)]
            hint = "move what the files share into one that imports neither"
            raise Fault(Code.CYCLE, "these imports form a cycle: " + " → ".join(cycle), hint)
        if file.key not in self.units:
            self.session.require(Limit.DEPTH, len(self._open), "this chain of imports")
            return self.read(file)
        if (unit := self.units[file.key]) is None:
            raise Silent
        return unit

    def _import(self, name: tree.Name, unit: Unit | None, context: Context) -> None:
        bindings = unit.context.scope.names.get(name.text, []) if unit else []
        for binding in bindings:
            if isinstance(binding, Variable):
                context.scope.add(binding)
            else:
                self.session.declare(binding, context, name)
            if self.session.index:
                self.session.index.record_use(name, binding)
        if bindings:
            return
        context.scope.add_poison([name])
        if unit:
            names = list(unit.context.scope.names)
            listed = "it declares " + (", ".join(f"`{other}`" for other in names[:10]) or "no names")
            hint = "a model cannot be imported: make its body a `layer`" if name.text in unit.models else ""
            if owner := _owner(name.text, unit):
                hint = f"import `{owner}` alone: a group brings its reps with it"
            message = f"`{unit.module.source.name}` has no `{name.text}` to import"
            fault = Fault(Code.IMPORT, message, hint or nearest(name.text, names) or listed)
            self.session.fail(fault, name.span, context)


def _rep_names(group: tree.GroupDeclaration) -> list[str]:
    members = (member for member in group.body if isinstance(member, tree.Named))
    return [m.name.text for m in members if not isinstance(m, tree.Alias) or m.keyword.text == "rep"]


def _owner(rep: str, unit: Unit) -> str | None:
    groups = (d for d in unit.module.declarations if isinstance(d, tree.GroupDeclaration))
    reps = ((group, m) for group in groups for m in group.body if isinstance(m, tree.Named))
    return next((group.name.text for group, member in reps if member.name.text == rep), None)
