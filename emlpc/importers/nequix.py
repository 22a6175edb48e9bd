"""Nequix's `.nqx`: a line of JSON, and then each array of the model as `.npy`, in the order of its fields."""

import json
from collections.abc import Mapping
from math import prod, sqrt
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy

from emlpc.algebra.matrices import Array
from emlpc.diagnostics.limits import Limit
from emlpc.importers import fields, irreps
from emlpc.importers.conventions import Convolution, Path, Table
from emlpc.importers.irreps import EVEN, Blocks, Counts
from emlpc.importers.sources import Foreign, rep_text, stages_text
from emlpc.samples.labels import SYMBOLS

_SILU = "1.676562*silu"  # e3nn-jax estimates this factor from a million quantiles of the normal distribution


def read_nequix(file: IO[bytes], head: str | None) -> Foreign | None:
    """None if the file is not one of Nequix's."""
    try:
        config = json.loads(file.readline(Limit.SOURCE_BYTES.current))
    except (ValueError, RecursionError):
        return None
    if not (isinstance(config, dict) and "hidden_irreps" in config and "radial_mlp_size" in config):
        return None
    fields.chosen_head([], head)
    return _Reader(file, config).model()


class _Reader:
    def __init__(self, file: IO[bytes], config: Mapping[str, Any]) -> None:
        self._file, self._config, self._spent = file, config, 0
        self._numbers = sorted(
            fields.whole(x, "atomic_numbers", 0, len(SYMBOLS) - 1) for x in config["atomic_numbers"]
        )
        self._degree = self._whole("lmax", 0, fields.MOST_DEGREE)
        self._cutoff = fields.positive(config["cutoff"], "cutoff")
        self._hidden = dict(sorted(irreps.parsed(config["hidden_irreps"], "hidden_irreps").items()))
        if EVEN not in self._hidden or self._hidden.keys() - irreps.spherical(self._degree):
            hint = "they must be irreps of the spherical harmonics, with scalars among them"
            raise fields.unsupported(f"`hidden_irreps` = {fields.shown(config['hidden_irreps'])}", hint)
        self._is_indexed, self._has_norm = (
            fields.choice(config[x], x, (False, True)) for x in ("index_weights", "layer_norm")
        )
        self._table: Table = {}

    def model(self) -> Foreign:
        config, elements = self._config, len(self._numbers)
        zeros = self._array(elements) + fields.number(config["shift"], "shift")
        count, scalars = self._whole("n_layers", 1, fields.MOST_LAYERS), {EVEN: self._hidden[EVEN]}
        reps, layers = [{EVEN: elements}, *[self._hidden] * (count - 1), scalars], []
        for k in range(1, count + 1):
            network = self._interaction(f"h{k}/interaction0", reps[k - 1], reps[k])
            given, sent = (f"h{k - 1}", "") if k > 1 else ("species", f", Sent={elements}*Scalar")
            result = "Hidden" if k < count else rep_text(scalars)
            layers.append(f"let h{k} = interaction({given}, species, angles, radial, Bond, {result}{sent})")
        self._table["energies/linear0"] = self._linear(scalars, {EVEN: 1})
        # The published files go on, with their settings once more or with other bytes, which Nequix ignores.
        if self._file.read(npy.MAGIC_LEN) == npy.magic(1, 0) and npy.read_array_header_1_0(self._file)[0]:
            raise fields.unsupported("a Nequix with more arrays than its settings account for")
        settings = {
            "cutoff": self._cutoff,
            "degree": self._degree,
            "basis_size": len(network[0]),
            "order": self._whole("radial_polynomial_p", 2, 64),
            "radial_stages": stages_text(network, "silu"),
            "scalar_function": _SILU,
            "gate_function": _SILU,
            "neighbours": fields.positive(config["avg_n_neighbors"], "avg_n_neighbors"),
            "by": "by=species, " * self._is_indexed,
            "normalise": " |> normalise" * self._has_norm,
            "hidden": rep_text(self._hidden),
            "layers": "\n".join(layers),
            "scale": fields.number(config["scale"], "scale"),
            "last": f"h{count}",
        }
        return Foreign("nequix", settings, self._table, self._numbers, zeros)

    def _interaction(self, place: str, given: Counts, result: Counts) -> list[Array]:
        """Read one layer, and return its radial network."""
        paths = [
            Path(copies, x, y, z, sqrt(z.size) * irreps.wigner_3j(x.degree, y.degree, z.degree))
            for z in result
            for x, copies in given.items()
            for y in irreps.spherical(self._degree)
            if z in x.products(y)
        ]
        summed, gated = irreps.counted([(x.copies, x.result) for x in paths]), irreps.with_gates(result)
        hidden = [self._whole("radial_mlp_size")] * self._whole("radial_mlp_layers", 0, fields.MOST_LAYERS)
        widths = [self._whole("radial_basis_size"), *hidden, sum(summed.values())]
        network = [self._array(*widths[k : k + 2]) for k in range(len(widths) - 1)]
        network[0] *= sqrt(2 / self._cutoff)  # Nequix's basis has 2/cutoff, where `bessel` has the root
        self._table[f"{place}/linear0"] = self._linear(given, given)
        mixing, kept = self._linear(summed, gated), self._linear(given, gated, self._is_indexed)
        if self._has_norm:
            # Nequix's norm divides each irrep by its size. Those factors go into the weights on both sides.
            factors = {x: sqrt(sum(gated.values()) / len(gated)) / x.size for x in gated}
            mixing, kept = ({x: factors[x] * block for x, block in one.items()} for one in (mixing, kept))
            scalars, *others = (self._array(copies) / factors[x] for x, copies in gated.items())
            gains = np.concatenate([scalars[: result[EVEN]], *others, scalars[result[EVEN] :]])
            self._table[f"{place}/normalise0/param0/Scalar"] = gains[None] - 1
        self._table[f"{place}/convolution0"] = Convolution(network, paths, mixing)
        self._table[f"{place}/linear1"] = kept
        return network

    def _linear(self, given: Counts, result: Counts, is_indexed: bool = False) -> Blocks:
        labels = [len(self._numbers)] * is_indexed
        blocks = {x: self._array(*labels, copies, result[x]) for x, copies in given.items() if x in result}
        return {x: block.reshape(-1, result[x]) / sqrt(given[x]) for x, block in blocks.items()}

    def _whole(self, name: str, *bounds: int) -> int:
        return fields.whole(self._config[name], name, *bounds)

    def _array(self, *shape: int) -> Array:
        """The next array, which must have this shape."""
        if (magic := self._file.read(npy.MAGIC_LEN)).startswith(b"PK"):
            hint = "give the `.nqx`, which Nequix writes when its JAX backend loads this file"
            raise fields.unsupported("the form in which Nequix's PyTorch backend saves a model", hint)
        if magic != npy.magic(1, 0):
            raise ValueError("an array is missing")
        found, is_fortran, dtype = npy.read_array_header_1_0(self._file)
        if found != shape or dtype.kind != "f":
            raise ValueError(f"an array is not of real numbers in the shape {shape}, as its settings say")
        self._spent += (size := prod(shape) * dtype.itemsize)
        Limit.LOAD_BYTES.check(self._spent, "this model")
        if len(data := self._file.read(size)) < size:
            raise ValueError("it ends within an array")
        return np.frombuffer(data, dtype).reshape(shape, order="F" if is_fortran else "C").astype(float)
