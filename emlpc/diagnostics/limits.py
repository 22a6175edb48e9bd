"""Bounds on what a program may ask for. Each is checked before anything is allocated."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from enum import Enum
from math import log10

from emlpc.diagnostics.codes import Code
from emlpc.diagnostics.records import Fault


class Limit(Enum):
    """A limit's default, and the unit that it counts."""

    SOURCE_BYTES = 4 * 2**20, "bytes of source"
    LOAD_BYTES = 256 * 2**20, "bytes of loaded array"
    DEPTH = 100, "levels of nesting, calls or imports"
    STEPS = 10**7, "evaluation steps"
    INTEGER_BITS = 4096, "bits in an integer"
    LAYERS = 10**4, "layers"
    SUMMANDS = 10**4, "summands"
    RANK = 64, "tensor factors"
    ELEMENTS = 10**5, "group elements"
    TUPLES = 10**8, "index tuples"
    EDGES = 10**8, "computed edges"
    DENSE_BYTES = 2 * 2**30, "bytes in one dense array"

    def __init__(self, default: int, unit: str) -> None:
        self.default = default
        self.unit = unit

    @property
    def flag(self) -> str:
        return "--max-" + self.name.lower().replace("_", "-")

    @property
    def current(self) -> int:
        return (_overrides.get() or {}).get(self, self.default)

    def check(self, amount: int, what: str) -> None:
        """Refuse `what`, a noun phrase, if it needs more than this limit allows."""
        if amount > self.current:
            raise Fault(
                Code.LIMIT,
                f"{what} needs {_count(amount)} {self.unit}; the limit is {self.current:,}",
                hint=f"raise the limit with `{self.flag} N`",
            )


_overrides: ContextVar[Mapping[Limit, int] | None] = ContextVar("limits", default=None)


@contextmanager
def limits(overrides: Mapping[Limit, int]) -> Iterator[None]:
    """Change some limits for the length of a `with` block."""
    token = _overrides.set({**(_overrides.get() or {}), **overrides})
    try:
        yield
    finally:
        _overrides.reset(token)


def _count(amount: int) -> str:
    return f"{amount:,}" if amount < 10**15 else f"about 1e{log10(amount):.0f}"
