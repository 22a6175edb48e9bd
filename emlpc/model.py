"""A compiled model, as Python users hold it."""

import logging
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from emlpc import pipeline
from emlpc.algebra import Group, Rep
from emlpc.algebra.matrices import Array
from emlpc.algebra.reps.lattice_subgroup import Subgroup, lattice_subgroup
from emlpc.algebra.reps.lattices import cells_as_sites
from emlpc.checkpoint import provenance
from emlpc.checkpoint.contents import Checkpoint, SavedRun
from emlpc.diagnostics import Diagnostic, Source
from emlpc.elaborate import elaborate_origin
from emlpc.ir import overview
from emlpc.ir.blocks import BlockGraph, Port
from emlpc.ir.scalers import Scaler, known_zeros, with_all_labels
from emlpc.ir.sets import Lattice
from emlpc.ir.typed import Origin, TypedGraph
from emlpc.passes import losses
from emlpc.passes.set_usage import with_outputs
from emlpc.syntax import read_source, text_source


@dataclass(frozen=True, eq=False)
class Network:
    """What the compiler made of a model, for emlpc's own commands. It is no part of the public interface.

    `time_step` is set if the outputs are the inputs' time derivatives. For a set of edges, `shortest` has the
    least length that was trained on, between each two kinds of element.
    With `native`, `apply` calls native code. If the source has losses, `whole` is the model that has them
    as further outputs.
    """

    graph: BlockGraph
    origin: Origin
    scalers: Mapping[str, Scaler] = field(default_factory=dict)
    time_step: float | None = None
    shortest: Mapping[str, Array] = field(default_factory=dict)
    native: bool = False
    whole: "Model | None" = None

    @cached_property
    def mark(self) -> provenance.Mark:
        return provenance.mark_of(self.graph, self.scalers)


