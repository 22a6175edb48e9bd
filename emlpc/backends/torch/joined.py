"""Batches with sets, for a PyTorch module built by emlpc: joined tensors, named as PyTorch Geometric does.

    NAME         an input, with a row for each element of its set, or for each sample; labels as indices
    S_batch      for a plain set, each element's sample. `batch` serves if there is only one such set.
    S_index      for edges, (2, edges): sources, then targets. `edge_index` serves for the only listed set.
    S_shift      for `neighbours` with a cell, the lattice vectors from each source to its image
    num_graphs   the number of samples

Computed edges that are left out are found on the host. Nothing is padded.
"""

from collections.abc import Callable, Iterable, Mapping
from copy import copy
from math import prod
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils import _pytree

from emlpc.backends.calling import Origin, wrong_shape
from emlpc.backends.torch.runtime import Tensors, as_index, as_tensor, is_recording, segment_max
from emlpc.ir.sets import Edges, Listed, Neighbours, Plain
from emlpc.ir.signature import Role, member_table, opposite_edges, probe_slots
from emlpc.ir.sizes import Part
from emlpc.samples.axes import is_reordered
from emlpc.samples.columns import Samples
from emlpc.samples.interface import Interface
from emlpc.samples.joining import arrays_of, samples_of, split
from emlpc.samples.searching import with_edges


class Batch(dict[str, Tensor]):
    """Joined samples: a dict of tensors, under the names that the ONNX target's file has too."""

    def load(self, interface: Interface, records: Iterable[Any]) -> "Batch":
        samples = samples_of(interface, records)
        self._interface, self._arrays = interface, arrays_of(interface, samples)
        arrays = {name: self._arrays[name] for name in interface.inputs} | {"num_graphs": samples.size}
        for name, one in interface.sets.items():
            if isinstance(one, Edges):
                arrays |= _edges(name, self._arrays)
            else:
                arrays[f"{name}_batch"] = self._arrays[Role.SAMPLE.of(name)]
        tensors = {name: as_tensor(array) for name, array in arrays.items()}
        self.update({name: x if x.is_floating_point() else x.long() for name, x in tensors.items()})
        return self

    def replace(self, /, **inputs: Any) -> "Batch":
        """The batch with other values of some inputs, as the module takes them. Its edges stay."""
        if unknown := [name for name in inputs if name not in self._interface.inputs]:
            raise ValueError(f"the model has no input {unknown[0]!r}; it has {list(self._interface.inputs)}")
        batch = copy(self)
        for name, value in inputs.items():
            value = as_tensor(value)
            is_one_row = value.numel() == self._interface.inputs[name].size
            batch[name] = value.reshape(1, -1).expand(len(self[name]), -1) if is_one_row else value
        return batch

    def split(self, outputs: Tensors) -> list[dict[str, np.ndarray]]:
        """Return a dict of NumPy arrays for each sample."""
        found = {k: y.detach().cpu().numpy() for k, y in outputs.items() if k in self._interface.outputs}
        return split(self._interface, self._arrays, found)


# So that `torch.export` takes a batch, which is no plain dict.
_pytree.register_pytree_node(
    Batch,
    lambda batch: (list(batch.values()), list(batch)),
    lambda values, keys: Batch(zip(keys, values, strict=True)),
    serialized_type_name=f"{__name__}.Batch",
    flatten_with_keys_fn=lambda batch: ([(_pytree.MappingKey(k), x) for k, x in batch.items()], list(batch)),
)


