"""Definitions that need themselves. Each knot of them is reported once."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from emlpc.diagnostics import Code, Fault, Label, Span
from emlpc.elaborate.state.scopes import Definition, Stack
from emlpc.elaborate.state.session import Session


class Use(NamedTuple):
    callee: Definition | Stack
    span: Span


def report_cycle(session: Session, uses: Sequence[Use]) -> None:
    """Each use stands in the callee of the one before it, and the first in that of the last."""
    *others, last = uses
    if session.cyclic.isdisjoint(use.callee for use in uses):
        hint = "there is no recursion: stack layers with `repeat`, and make lists with comprehensions"
        fault = Fault(Code.CYCLE, f"`{last.callee.name.text}` is defined in terms of itself", hint)
        path = tuple(Label(use.span, f"through `{use.callee.name.text}`") for use in others)
        session.report(fault.at(last.span, path))
    session.cyclic.update(use.callee for use in uses)


def find_cycles(session: Session, uses: Mapping[Definition, Sequence[Use]]) -> None:
    """Depth first, with a stack of our own: a chain of definitions may be as long as the file."""
    seen: set[object] = set()
    for root in uses:
        if root in seen:
            continue
        seen.add(root)
        path, pending = [Use(root, root.name.span)], [iter(uses[root])]
        depths: dict[object, int] = {root: 0}
        while path:
            use = next(pending[-1], None)
            if use is None:
                del depths[path.pop().callee]
                pending.pop()
            elif use.callee in depths:
                if use.callee not in session.cyclic:
                    report_cycle(session, [*path[depths[use.callee] + 1 :], use])
            elif isinstance(use.callee, Definition) and use.callee not in seen:
                seen.add(use.callee)
                depths[use.callee] = len(path)
                path.append(use)
                pending.append(iter(uses.get(use.callee, ())))
