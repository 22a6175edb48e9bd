"""The values of a model's own losses on held-out or test data, for a run's report."""

import numpy as np

from emlpc.algebra.matrices import Array
from emlpc.checkpoint.contents import Weights
from emlpc.data.dataset import Dataset
from emlpc.inference.forward import forward
from emlpc.inference.scoring import Compared
from emlpc.model import Model, with_losses, working_dtype
from emlpc.native.choice import Engine
from emlpc.passes.losses import data_read
from emlpc.samples.joining import arrays_of
from emlpc.training.batches import Batches
from emlpc.training.loss import target_key
from emlpc.training.objective import MEAN, Objective, Scored
from emlpc.training.settings import Settings

_BATCH = 16  # samples, which may be large


def loss_values(
    model: Model, params: Weights, data: Dataset, run: Settings, engine: Engine
) -> dict[str, Compared]:
    """Return each loss that the `run` trained and that this data serves, without its weight."""
    model = with_losses(model)
    graph, dtype = model.network.graph, working_dtype(params)
    trained = (name for name in graph.losses if run.weight.get(name, 1))
    names = [name for name in trained if {*data.targets}.issuperset(data_read(graph, name))]
    if not (names and data.size):
        return {}
    settings = Settings(epochs=1, batch=_BATCH, seed=run.seed, dtype=dtype)
    objective = Objective(model, settings, data.logits, dict.fromkeys(names, Scored(MEAN, 1.0)))
    network = forward(objective.graph, params, dtype, engine)
    parts: dict[str, list[Array]] = {name: [] for name in names}
    for chunk in Batches(objective, data, data, 1, lambda _: None).validation():
        for batch in map(chunk.batch, range(chunk.used)):
            inputs = batch.only(batch.columns.keys() & objective.signature.given.keys())
            found = network(arrays_of(objective.interface, inputs, chunk.shape if engine == "jax" else None))
            for name in names:
                counted = batch.columns[target_key(name, "weight")] > 0
                parts[name].append(found[name][: len(counted)][counted])
    values = {name: np.concatenate(own) for name, own in parts.items()}
    return {name: Compared(x, np.zeros_like(x), is_loss=True) for name, x in values.items()}
