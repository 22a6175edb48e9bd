"""Sharing the work without rows, such as an optimiser's update, among the threads.

A walk gives each thread a run of its rows. Here each large step gives it a run of one axis instead, so no
two threads write one entry. The first thread does the small steps. Threads meet, at the end of a region,
only where a step depends on another thread's.
"""

from math import prod

from emlpc.loops.cpu.buffers import Buffer
from emlpc.loops.cpu.steps import Clear, Loop, Matmul, Region, Split, Step, reads, writes
from emlpc.loops.cpu.tiling import MOST_LANES

_LEAST_WORK = 1 << 15  # operations on numbers; fewer take about as long as a meeting
_ENOUGH_PARTS = 32


def among_threads(whole: Region) -> list[Region]:
    """A region without rows as several, in each of which the steps that are split depend on no others."""
    regions = [Region(None, [])]
    # What the last region's steps read and write: those of the first thread alone, and the split ones.
    read: dict[bool, set[Buffer]] = {False: set(), True: set()}
    written: dict[bool, set[Buffer]] = {False: set(), True: set()}
    for step in whole.steps:
        split, ins, outs = _split(step), _read_by(step), {x.buffer for x, _ in writes(step)}
        if any(ins & written[kind] or outs & read[kind] for kind in ((False, True) if split else (True,))):
            regions.append(Region(None, []))
            for buffers in (*read.values(), *written.values()):
                buffers.clear()
        regions[-1].steps.append(step)
        regions[-1].splits |= {step: split} if split else {}
        read[bool(split)] |= ins
        written[bool(split)] |= outs
    regions[-1].guards = whole.guards
    return regions


def _read_by(step: Step) -> set[Buffer]:
    """The buffers that a step reads or adds to. Its other writes never overlap another step's."""
    found = {x.buffer for x, _ in reads(step)}
    if isinstance(step, Loop):
        return found | {store.target.buffer for store in step.stores if store.pooling}
    return found | {step.target.buffer} if isinstance(step, Matmul) and step.adds else found


def _split(step: Step) -> Split | None:
    """The outermost axis of the targets that has enough parts, if the step is worth sharing."""
    if isinstance(step, Clear) and step.buffer.size >= _LEAST_WORK:
        return Split(0, step.buffer.size, MOST_LANES)
    if not isinstance(step, Loop | Matmul):
        return None
    targets = [store.target for store in step.stores] if isinstance(step, Loop) else [step.target]
    if prod(step.sizes) * (len(step.values) if isinstance(step, Loop) else 1) < _LEAST_WORK:
        return None
    splits = [
        Split(axis, size, MOST_LANES if any(x.strides[axis] == 1 for x in targets) else 1)
        for axis, size in enumerate(step.sizes)
        if all(x.strides[axis] and not x.all_strides(axis)[1] for x in targets)
    ]
    splits.sort(key=lambda split: -targets[0].strides[split.axis])
    return max(splits, key=lambda split: min(split.size // split.unit, _ENOUGH_PARTS), default=None)
