"""Ordering the tensors, so that each comes after its inputs and equal ones are computed once."""

from collections.abc import Mapping
from dataclasses import replace

from emlpc.ir import build, checking
from emlpc.ir import tensors as t
from emlpc.ir.program import Program, Statement
from emlpc.ir.tensors import Tensor
from emlpc.ir.verifier import verify_program


def rewritten(program: Program, replacements: Mapping[Tensor, Tensor] | None) -> Program:
    """The program with some tensors replaced by equal ones, and with only what its outputs need.

    With None, it is only put in order. Its statements may then leave out tensors that they read.
    """
    if replacements is not None and not replacements:
        return program
    schedule = _Schedule(replacements or {})
    for statement in program.statements:
        schedule.add(statement)
    outputs = {name: schedule.new[y] for name, y in program.outputs.items()}
    needed = set(outputs.values())
    for tensor in reversed(schedule.statements):
        if tensor in needed:
            needed.update(tensor.inputs)
    statements = tuple(statement for tensor, statement in schedule.statements.items() if tensor in needed)
    program = replace(program, statements=statements, outputs=outputs)
    if checking.ENABLED:
        verify_program(program)
    return program


class _Schedule:
    def __init__(self, replacements: Mapping[Tensor, Tensor]) -> None:
        self.replacements = replacements
        self.new: dict[Tensor, Tensor] = {}  # what each old tensor has become
        self.statements: dict[Tensor, Statement] = {}
        self._by_content: dict[object, Tensor] = {}

    def add(self, statement: Statement) -> None:
        """Its tensor, after whatever that reads. It keeps a stack, as recursion would be too deep."""
        stack = [statement.tensor]
        while stack:
            old = stack[-1]
            sources = (self.replacements[old],) if old in self.replacements else old.inputs
            if waiting := [source for source in sources if source not in self.new]:
                stack += reversed(waiting)
                continue
            stack.pop()
            if old not in self.new:
                self.new[old] = made = self._made(old, tuple(self.new[source] for source in sources))
                self.statements.setdefault(made, Statement(made, statement.layer))
        found = self.statements[self.new[statement.tensor]]
        if statement.rep and not found.rep:
            self.statements[found.tensor] = replace(found, rep=statement.rep)

    def _made(self, old: Tensor, inputs: tuple[Tensor, ...]) -> Tensor:
        if old in self.replacements or isinstance(old.op, t.Variable):
            return inputs[0]
        if old.op == t.Reshape() == inputs[0].op:  # the first of two reshapes is skipped
            made = build.reshape(inputs[0], old.shape)
        else:
            made = Tensor(old.op, inputs, old.shape, old.dtype)
        return self._by_content.setdefault((made.op, made.inputs, made.shape), made)
