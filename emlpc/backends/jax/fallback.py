"""When the fused form serves, and the check that it must pass first. Otherwise the GPU's plain form does."""

import logging
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from emlpc.backends.jax.chunks import MOST_AT_ONCE
from emlpc.backends.jax.runtime import Arrays, Form, Model, Run
from emlpc.ir.sets import Listed, Neighbours, Plain
from emlpc.samples.interface import Interface
from emlpc.samples.joining import Batch, joined

# A sample's elements and listed edges. Neither fills a padded batch, so padding is checked too.
_ELEMENTS, _ONE_WAY = 5, np.array([[0, 1], [0, 2], [0, 3], [1, 2], [3, 4]])
_EDGES = np.concatenate([_ONE_WAY, _ONE_WAY[:, ::-1]])
_TOLERANCES = {"float32": 1e-3, "float64": 1e-9}  # relative; the two forms round differently


@dataclass(frozen=True)
class FusedForm(Form):
    numbers: Callable[[Run], int] = field(kw_only=True)  # that the network computes

    def serves(
        self, model: Model, dtype: np.dtype, weights: Arrays, arrays: Arrays, rows: Arrays, key: Any
    ) -> bool:
        """The kernels know no sharding, and are compiled for known sizes. Only the plain form has chunks."""
        given = jax.tree.leaves((weights, arrays))
        meshes = [jax.sharding.get_abstract_mesh(), *(jax.typeof(x).sharding.mesh for x in given)]
        if any(not mesh.empty for mesh in meshes):
            return False
        if not all(isinstance(size, int) and size for x in arrays.values() for size in x.shape[:1]):
            return False
        if self.numbers(self.run(dtype, arrays, rows, key)) > MOST_AT_ONCE:
            return False
        if model.forced:
            return True
        if dtype not in model.verdicts:
            with ThreadPoolExecutor(1) as thread:  # which is outside the caller's trace
                fault = thread.submit(_fault, model, dtype).result()
            if fault:
                logging.getLogger("emlpc").warning(
                    "cuEquivariance's kernels are not used, so this model runs slower: on a small batch, %s",
                    fault,
                )
            model.verdicts[dtype] = not fault
        return model.verdicts[dtype]


def _fault(model: Model, dtype: np.dtype) -> str | None:
    """Compare the two forms' outputs and gradients, for random weights and data. Say what is wrong."""
    rng = np.random.default_rng(0)
    params = {k: rng.normal(w.mean, w.scale or 0.1, w.shape).astype(dtype) for k, w in model.weights.items()}

    def results(form: str, x: Any) -> dict[str, np.ndarray]:
        def loss(params: Arrays) -> tuple[Any, Arrays]:
            outputs = replace(model, forced=form).apply(params, x, None)
            return sum(
                jnp.sum(y * np.cos(np.arange(y.size)).reshape(y.shape)) for y in outputs.values()
            ), outputs

        gradient, outputs = jax.device_get(jax.jit(jax.grad(loss, has_aux=True))(params))
        flat = np.concatenate([np.zeros(0), *(x.ravel() for x in gradient.values())])
        return {**{f"`{name}`": y for name, y in outputs.items()}, "the gradient": flat}

    try:
        with jax.enable_x64(dtype == np.float64):
            x = _small_batch(model.interface, rng)
            found, wanted = results("fused", x), results("gpu", x)
    except Exception as error:  # the library and its compiler raise many kinds
        return f"they fail with {type(error).__name__}: {error}"
    if not any(np.isfinite(y).any() for y in wanted.values()):
        return "no result is finite, so they could not be checked"
    for name, y in wanted.items():
        finite = np.isfinite(y)
        gap, size = (np.linalg.norm(z.astype(float)) for z in (found[name][finite] - y[finite], y[finite]))
        if not gap <= _TOLERANCES[dtype.name] * size:
            return f"{name} differs from the plain form's by {gap:.2g}, in a norm of {size:.2g}"
    return None


def _small_batch(interface: Interface, rng: np.random.Generator) -> Any:
    """Return three samples. Their numbers are positive, and their points lie within reach of each other."""
    near = [one for one in interface.sets.values() if isinstance(one, Neighbours)]
    samples = []
    for _ in range(3):
        sample: dict[str, Any] = {}
        for name, port in interface.inputs.items():
            rows = len(_EDGES) if isinstance(interface.sets.get(port.per or ""), Listed) else _ELEMENTS
            shape = (rows, port.size) if port.per in interface.sets else (port.size,)
            known = [
                k if not interface.sets else x
                for k, x in enumerate(port.labels or ())
                if x not in port.untrained
            ]
            sample[name] = rng.choice(np.array(known), shape) if known else rng.uniform(0.1, 1, shape)
        for one in near:
            sample[one.position] = rng.uniform(0, one.cutoff / 1.5, sample[one.position].shape)
            if one.cell:
                size = sample[one.position].shape[1]
                sample[one.cell] = 2 * one.cutoff * np.eye(sample[one.cell].size // size, size)
        for name, definition in interface.sets.items():
            if isinstance(definition, Plain):
                sample[f"{name}_count"] = _ELEMENTS
            elif isinstance(definition, Listed):
                sample[name] = rng.permutation(_EDGES)
        samples.append(sample)
    if interface.sets:
        return Batch(joined(interface, samples))
    return {name: np.stack([sample[name] for sample in samples]) for name in interface.inputs}
