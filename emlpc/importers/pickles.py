"""Reading a pickle as plain data. Nothing that it names is imported or called.

Where Python would call a class or a function, this makes a `Call`, which only records the name, the
arguments and the state. So `OrderedDict(a=1)` is `Call("collections.OrderedDict", items={"a": 1})`.
"""

import pickletools
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

STORED = "stored"  # the name of the call that stands for a persistent id

_MOST_OPCODES = 2_000_000  # the largest models have a few percent of these
_CONSTANTS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False}
_TUPLES = {"EMPTY_TUPLE": 0, "TUPLE1": 1, "TUPLE2": 2, "TUPLE3": 3, "TUPLE": None}
_LITERALS = (
    *("INT", "BININT", "BININT1", "BININT2", "LONG", "LONG1", "FLOAT", "BINFLOAT"),
    *("UNICODE", "BINUNICODE", "SHORT_BINUNICODE", "BINUNICODE8", "BINSTRING", "SHORT_BINSTRING"),
    *("BINBYTES", "SHORT_BINBYTES", "BINBYTES8", "BYTEARRAY8"),
)


@dataclass(eq=False, repr=False)
class Call:
    """A class or function, or with `arguments` its result. `items` holds what was put into that."""

    name: str
    arguments: Sequence[Any] | None = None
    state: Any = None
    items: dict[Any, Any] = field(default_factory=dict)

    @property
    def kind(self) -> str:
        """The name without its module."""
        return self.name.rpartition(".")[2]

    def __repr__(self) -> str:
        return self.name


def unpickled(data: bytes) -> Any:
    """Return numbers, strings, bytes, lists, tuples, dicts and `Call`s. A set is a list.

    A damaged pickle raises `ValueError`, `LookupError`, `TypeError` or `AttributeError`.
    """
    machine = _Machine()
    with warnings.catch_warnings(action="ignore"):  # of bad escapes in a string
        for count, (opcode, argument, _) in enumerate(pickletools.genops(data)):
            if count > _MOST_OPCODES:
                raise ValueError(f"its pickle has more than {_MOST_OPCODES:,} instructions")
            machine.run(opcode.name, argument)
    return machine.stack.pop()


class _Machine:
    def __init__(self) -> None:
        self.stack: list[Any] = []
        self._below: list[list[Any]] = []  # the stacks under each mark
        self._memo: dict[int, Any] = {}

    def run(self, opcode: str, argument: Any) -> None:
        match opcode:
            case "PROTO" | "FRAME" | "STOP":
                pass
            case "MARK":
                self._below.append(self.stack)
                self.stack = []
            case "PUT" | "BINPUT" | "LONG_BINPUT" | "MEMOIZE":
                self._memo[len(self._memo) if argument is None else argument] = self.stack[-1]
            case "POP" | "POP_MARK":
                self._taken(1 if opcode == "POP" else None)
            case "APPEND" | "APPENDS" | "ADDITEMS":
                items = self._taken(1 if opcode == "APPEND" else None)
                if not isinstance(self.stack[-1], Call):  # no model is read from a list of another class
                    self.stack[-1].extend(items)
            case "SETITEM" | "SETITEMS":
                items, target = self._taken(2 if opcode == "SETITEM" else None), self.stack[-1]
                (target.items if isinstance(target, Call) else target).update(_paired(items))
            case "BUILD":
                [state] = self._taken(1)
                self.stack[-1].state = state
            case _:
                value = self._made(opcode, argument)
                self.stack.append(value)

    def _made(self, opcode: str, argument: Any) -> Any:
        match opcode:
            case _ if opcode in _LITERALS:
                return argument
            case _ if opcode in _CONSTANTS:
                return _CONSTANTS[opcode]
            case "GET" | "BINGET" | "LONG_BINGET":
                return self._memo[argument]
            case _ if opcode in _TUPLES:
                return tuple(self._taken(_TUPLES[opcode]))
            case "EMPTY_LIST" | "EMPTY_SET":
                return []
            case "EMPTY_DICT":
                return {}
            case "LIST" | "FROZENSET":
                return self._taken(None)
            case "DICT":
                return _paired(self._taken(None))
            case "GLOBAL" | "STACK_GLOBAL":
                return Call(".".join(self._taken(2) if argument is None else argument.split(" ")))
            case "BINPERSID":
                return Call(STORED, self._taken(1))
            case "REDUCE" | "NEWOBJ" | "NEWOBJ_EX":
                called, arguments, *_ = self._taken(3 if opcode == "NEWOBJ_EX" else 2)
                return Call(called.name, arguments)
        raise ValueError(f"its pickle has the instruction {opcode}, which PyTorch does not write")

    def _taken(self, count: int | None) -> list[Any]:
        """Pop so many values, or all those above the last mark."""
        if count is None:
            values, self.stack = self.stack, self._below.pop()
            return values
        return [self.stack.pop() for _ in range(count)][::-1]


def _paired(items: Sequence[Any]) -> dict[Any, Any]:
    """A tuple is not hashed, since one that is nested deeply enough would crash Python."""
    keys = (Call("key", key) if isinstance(key, tuple) else key for key in items[::2])
    return dict(zip(keys, items[1::2], strict=True))
