"""examples/mace.emlp with cuEquivariance's own descriptors. A setting is one of that library's methods.

Messages and symmetric contractions are its kernels. The harmonics and the linear layers are plain JAX.
"""

from collections.abc import Sequence
from typing import Any

import cuequivariance as cue
import cuequivariance_jax as cuex
import jax
import jax.numpy as jnp
import numpy as np
from ase import Atoms
from ase.neighborlist import neighbor_list

from benchmarks.structures import CUTOFF, MOLECULE_ELEMENTS

_ANGLES = cue.Irreps("O3", "0e + 1o + 2e + 3o")
_HARMONICS = cue.descriptors.spherical_harmonics(cue.O3(1, -1), [0, 1, 2, 3]).polynomial


def _batch(frames: Sequence[Atoms]) -> dict[str, np.ndarray]:
    """One more atom, in a frame of its own, is the least padding that batches of one shape need."""
    sizes = [len(frame) for frame in frames]
    starts = np.cumsum([0, *sizes])
    edges = [
        np.stack(neighbor_list("ij", frame, CUTOFF)) + k for frame, k in zip(frames, starts, strict=False)
    ]
    symbols = [symbol for frame in frames for symbol in frame.symbols]
    return {
        "species": np.int32([*map(MOLECULE_ELEMENTS.index, symbols), 0]),
        "position": np.concatenate([*(frame.positions for frame in frames), np.zeros((1, 3))], dtype="f"),
        "frame": np.repeat(np.arange(len(frames) + 1, dtype=np.int32), [*sizes, 1]),
        "edges": np.concatenate(edges, 1, dtype=np.int32),
    }


def _linear(weights: Sequence[Any], irreps: cue.Irreps, x: Any, species: Any = None) -> Any:
    """Mix the copies of each irrep that has a weight. With `species`, each has its own."""
    parts = []
    for w, (copies, irrep), place in zip(weights, irreps, irreps.slices(), strict=False):
        part = x[:, place].reshape(len(x), irrep.dim, copies)
        if species is not None:
            part = (part[:, :, None] * species[:, None, :, None]).reshape(len(x), irrep.dim, -1)
        parts.append((part @ w).reshape(len(x), -1))
    return jnp.concatenate(parts, 1)


def objective(frames: Sequence[Atoms], setting: str, width: int = 32) -> tuple[Any, Any, Any]:
    """The loss, its weights and its batch."""
    rng, elements = np.random.default_rng(0), len(MOLECULE_ELEMENTS)
    scalars, hidden = (width * cue.Irreps("O3", text) for text in ("0e", "0e + 1o"))

    def matrix(rows: int, columns: int) -> Any:
        return jnp.asarray(rng.normal(0, rows**-0.5, (rows, columns)), "float32")

    layers, params = [], {"embedding": matrix(elements, width), "layers": []}
    for before, after in (scalars, hidden), (hidden, scalars):
        messages = cue.descriptors.channelwise_tensor_product(before, _ANGLES, _ANGLES, simplify_irreps3=True)
        contraction = cue.descriptors.symmetric_contraction(width * _ANGLES, after, (1, 2, 3)).polynomial
        layers.append((before, after, messages, contraction))
        weights = {
            "up": [matrix(width, width) for _ in before],
            "radial": [matrix(8, 64), matrix(64, 64), matrix(64, 64), matrix(64, messages.inputs[0].dim)],
            "down": [matrix(copies, width) for copies, _ in messages.outputs[0].irreps],
            "contraction": 0.1 * matrix(elements, contraction.inputs[0].size),
            "out": [matrix(width, width) for _ in after],
            "skip": [matrix(elements * width, width)],
        }
        params["layers"].append(weights)
    params["readout"] = [matrix(elements + width, 1), matrix(width, 16), matrix(16, 1)]

    def kernel(
        polynomial: Any, inputs: list[Any], rows: int, indices: Any = None, method: str = setting
    ) -> Any:
        result = jax.ShapeDtypeStruct((rows, -1), "float32")
        return cuex.segmented_polynomial(polynomial, inputs, [result], indices, method=method)[0]

    def energies(position: Any, params: Any, batch: Any) -> Any:
        (targets, sources), atoms = batch["edges"], len(position)
        offsets = position[sources] - position[targets]
        d = jnp.linalg.norm(offsets, axis=1, keepdims=True)
        angles, r = kernel(_HARMONICS, [offsets / d], len(d), method="naive"), d / CUTOFF
        radial = jnp.sin(np.pi * np.arange(1, 9) * r) / d * (1 - r**5 * (21 - r * (35 - 15 * r)))
        species = jax.nn.one_hot(batch["species"], elements)
        features = [species @ params["embedding"]]
        for (before, after, messages, contraction), w in zip(layers, params["layers"], strict=True):
            h, strengths = features[-1], radial
            for dense in w["radial"][:-1]:
                strengths = jax.nn.silu(strengths @ dense)
            inputs = [strengths @ w["radial"][-1], _linear(w["up"], before, h), angles]
            summed = kernel(messages.polynomial, inputs, atoms, [None, sources, None, targets])
            around = _linear(w["down"], messages.outputs[0].irreps, summed / 20)
            y = kernel(contraction, [w["contraction"], around], atoms, [batch["species"], None, None])
            features.append(
                _linear(w["out"], after, y).at[:, :width].add(_linear(w["skip"], before, h, species))
            )
        first, second, last = params["readout"]
        each = (
            jnp.hstack([species, features[1][:, :width]]) @ first + jax.nn.silu(features[2] @ second) @ last
        )
        found = jax.ops.segment_sum(each[:, 0], batch["frame"], len(frames))
        return found.sum(), found

    def loss(params: Any, batch: Any) -> Any:
        gradient, found = jax.grad(energies, has_aux=True)(batch["position"], params, batch)
        return jnp.mean(found**2) + jnp.mean(gradient**2)

    return loss, params, _batch(frames)
