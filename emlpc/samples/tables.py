"""A plain set's elements as a table with a row for each sample, which `attention` reads."""

import numpy as np

from emlpc.ir.signature import member_table

Array = np.ndarray


def padded_slots(count: int) -> int:
    """The next of a few widths: 8, 16, 32, 48, 64, 96, 128, 192, ... The work grows with the square."""
    power = 1 << max(count - 1, 7).bit_length()
    return power * 3 // 4 if 32 < count <= power * 3 // 4 else power


def members(counts: Array, rows: int, slots: int, past_the_end: int) -> Array:
    """Each sample's elements, with its last one repeated to fill the row. An empty row is past the end.

    The counts [3, 0, 2] give [[0, 1, 2], [5, 5, 5], [3, 4, 4]].
    """
    assert counts.max(initial=0) <= slots
    counts = np.pad(counts, (0, rows - len(counts)))
    return np.where(counts[:, None] > 0, member_table(counts, np.arange(slots)), past_the_end).astype(
        np.int32
    )
