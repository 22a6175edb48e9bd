"""Where ranks exchange rows, in a schedule whose atoms end in ghosts of other ranks' atoms.

An edge reads its source only after a whole walk has ended (`loops/plan/stages.py`), and sums onto sources are
complete only then. So the program is the one that a single process would run, and ranks talk between walks:

    walk 1   own atoms: h′ = f(messages from h)       then h′ goes from each owner to its ghosts
    walk 2   own atoms: the energy, and on each edge its derivative by h′ at the source, summed there
                                                      then each ghost's sum is added to its owner's
    walk 3   own atoms: that sum, back through f to the edges
"""

from dataclasses import replace

from emlpc.ir.signature import Role, parsed
from emlpc.ir.sizes import Symbol
from emlpc.loops.cpu.buffers import Access, Buffer
from emlpc.loops.cpu.steps import Schedule, reads, writes

ATOMS = Symbol("Atom")  # the rank's own, and then its ghosts
OWN = Symbol("Own")
BUSIEST = Symbol("Busiest")  # the largest count on any rank, so that all choose tables of one size


def with_exchanges(schedule: Schedule) -> Schedule:
    """Walk only the own atoms, and send each buffer before a ghost's row of it is read."""
    regions = [replace(region, sent=[]) for region in schedule.regions]
    unsent: dict[Buffer, int] = {}  # the last region that wrote each
    for number, region in enumerate(regions):
        for x, _ in (touch for step in region.steps for touch in reads(step)):
            if x.buffer in unsent and _may_read_ghosts(x):
                regions[unsent.pop(x.buffer)].sent.append(x.buffer)
        written = (x.buffer for step in region.steps for x, _ in writes(step))
        unsent |= {buffer: number for buffer in written if buffer.rows == ATOMS and buffer.scope != "tile"}
    tiles = {**schedule.tiles, OWN: 1, BUSIEST: 1}
    return replace(schedule, regions=regions, tiles=tiles, owned={ATOMS: OWN})


def _may_read_ghosts(x: Access) -> bool:
    """Whether an index picks its row, other than an edge's target."""
    return x.pick is not None and x.picks_row and parsed(x.pick.place.buffer.name)[0] is not Role.TARGET
