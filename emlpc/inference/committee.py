"""Committees: several trained models, whose mean is the result and whose spread says how far to trust it."""

import logging
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from emlpc.algebra.matrices import Array
from emlpc.backends.interface import interface_of
from emlpc.data.formats.chunks import listed
from emlpc.data.formats.results import SPREAD
from emlpc.diagnostics import Code, Fault
from emlpc.model import Model, load
from emlpc.samples.ports import Port


@dataclass(frozen=True)
class Committee:
    """Models with their weights, and with the same outputs. A model that is given alone has no spread."""

    members: Sequence[tuple[Model, Mapping[str, Any]]]
    has_spread: bool

    @staticmethod
    def of(models: Any, params: Any = None) -> "Committee":
        """A member is a checkpoint, a pair of a model and its weights, or a model with one of `params`."""
        has_spread = any(isinstance(x, list | tuple) for x in (models, params)) and not _is_pair(models)
        if not has_spread:
            models, params = [models], [params]
        elif not isinstance(models, list | tuple):
            models = [models] * len(params)
        elif params is None:
            params = [None] * len(models)
        if not models or not isinstance(params, list | tuple) or len(params) != len(models):
            raise ValueError("a committee is a list of checkpoints, or of pairs `(model, params)`")
        return Committee(_with_shared_outputs(list(map(_member, models, params))), has_spread)

    @property
    def model(self) -> Model:
        """The first member, which stands for all."""
        return self.members[0][0]

    def ports(self) -> dict[str, Port]:
        """The outputs, and their spreads."""
        ports = dict(interface_of(self.model.network.graph).outputs)
        spreads = {name + SPREAD: port._replace(labels=None) for name, port in ports.items()}
        return ports | spreads if self.has_spread else ports

    def combined(self, found: Sequence[Mapping[str, Array]]) -> dict[str, Array]:
        """Give the mean and the standard deviation of each result. Edges, which all share, are kept."""
        if not self.has_spread:
            return dict(found[0])
        combined = {}
        for name, first in found[0].items():
            if first.dtype.kind != "f":
                combined[name] = first
            elif all(name in other for other in found):
                values = np.stack([other[name] for other in found])
                with np.errstate(all="ignore"):  # each member has warned of what is not finite
                    combined[name], combined[name + SPREAD] = values.mean(0), values.std(0)
        return combined


def _is_pair(given: Any) -> bool:
    return isinstance(given, list | tuple) and len(given) == 2 and isinstance(given[1], Mapping)


def _member(model: Any, params: Any) -> tuple[Model, Any]:
    if isinstance(model, str | os.PathLike):
        model = load(model)
    model, saved = model if _is_pair(model) else (model, None)
    params = saved if params is None else params
    if not isinstance(model, Model):
        raise ValueError(f"a model or a checkpoint's path is wanted, not {type(model).__name__}")
    if params is None:
        raise ValueError(f"{model.name} holds no weights: give its `params` with it")
    return model, params


def _with_shared_outputs(members: list[tuple[Model, Any]]) -> list[tuple[Model, Any]]:
    """Cut the members down to the outputs that they all have, each of which must mean the same in all."""
    models = [model for model, _ in members]
    if len(models) == 1:
        return members
    every = list(dict.fromkeys(name for model in models for name in model.outputs))
    shared = [name for name in every if all(name in model.outputs for model in models)]
    if not shared:
        raise Fault(Code.CHECKPOINT, f"the members of the committee have none of {listed(every)} in common")
    for name in shared:
        first, *others = (_meaning(model, name) for model in models)
        for k in [k for k, other in enumerate(others, 1) if other != first]:
            message = f"the committee's members 0 and {k} differ in the type, labels or set of `{name}`"
            raise Fault(Code.CHECKPOINT, message, "leave it out, with `--outputs` or `model.only`")
        if name + SPREAD in shared:
            message = f"the spread of `{name}` would be written over the output `{name}{SPREAD}`"
            raise Fault(Code.CHECKPOINT, message, "choose one of them, with `--outputs` or `model.only`")
    if shared == every:
        return members
    lacking = [name for name in every if name not in shared]
    logging.getLogger("emlpc").warning(
        "the committee leaves out %s, which some members lack", listed(lacking)
    )
    return [(model.only(*shared), weights) for model, weights in members]


def _meaning(model: Model, name: str) -> object:
    graph, step = model.network.graph, model.network.time_step
    port = graph.outputs[name]
    rolled_out = list(model.inputs) if step else None
    return port.rep, port.size, port.labels, port.per, graph.sets.get(port.per or ""), step, rolled_out
