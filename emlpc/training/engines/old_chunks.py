"""The loss's arguments, from the chunks of `RowBatches`, `SampleBatches` and `JoinedBatches`."""

from typing import Any

import numpy as np

from emlpc.algebra.matrices import Array
from emlpc.ir.sizes import BATCH, Symbol
from emlpc.training.loss import target_key
from emlpc.training.objective import SHARE, Objective
from emlpc.training.sets.joined import Joined


def named(objective: Objective, stacked: Any) -> dict[str, Array]:
    if not isinstance(stacked, dict):
        arrays = dict(stacked.arrays)
        for name, (values, shares, elements) in stacked.targets.items():
            arrays[target_key(name, "data")] = np.where(shares > 0, values, np.nan).astype(shares.dtype)
            weight = shares.max(-1, keepdims=True, initial=0) * objective.scored[name].weight
            arrays[target_key(name, "weight")], arrays[target_key(name, "elements")] = weight, elements
        return arrays
    timed = objective.settings.ode is not None
    arrays = {name: stacked[name][:, :, 0] if timed else stacked[name] for name in objective.model.inputs}
    for name, scored in objective.scored.items():
        wanted = stacked[name][:, :, 1:].reshape(*stacked[SHARE].shape, -1) if timed else stacked[name]
        if name in objective.logits:
            hot = wanted[..., objective.logits[name]]
            wanted = np.where(hot.any(-1), hot.argmax(-1), np.nan).astype(wanted.dtype)
        arrays[target_key(name, "data")] = wanted
        arrays[target_key(name, "weight")] = stacked[SHARE][..., None] * (
            scored.weight / max(wanted.shape[-1], 1)
        )
    return arrays


def end_to_end(objective: Objective, stacked: Any, used: int) -> tuple[dict[str, Array], dict[Symbol, Array]]:
    if not isinstance(stacked, Joined):
        return named(objective, stacked), {BATCH: np.full(used, stacked[SHARE].shape[1], np.intp)}
    from emlpc.training.engines.native_arguments import within_batches

    arrays, sizes = within_batches(objective.graph, stacked)
    return named(objective, stacked.whole) | arrays, {rows: counts[:used] for rows, counts in sizes.items()}