@dataclass(frozen=True, eq=False, repr=False)
class Model:
    """`init`, `apply` and `penalty` are those of the package that `emlpc build` writes.

    It holds no weights. JAX is imported when one of the three is first used.
    """

    group: Group
    inputs: Mapping[str, Rep]
    outputs: Mapping[str, Rep]
    network: Network
    warnings: tuple[Diagnostic, ...] = ()

    @property
    def name(self) -> str:
        return self.network.graph.name

    @cached_property
    def subgroup(self) -> Subgroup | None:
        """With steerable kernels, the elements that map the lattices to themselves, unless all do."""
        sets = self.network.graph.sets.values()
        return lattice_subgroup(self.group, [one.sizes for one in sets if isinstance(one, Lattice)])

    @cached_property
    def input_rep(self) -> Rep:
        """The rep of the flat `x`, in which the group also moves a lattice's cells. Labels are one column.

        If the model has a `subgroup`, this is a rep of that.
        """
        ports = self.network.graph.inputs
        reps = {
            name: Rep.scalar(self.group) if ports[name].labels else rep for name, rep in self.inputs.items()
        }
        return self._flat_rep(reps, ports)

    @cached_property
    def output_rep(self) -> Rep:
        return self._flat_rep(self.outputs, self.network.graph.outputs)

    def _flat_rep(self, reps: Mapping[str, Rep], ports: Mapping[str, Port]) -> Rep:
        group, parts = self.subgroup.group if self.subgroup else self.group, []
        for name, rep in reps.items():
            rep = self.subgroup.restricted(rep) if self.subgroup else rep
            if sizes := self.network.graph.cells(ports[name]):
                cells = cells_as_sites(group, sizes, f"Cells({', '.join(map(str, sizes))})")
                rep = Rep.of(group, [(1, cells)]) * rep
            parts.append(rep)
        return Rep.sum(group, parts)

    @cached_property
    def _package(self) -> ModuleType:
        from emlpc.backends.jax.in_memory import jax_package

        return jax_package(self.network.graph, self.network.scalers)

    @property
    def init(self) -> Callable[..., dict[str, Any]]:
        """`init(key, dtype=float32)`: random weights, as a flat dict of arrays."""
        return self._package.init

    @property
    def apply(self) -> Callable[..., Any]:
        """`apply(params, x, key=None)`, jitted: from (..., size) to (..., size), or from a dict to a dict."""
        may_be_wrong = provenance.has_strangers(self.network.graph, self.network.mark)
        return self._checked_apply if may_be_wrong else self._apply

    @cached_property
    def _checked_apply(self) -> Callable[..., Any]:
        def apply(params: Mapping[str, Any], x: Any, *, key: Any = None) -> Any:
            return self._apply(provenance.guarded(self.network.graph, self.network.mark, params), x, key=key)

        return apply

    @cached_property
    def _apply(self) -> Callable[..., Any]:
        if not self.network.native:
            return self._package.apply
        from emlpc.native.in_jax import native_apply

        return native_apply(self._package, self.network.graph, self.network.scalers)

    def native(self) -> "Model":
        """The same model, whose `apply` calls native code from inside `jax.jit`, on a CPU.

        It needs a C compiler. Derivatives are native code too, which is compiled when they are first taken.
        """
        from emlpc.native.toolchain import required_compiler

        required_compiler()
        return self if self.network.native else self._as_native

    @cached_property
    def _as_native(self) -> "Model":
        return with_network(self, native=True)

    @property
    def penalty(self) -> Callable[..., Any]:
        """`penalty(params)`: the squared norm of the weights that `relax` adds."""
        return self._package.penalty

    def bind(self, params: Mapping[str, Any]) -> Callable[[Any], Any]:
        """For a model without sets: `apply` with these weights, in native code on NumPy arrays, without JAX.

        The work on the weights is done once, so a call on one row takes microseconds.
        """
        from emlpc.backends.interface import interface_of
        from emlpc.native.bound import BoundModel
        from emlpc.native.toolchain import required_compiler

        if interface_of(self.network.graph).sets:
            raise ValueError(f"{self.name} has sets: use `emlpc.predict`, or `emlpc.Calculator`")
        required_compiler()
        weights = {name: value.copy() for name, value in checked_weights(self, params).items()}
        return BoundModel(self.network.graph, self.network.scalers, weights, working_dtype(weights))

    def batch(self, samples: Iterable[Any]) -> Any:
        """For a model with sets: dicts or `ase.Atoms`, joined and padded for `apply`, with their edges."""
        if not hasattr(self._package, "batch"):
            raise ValueError(
                f"{self.name} has no set of varying size, so `apply` takes its arrays as they are"
            )
        return self._package.batch(samples)

    def only(self, *outputs: str) -> "Model":
        """The model cut down to these outputs. It takes the same inputs and weights.

        A name may also be that of a value in one of the model's own `let`s, which becomes an output.
        """
        if not outputs or set(outputs) - set(self.outputs):
            return _with_hidden(self, outputs)
        kept = {name: self.outputs[name] for name in outputs}
        scalers = {k: scaler for k, scaler in self.network.scalers.items() if k in {*self.inputs, *kept}}
        graph = with_outputs(self.network.graph, list(kept))
        shortest = {name: lengths for name, lengths in self.network.shortest.items() if name in graph.sets}
        cut = with_network(self, graph=graph, scalers=scalers, shortest=shortest, whole=None)
        return replace(cut, outputs=kept)

    def save(self, path: str | os.PathLike[str], params: Mapping[str, Any]) -> None:
        """Write the model and these weights as one file, which `emlpc.load` and the commands read."""
        from emlpc.checkpoint.file import write_checkpoint

        checkpoint = to_checkpoint(self, params)
        provenance.remember_as_drawn(self.network.graph, checkpoint.weights)
        write_checkpoint(path, checkpoint)

    def __getstate__(self) -> dict[str, Any]:
        return {part.name: getattr(self, part.name) for part in fields(self)}

    def __repr__(self) -> str:
        title = f"<Model {self.name} over {self.group}: {self.input_rep} -> {self.output_rep}>"
        return f"{title}\n{overview.as_text(with_losses(self).network.graph)}"

    def _repr_html_(self) -> str:
        return overview.as_html(with_losses(self).network.graph, f"{self.name} over {self.group}")


def _with_hidden(model: Model, names: Sequence[str]) -> Model:
    """The model with just these outputs, of which some are the values of its `let`s."""
    from emlpc.checkpoint.hidden import hidden_names, with_hidden

    whole, typed = with_losses(model).network, elaborate_origin(model.network.origin)
    reps = {name: typed.hidden[name].rep for name in hidden_names(typed)} | dict(model.outputs)
    unknown = [name for name in names if name not in reps]
    if unknown or not names:
        problem = f"`only` takes some of the outputs and `let`s {list(reps)}, not {unknown}"
        is_training = not {*typed.hidden, *typed.losses}.isdisjoint(unknown)
        raise ValueError(problem + ", which has a value only in training" * is_training)
    found = with_network(model, graph=with_hidden(whole.graph, whole.scalers, typed, names))
    found = with_network(found, shortest=whole.shortest, time_step=None)
    return replace(found, outputs={name: reps[name] for name in names}).only(*names)


def from_typed(typed: TypedGraph) -> Model:
    analysis = pipeline.analyse(typed)
    inputs, outputs = (
        {name: node.rep for name, node in side.items()} for side in (typed.inputs, typed.outputs)
    )
    network = Network(analysis.blocks, typed.origin)
    return without_losses(Model(typed.group, inputs, outputs, network, analysis.warnings))


def without_losses(model: Model) -> Model:
    """The model as users hold it. It keeps its losses aside, for `with_losses`."""
    if not model.network.graph.losses:
        return model
    graph = losses.without_losses(model.network.graph)
    return with_network(model.only(*graph.outputs), graph=graph, whole=model)