def _edges(name: str, arrays: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Return a set of edges under PyTorch Geometric's names."""
    found = {f"{name}_index": np.stack([arrays[Role.SOURCE.of(name)], arrays[Role.TARGET.of(name)]])}
    return found | ({f"{name}_shift": arrays[Role.SHIFT.of(name)]} if Role.SHIFT.of(name) in arrays else {})


class Joined:
    """A call of a model with sets, from a dict of joined tensors or a PyTorch Geometric batch.

    It serves as `runtime.FlatCall` does. No size becomes a Python number while a graph is recorded.
    """

    by_name = True

    def __init__(self, interface: Interface, x: Any) -> None:
        if isinstance(x, (Tensor, np.ndarray, list)):
            raise ValueError(
                "a model with sets takes a dict of joined tensors, such as `batch(samples)` gives"
            )
        self._interface, self._x = interface, x
        self._found: dict[str, Tensor] = {}  # the edges that were found here, if an output is per them
        self.arguments = {name: self._input(name) for name in interface.inputs}
        self.indices = [name for name, port in interface.inputs.items() if port.labels]
        owners = {name: self._owners(name) for name, one in interface.sets.items() if isinstance(one, Plain)}
        self.sizes = {"batch": self._count_samples(owners)}
        self._fill(None)
        for name, one in interface.sets.items():
            if isinstance(one, Plain):
                self._read_elements(name, owners[name])
            else:
                self._read_edges(name, one)
            self._fill(name)
        for name, *_ in interface.probed:
            self._add_seeds(name)

    def _samples(self, per: str) -> Tensor:
        """The sample of each element or edge."""
        one: Any = self._interface.sets[per]
        if isinstance(one, Plain):
            return self.arguments[Role.SAMPLE.of(per)]
        return self._samples(one.target)[self.arguments[Role.TARGET.of(per)]]

    def _counts(self, owners: Tensor) -> Tensor:
        return owners.new_zeros((self.sizes["batch"],)).index_add(0, owners, torch.ones_like(owners))

    def _add_seeds(self, name: str) -> None:
        counts = self._counts(owners := self._samples(name))
        ranks = owners.argsort(stable=True).argsort() - (counts.cumsum(0) - counts)[owners]
        seeds = ranks[:, None] == torch.arange(_size([counts], 2), device=owners.device)
        self.arguments[Role.SEED.of(name)], self.sizes[f"{probe_slots(name)}"] = seeds, seeds.shape[1]

    def origins(self, origin: Origin, inputs: Tensors) -> Callable[[str], Tensor]:
        """A sample's origin is the far corner of its points."""
        ports = {**self._interface.inputs, **self._interface.outputs}

        def samples(per: str) -> Tensor:
            return self._samples(per).to(inputs[origin.picks[0][0]].device)

        corners = {}
        for name, _ in origin.picks:
            x, per = inputs[name].detach().double(), ports[name].per
            corners[name] = segment_max(x, samples(per), 0, self.sizes["batch"]) if per else x
        place = origin.of(corners, torch)
        return lambda name: place.index_select(0, samples(own)) if (own := ports[name].per) else place

    def returned(self, results: Tensors) -> dict[str, Tensor]:
        return {name: y.contiguous() for name, y in results.items()} | self._found

    def _get(self, *names: str) -> Tensor | None:
        for name in names:
            value = self._x.get(name) if isinstance(self._x, Mapping) else getattr(self._x, name, None)
            if value is not None:
                return as_tensor(value)
        return None

    def _is_only(self, kind: type) -> bool:
        return sum(isinstance(one, kind) for one in self._interface.sets.values()) == 1

    def _input(self, name: str) -> Tensor:
        port = self._interface.inputs[name]
        value = self._get(name, "pos") if name == "position" else self._get(name)
        if value is None and port.default is None:
            raise ValueError(f"the batch has no {name!r}")
        value = torch.tensor(port.default, dtype=torch.float64) if value is None else value
        if value.ndim > 1:  # PyTorch Geometric joins the samples' own arrays along their first axis
            inner = [int(size) for size in value.shape[1:]]
            first = 1 if port.per else port.size // max(prod(inner), 1)
            if first * prod(inner) != port.size or is_reordered([first, *inner], port.axes):
                raise wrong_shape(name, port, value.shape)
        if not is_recording() and value.numel() % port.size:
            raise wrong_shape(name, port, value.shape)
        return (as_index(value) if port.labels else value).reshape(-1, port.size)

    def _fill(self, per: str | None) -> None:
        """Check the rows of the inputs per this set. For one with a default, a single row serves all."""
        for name, port in self._interface.inputs.items():
            if port.per == per:
                rows, wanted = self.arguments[name].shape[0], self.sizes[per or "batch"]
                if port.default is not None:
                    self.arguments[name] = self.arguments[name].expand(wanted, -1)
                elif not is_recording() and rows != wanted:
                    there = f"there are {wanted} of {per or 'samples'}"
                    raise ValueError(f"the input {name!r} has {rows} rows, but {there}")
                else:  # this checks in a graph too
                    self.arguments[name] = self.arguments[name].reshape(wanted, port.size)

    def _owners(self, name: str) -> Tensor:
        """Each element's sample. Without an index of samples, all are of one."""
        owners = self._get(f"{name}_batch", *(["batch"] if self._is_only(Plain) else []))
        if owners is not None:
            return owners
        given = [k for k, port in self._interface.inputs.items() if port.per == name and port.default is None]
        count = self._get("num_graphs")
        if not given or (count is not None and (is_recording() or count != 1)):
            raise ValueError(f"the batch has no '{name}_batch', which gives each element's sample")
        return torch.zeros_like(self.arguments[given[0]][:, 0], dtype=torch.long)

    def _count_samples(self, owners: Tensors) -> Any:
        for name, port in self._interface.inputs.items():
            if not port.per and port.default is None:
                return self.arguments[name].shape[0]
        count = self._get("num_graphs")
        return _size([index + 1 for index in owners.values()] if count is None else [count])

    def _add_index(self, key: str, index: Tensor, valid: Tensor | None = None) -> None:
        self.arguments[key] = as_index(index, valid)
        self.indices.append(key)

    def _read_elements(self, name: str, owners: Tensor) -> None:
        self.sizes[name], valid = owners.shape[0], None
        if name in self._interface.nonempty or name in self._interface.tabled:
            counts = self._counts(owners := as_index(owners))
        if name in self._interface.nonempty:
            valid = counts.all()
            if not is_recording() and not valid:
                raise ValueError(f"a sample's `{name}` is empty, so the mean of its points has no place")
        self._add_index(Role.SAMPLE.of(name), owners, valid)
        if name in self._interface.tabled:  # an empty sample has no row
            slots = torch.arange(_size([counts], 2), device=owners.device)  # Inductor must know it is not 1
            table = owners.argsort(stable=True)[member_table(counts[counts > 0], slots)]
            self._add_index(Role.MEMBERS.of(name), table)
            self.sizes[f"{Part.TABLE.of(name)}"], self.sizes[f"{Part.SLOT.of(name)}"] = table.shape

    def _read_edges(self, name: str, edges: Any) -> None:
        is_alone = isinstance(edges, Listed) and self._is_only(Listed)
        index = self._get(f"{name}_index", *(["edge_index"] if is_alone else []))
        shift = self._get(f"{name}_shift")
        if index is None and not isinstance(edges, Listed):
            find = torch.compiler.disable(self._find) if torch.compiler.is_dynamo_compiling() else self._find
            found = find(name, edges)
            index, shift = found[f"{name}_index"], found.get(f"{name}_shift")
            if any(port.per == name for port in self._interface.outputs.values()):
                self._found |= found
        if index is None or index.ndim != 2 or index.shape[0] != 2:
            raise ValueError(f"the batch needs '{name}_index', of the shape (2, edges)")
        self.sizes[name] = index.shape[1]
        self._add_index(Role.SOURCE.of(name), index[0])
        self._add_index(Role.TARGET.of(name), index[1])
        if isinstance(edges, Neighbours) and edges.cell:
            if shift is None or shift.ndim != 2 or shift.shape[0] != index.shape[1]:
                raise ValueError(
                    f"beside '{name}_index', the batch needs '{name}_shift', with a row for each"
                )
            self.arguments[Role.SHIFT.of(name)] = shift
        if name in self._interface.reversed:
            images = self.arguments.get(Role.SHIFT.of(name))
            opposites, is_right = opposite_edges(
                index[0].long(), index[1].long(), None if images is None else images.long()
            )
            if not is_recording() and not is_right.all():
                raise ValueError(f"an edge of '{name}_index' lacks its opposite, which `reverse` reads")
            self._add_index(Role.REVERSE.of(name), opposites, is_right)

    def _find(self, name: str, edges: Any) -> dict[str, Tensor]:
        """Search on the host, among the elements sorted by sample."""
        if is_recording():
            raise ValueError(f"a graph would keep this batch's edges for ever; give it '{name}_index'")
        given, elements, count = self._interface.inputs, edges.elements, self.sizes["batch"]
        owners = self.arguments[Role.SAMPLE.of(elements)].cpu().numpy()
        order = np.argsort(owners, kind="stable")
        read = [k for k in (getattr(edges, "position", None), getattr(edges, "cell", None)) if k]
        host = {k: self.arguments[k].detach().cpu().double().numpy() for k in read}
        columns = {k: x[order] if given[k].per else x for k, x in host.items()}
        offsets = {elements: np.searchsorted(owners[order], np.arange(count + 1))}
        own = Interface({}, {}, {elements: self._interface.sets[elements], name: edges})
        samples = with_edges(own, Samples(count, columns, {k: given[k].per for k in read}, offsets))
        found = _edges(name, arrays_of(own, samples))
        found[f"{name}_index"] = order[found[f"{name}_index"]]
        return {
            key: as_tensor(x).to(self.arguments[Role.SAMPLE.of(elements)].device) for key, x in found.items()
        }


def _size(counts: list[Tensor], least: int = 1) -> Any:
    """Return the largest count, as a size that a graph reads on each call. A trace follows only tensors."""
    largest = torch.cat(
        [count.reshape(-1).long() for count in (*counts, counts[0].new_full((1,), least))]
    ).max()
    if torch.jit.is_tracing():
        return largest
    size = largest.item()
    torch._check(size >= least)
    return size
