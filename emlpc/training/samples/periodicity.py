"""A periodic structure, and a model that looks for its neighbours without a cell."""

import logging
from typing import Any

import numpy as np

from emlpc.ir.sets import Neighbours
from emlpc.samples.interface import Interface
from emlpc.samples.structures import periodic_cell


def warn_of_lost_images(atoms: Any, interface: Interface, place: str) -> bool:
    """Warn, and say so, if an image may lie within the cutoff. A molecule in a wide box has none there."""
    blind = [one for one in interface.sets.values() if isinstance(one, Neighbours) and one.cell is None]
    if not blind or not len(atoms):
        return False
    cell = periodic_cell(atoms)
    dual = np.linalg.pinv(cell[cell.any(1)])  # each column is normal to a face, and 1/height long
    gaps = (1 - np.ptp(atoms.positions @ dual, axis=0)) / np.linalg.norm(dual, axis=0)
    if not (gaps < max(one.cutoff for one in blind)).any():
        return False
    logging.getLogger("emlpc").warning(
        "%s is periodic, but the model's `neighbours` has no cell, so no atom sees an image; "
        "declare `input cell: 3*V`, and pass it to `neighbours`",
        place,
    )
    return True