def with_losses(model: Model) -> Model:
    """The model as training and checkpoints hold it, in which each loss is one more output."""
    if not (whole := model.network.whole):
        return model
    own = {name: x for name, x in whole.network.scalers.items() if name in whole.network.graph.losses}
    return with_network(whole, scalers={**model.network.scalers, **own}, time_step=model.network.time_step)


def with_network(model: Model, **changes: Any) -> Model:
    """The same model, with some fields of its `Network` replaced."""
    return replace(model, network=replace(model.network, **changes))


def checked_weights(model: Model, params: Mapping[str, Any]) -> dict[str, Array]:
    """The weights as NumPy arrays, in the model's order: float64 if they are, and else float32."""
    if extra := [name for name in params if name not in model.network.graph.weights]:
        raise ValueError(f"{model.name} has no weight {extra[0]!r}")
    weights = {}
    for name, weight in model.network.graph.weights.items():
        value = np.asarray(params[name]) if name in params else None
        if value is None or value.shape != weight.shape:
            found = "none" if value is None else value.shape
            raise ValueError(f"the weight {name!r} must have the shape {weight.shape}; params has {found}")
        if np.iscomplexobj(value) or not np.isfinite(value).all():
            raise ValueError(f"the weight {name!r} is not real and finite")
        weights[name] = value.astype(np.float64 if value.dtype == np.float64 else np.float32, copy=False)
    provenance.require_own(model.network.graph, model.network.mark, weights)
    return weights


def working_dtype(weights: Mapping[str, Array]) -> str:
    """The dtype in which a model computes with these `checked_weights`."""
    return np.result_type(np.float32, *{value.dtype for value in weights.values()}).name


def to_checkpoint(model: Model, params: Mapping[str, Any], run: SavedRun | None = None) -> Checkpoint:
    model = with_losses(model)
    network = model.network
    parts = network.graph, network.origin, network.scalers, network.time_step, network.shortest
    return Checkpoint(model.group, model.inputs, model.outputs, *parts, checked_weights(model, params), run)


def remember(model: Model, weights: Mapping[str, Array]) -> None:
    """Note that these weights go with this model's scalers. A model that lacks those will refuse them."""
    provenance.remember(model.network.graph, with_losses(model).network.mark, weights)


def lenient(model: Model, weights: Mapping[str, Array]) -> Model:
    """The model, for these weights, that refuses no label, and takes an unknown offset for 0."""
    scalers = {name: known_zeros(scaler) for name, scaler in model.network.scalers.items()}
    found = with_network(model, graph=with_all_labels(model.network.graph), scalers=scalers)
    remember(found, weights)
    return found


def opened(saved: Checkpoint, defines: Mapping[str, object]) -> tuple[Model, dict[str, Array]]:
    """A checkpoint's model and weights. With no `defines`, the source is not read and nothing is solved."""
    warnings: tuple[Diagnostic, ...] = ()
    if defines:
        from emlpc.checkpoint.resize import with_parameters

        saved, warnings = with_parameters(saved, defines)
    network = Network(saved.graph, saved.origin, saved.scalers, saved.time_step, saved.shortest)
    model = Model(saved.group, saved.inputs, saved.outputs, network, warnings)
    remember(model, saved.weights)
    return without_losses(model), dict(saved.weights)


def load(path: str | os.PathLike[str], /, **parameters: object) -> tuple[Model, dict[str, Array]]:
    """A checkpoint's model, and its weights as NumPy arrays. A bad file raises `CompileError`.

    Keywords change parameters that the weights do not depend on, such as `n=200` under S(n), or an
    input's labels.
    A change to one that is not a size draws a warning, which is logged and kept in `.warnings`.
    """
    from emlpc.checkpoint.file import read_checkpoint

    model, weights = opened(read_checkpoint(path), parameters)
    return _logged(model), weights


def compile(
    path: str | os.PathLike[str],
    /,
    *,
    model: str | None = None,
    include: Iterable[str | os.PathLike[str]] = (),
    **parameters: object,
) -> Model:
    """Compile a `.emlp` file, or raise `CompileError`. Warnings are logged, and kept in `.warnings`.

    `model` picks one of several, and `include` lists more folders for imports.
    Other keywords set the model's parameters; a string is an expression, as in `G="Lorentz"`.
    """
    return _compile(read_source(path), model, include, parameters)


def compile_source(
    text: str,
    /,
    *,
    model: str | None = None,
    include: Iterable[str | os.PathLike[str]] = (),
    **parameters: object,
) -> Model:
    """Compile source text, as `compile` does a file."""
    return _compile(text_source("<source>", text), model, include, parameters)


def _compile(
    source: Source, name: str | None, include: Iterable[str | os.PathLike[str]], defines: Mapping[str, object]
) -> Model:
    folders = [include] if isinstance(include, str | os.PathLike) else include
    return _logged(
        from_typed(pipeline.typed_graph(source, model=name, defines=defines, include=[*map(Path, folders)]))
    )


def _logged(model: Model) -> Model:
    for warning in model.warnings:
        logging.getLogger("emlpc").warning("%s", warning)
    return model
