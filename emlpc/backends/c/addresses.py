"""Accesses as C addresses. A kernel's row is `r`, of `n` in the tile, and its indices `i0`, `i1`, ..."""

from collections.abc import Iterable, Mapping

from emlpc.ir.sizes import Symbol
from emlpc.loops.cpu.buffers import Access, Buffer

Tiles = Mapping[Symbol, int]


def steps_of(buffer: Buffer, tiles: Tiles) -> tuple[int, int]:
    """How far apart two rows lie in memory, and two entries of one row."""
    if buffer.rows is None:
        return 0, 1
    return (1, tiles[buffer.rows]) if buffer.rows_inner else (buffer.size, 1)


def summed(terms: Iterable[tuple[str, int]]) -> str:
    """A sum of names times steps, such as `a0 + r * 32 + i0`. An empty name leaves a number."""
    texts = [f"{name} * {step}" if name and step != 1 else name or str(step) for name, step in terms if step]
    return " + ".join(texts) or "0"


def pointer_type(buffer: Buffer, is_written: bool) -> str:
    return f"{'' if is_written else 'const '}{'int32_t' if buffer.is_index else 'real'} *"


class Parameters:
    """A kernel's pointers. Each is a buffer, from the tile's first row on or, if rows are picked, whole.

    So that two kernels with the same work have the same text, they name their pointers in order of use,
    and each pointer `starts` at the first entry that is touched.
    """

    def __init__(self, tiles: Tiles, accesses: Iterable[Access]) -> None:
        self.tiles = tiles
        self.names: dict[tuple[Buffer, bool], str] = {}
        self.written: set[str] = set()
        self.starts: dict[tuple[Buffer, bool], int] = {}
        for x in accesses:
            key, start = (x.buffer, x.picks_row), x.offset * steps_of(x.buffer, tiles)[1]
            self.starts[key] = min(self.starts.get(key, start), start)

    def name(self, x: Access, writes: bool = False) -> str:
        name = self.names.setdefault((x.buffer, x.picks_row), f"a{len(self.names)}")
        if writes:
            self.written.add(name)
        return name

    def address(self, x: Access, writes: bool = False, row: str = "r") -> str:
        """The address of an access, without its offset."""
        row_step, step = steps_of(x.buffer, self.tiles)
        terms = [(self.name(x, writes), 1), (row, 0 if x.picks_row else row_step)]
        if x.pick:
            index = x.pick.place
            place = summed([(self.address(index, row=row), 1), ("", self.offset(index))])
            picked = f"(ptrdiff_t)*({place})"
            if x.pick.stride is not None:
                terms.append((picked, x.pick.stride * step))
            else:  # a tile holds only the targets from `first` on
                terms.append((f"({picked} - first)" if x.buffer.scope == "tile" else picked, row_step))
        return summed([*terms, *((f"i{axis}", stride * step) for axis, stride in enumerate(x.strides))])

    def offset(self, x: Access) -> int:
        row_step, step = steps_of(x.buffer, self.tiles)
        return (
            x.offset * step + (x.pick.ahead * row_step if x.pick else 0) - self.starts[x.buffer, x.picks_row]
        )

    def declarations(self) -> list[str]:
        return [
            f"{pointer_type(buffer, name in self.written)}restrict {name}"
            for (buffer, _), name in self.names.items()
        ]
