"""The order of a long body's work, such that few values are held at once.

A body has hundreds of values, and a core 16 or 32 registers. In the order of its stores, a body would hold
each path's values until the last store that needs them. Here a sum takes each term when that is ready, and
the value that is nearest to its end is finished first. So one path's work is done before the next begins.
"""

from collections import Counter, defaultdict
from collections.abc import Collection
from dataclasses import dataclass

from emlpc.loops.cpu.buffers import Access
from emlpc.loops.cpu.steps import Loop, Store
from emlpc.loops.cpu.values import Sum, Term, Value, flat_sums, operands

_SHORT = 48  # values; so few need no care


@dataclass(eq=False, slots=True)
class _Task:
    """One instruction: all of a value or a store, or one `term` of it. It waits for `missing` operands."""

    owner: Value | Store
    term: Term | None
    operands: list[Value]
    missing: int = 0


def in_good_order(loop: Loop, in_registers: Collection[Access]) -> list[Value | Store]:
    """The values to compute and the stores to make, in turn. The list leaves out what is only read once.

    A sum into a target that is `in_registers` may become several stores.
    """
    if len(loop.values) <= _SHORT:
        return list(loop.stores)
    return _Order(loop, in_registers).work


class _Order:
    def __init__(self, loop: Loop, in_registers: Collection[Access]) -> None:
        self.work: list[Value | Store] = []
        self.tasks: dict[Value | Store, dict[_Task, None]] = {}  # those that are still to do
        self.readers: dict[Value, dict[_Task, None]] = defaultdict(dict)  # likewise
        self.new: dict[Value, Value] = {}  # each value, or a sum so far
        self.signs: dict[Value, float] = {}  # of the sums so far that are held negated
        self.held: dict[Value, dict[_Task, None]] = {}  # the tasks that would finish it, or free its register
        self._find_tasks(loop, in_registers)
        for store in loop.stores:
            while self.tasks[store]:
                self._demand(next(iter(self.tasks[store])))
                while self.held:
                    fewest = min(reversed(self.held.values()), key=len)
                    self._demand(min(fewest, key=lambda x: x.missing))

    def _find_tasks(self, loop: Loop, in_registers: Collection[Access]) -> None:
        uses = Counter([*(x for y in loop.values for x in y.inputs), *(x.value for x in loop.stores)])
        sums = flat_sums(loop.values, uses)
        waiting: list[Value | Store] = list(loop.stores)
        while waiting:
            if (y := waiting.pop()) in self.tasks:
                continue
            if not isinstance(y, Store):
                terms, whole = sums.get(y), operands(y)
            elif y.pooling == "sum" and y.target in in_registers and uses[y.value] == 1:
                terms, whole = sums.get(y.value, [(1.0, y.value)]), []
            else:
                terms, whole = None, [y.value]
            parts = [(term, operands(_alone(term))) for term in terms] if terms else [(None, whole)]
            self.tasks[y] = {_Task(y, term, list(dict.fromkeys(read))): None for term, read in parts}
            for task in self.tasks[y]:
                waiting += task.operands
                for x in task.operands:
                    self.readers[x][task] = None
        for tasks in self.tasks.values():
            for task in tasks:  # an instruction can read memory, so what only one reads needs no register
                task.operands = [x for x in task.operands if x.inputs or len(self.readers[x]) > 1]
                task.missing = len(task.operands)

    def _demand(self, goal: _Task) -> None:
        """Do a task, after all that it needs; and on the way, any other that takes no more registers."""
        stack = [goal]
        while stack:
            task = stack[-1]
            if task not in self.tasks[task.owner]:
                stack.pop()
            elif task.missing:
                needed = self.tasks[next(x for x in task.operands if self.tasks[x])]
                stack.append(min(needed, key=lambda x: x.missing))
            else:
                others = self._do(task)
                while others:
                    other = others.pop()
                    if not other.missing and other in self.tasks[other.owner] and self._is_free(other):
                        others += self._do(other)

    def _is_free(self, task: _Task) -> bool:
        has_register = isinstance(task.owner, Store) or task.owner in self.new
        return has_register or any(len(self.readers[x]) == 1 for x in task.operands)

    def _do(self, task: _Task) -> list[_Task]:
        """Append its work. It gives the tasks that may have become free."""
        y, changed = task.owner, list[_Task]()
        del self.tasks[y][task]
        for x in task.operands:
            del self.readers[x][task]
            if not self.readers[x]:
                del self.held[x]
            elif len(self.readers[x]) == 1:
                changed += self.readers[x]
        if isinstance(y, Store):
            self.work.append(y._replace(value=self._renewed(_alone(task.term) if task.term else y.value)))
            return changed
        value = self._renewed(_alone(task.term) if task.term else y)
        if y in self.new:
            assert isinstance(value.op, Sum)
            sign = self.signs.pop(y, 1.0)
            value = Value(Sum((sign, *value.op.coefficients)), (self.new[y], *value.inputs))
        elif self.tasks[y]:
            changed += reversed(self.tasks[y])
            if value.op == Sum((-1.0,)):  # the next term takes the sign, for nothing
                self.signs[y], value = -1.0, _alone((1.0, value.inputs[0]))
        self.new[y] = value
        self.work.append(value)
        self.held[y] = self.tasks[y] or self.readers[y]
        if not self.tasks[y]:
            for reader in self.readers[y]:
                reader.missing -= 1
            changed += reversed(self.readers[y])
        return changed

    def _renewed(self, y: Value) -> Value:
        """The same value, made of those that have been computed."""
        if y in self.new and not self.tasks[y]:
            return self.new[y]
        return Value(y.op, tuple(map(self._renewed, y.inputs))) if y.inputs else y


def _alone(term: Term) -> Value:
    return Value(Sum(term[:1]), term[1:])
