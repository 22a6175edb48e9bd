"""The rewriter of tensors. It rebuilds a graph from its leaves up, and makes equal tensors one."""

from collections.abc import Callable, Mapping
from dataclasses import replace

from emlpc.ir import build, checking
from emlpc.ir import tensors as t
from emlpc.ir.program import Program, Statement
from emlpc.ir.tensors import Tensor
from emlpc.ir.verifier import verify_program

Rule = Callable[[Tensor], Tensor]


class Rewriter:
    """Called on a tensor, it gives the rewritten one. `new` has all that it has rewritten, in order.

    `rule` sees each distinct tensor once, with its inputs already rewritten. A key of `replacements` gives
    way to its value, which is made of old tensors, and is rewritten in turn.
    """

    def __init__(self, rule: Rule = lambda y: y, replacements: Mapping[Tensor, Tensor] | None = None) -> None:
        self.rule, self.replacements = rule, replacements or {}
        self.new: dict[Tensor, Tensor] = {}
        self._by_content: dict[object, Tensor] = {}

    def __call__(self, root: Tensor) -> Tensor:
        self.visit(root)
        return self.new[root]

    def visit(self, root: Tensor) -> list[Tensor]:
        """Rewrite a tensor, and list the results that this took. Recursion would be too deep."""
        made, stack = [], [root]
        while stack:
            old = stack[-1]
            sources = (self.replacements[old],) if old in self.replacements else old.inputs
            if waiting := [source for source in sources if source not in self.new]:
                stack += reversed(waiting)
            elif stack.pop() not in self.new:
                inputs = tuple(self.new[source] for source in sources)
                self.new[old] = inputs[0] if old in self.replacements else self._rebuilt(old, inputs)
                made.append(self.new[old])
        return made

    def _rebuilt(self, old: Tensor, inputs: tuple[Tensor, ...]) -> Tensor:
        if isinstance(old.op, t.Reshape) and isinstance(inputs[0].op, t.Reshape):
            y = build.reshape(inputs[0], old.shape)
            if y is inputs[0].inputs[0]:  # the two cancel
                return y
        else:
            y = old if inputs == old.inputs else Tensor(old.op, inputs, old.shape, old.dtype)
        key = y.op, y.inputs, y.shape, y.dtype
        if key not in self._by_content:
            self._by_content[key] = self.rule(y)
        return self._by_content[key]


def transformed(results: Mapping[str, Tensor], rule: Rule) -> dict[str, Tensor]:
    """The named tensors, with the rule applied to each of them and of their ancestors."""
    rewriter = Rewriter(rule)
    return {name: rewriter(y) for name, y in results.items()}


def rewritten(program: Program, replacements: Mapping[Tensor, Tensor] | None) -> Program:
    """The program with some tensors replaced by equal ones, and with only what its outputs need.

    With None, it is only put in order. Its statements may then leave out tensors that they read.
    """
    if replacements is not None and not replacements:
        return program
    rewriter = Rewriter(lambda y: y.inputs[0] if isinstance(y.op, t.Variable) else y, replacements)
    statements: dict[Tensor, Statement] = {}
    for statement in program.statements:
        for y in rewriter.visit(statement.tensor):
            statements.setdefault(y, Statement(y, statement.layer))
        found = statements[rewriter.new[statement.tensor]]
        if statement.rep and not found.rep:
            statements[found.tensor] = replace(found, rep=statement.rep)
    outputs = {name: rewriter.new[y] for name, y in program.outputs.items()}
    needed = set(outputs.values())
    for y in reversed(statements):
        if y in needed:
            needed.update(y.inputs)
    kept = tuple(statement for y, statement in statements.items() if y in needed)
    program = replace(program, statements=kept, outputs=outputs)
    if checking.ENABLED:
        verify_program(program)
    return program
