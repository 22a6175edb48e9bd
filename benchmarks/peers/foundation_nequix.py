"""Nequix's own calculator, and files of it with random weights."""

import inspect
import shutil
from collections.abc import Sequence
from typing import Any

import jax
import jraph
import numpy as np
from ase import Atoms
from nequix.calculator import NequixCalculator
from nequix.data import dict_to_graphstuple, preprocess_graph
from nequix.model import Nequix, save_model

from benchmarks.adam import adam_step
from benchmarks.structures import LEARNING_RATE, Call, measure


def make(path: str, pretrained: str = "", **settings: Any) -> None:
    """Copy a file, or build one from the default settings and these."""
    if pretrained:
        shutil.copyfile(pretrained, path)
        return
    parameters = inspect.signature(Nequix).parameters.values()
    config = {x.name: x.default for x in parameters if x.default is not x.empty} | settings
    numbers, rng = list(range(94, 0, -1)), np.random.default_rng(0)
    model = Nequix(jax.random.key(0), len(numbers), **config)
    model = jax.tree.map(lambda x: np.asarray(x) + 0.1 * rng.normal(size=x.shape).astype(x.dtype), model)
    save_model(path, model, config | {"atomic_numbers": numbers})


def calculator(path: str, head: None = None, **options: Any) -> NequixCalculator:
    return NequixCalculator(model_path=path, use_kernel=False, **options)


def training_step(frames: Sequence[Atoms], path: str) -> Call:
    own, [atoms] = calculator(path), frames
    graph = dict_to_graphstuple(preprocess_graph(atoms, own.atom_indices, own.cutoff, False))
    graph = jraph.pad_with_graphs(graph, len(atoms) + 1, graph.n_edge[0] + 1)

    def loss(model: Nequix, graph: jraph.GraphsTuple) -> jax.Array:
        energies, forces, _ = model(graph)
        return energies[0] ** 2 + (forces**2).mean()

    return adam_step(loss, own.model, graph, LEARNING_RATE)


if __name__ == "__main__":
    measure(training_step, lambda _, path: calculator(path, capacity_multiplier=1.01))
