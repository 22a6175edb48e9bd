"""Batches with sets, for a PyTorch module built by emlpc: joined tensors, named as PyTorch Geometric does.

    NAME         an input, with a row for each element of its set, or for each sample; labels as indices
    S_batch      for a plain set, each element's sample. `batch` serves if there is only one such set.
    S_index      for edges, (2, edges): sources, then targets. `edge_index` serves for the only listed set.
    S_shift      for `neighbours` with a cell, the lattice vectors from each source to its image
    num_graphs   the number of samples

Computed edges that are left out are found on the host. Nothing is padded.
"""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from emlpc.ir.sets import Edges, Listed, Nearest, Neighbours, Pairs, Plain
from emlpc.samples.batches import join, split, totals
from emlpc.samples.edges import EdgeList, nearest, neighbours, pairs
from emlpc.samples.interface import Interface, SampleError
from emlpc.samples.preparing import prepare_all


class Batch(dict[str, Tensor]):
    """Joined samples: a dict of tensors, under the names that the ONNX target's file has too."""

    def load(self, interface: Interface, samples: Iterable[Any]) -> "Batch":
        prepared = prepare_all(interface, samples)
        if not prepared:
            raise SampleError("there are no samples")
        self._interface, self._arrays = interface, join(interface, prepared, totals(prepared))
        arrays = {name: self._arrays[name] for name in interface.inputs} | {
            "num_graphs": np.array(len(prepared))
        }
        for name, one in interface.sets.items():
            if isinstance(one, Edges):
                arrays[f"{name}_index"] = np.stack(
                    [self._arrays[f"{name}.{end}"] for end in ("source", "target")]
                )
            else:
                arrays[f"{name}_batch"] = self._arrays[f"{name}.sample"]
            if f"{name}.shift" in self._arrays:
                arrays[f"{name}_shift"] = self._arrays[f"{name}.shift"]
        tensors = {name: torch.from_numpy(array) for name, array in arrays.items()}
        self.update({name: x if x.is_floating_point() else x.long() for name, x in tensors.items()})
        return self

    def split(self, outputs: Mapping[str, Tensor]) -> list[dict[str, np.ndarray]]:
        """A dict of NumPy arrays for each sample."""
        found = {
            name: y.detach().cpu().numpy() for name, y in outputs.items() if name in self._interface.outputs
        }
        return split(self._interface, self._arrays, found)


class Joined:
    """The network's `arguments` and `sizes`, from a dict of joined tensors or a PyTorch Geometric batch.

    `found` holds the edges that had to be found here, and that an output is per.
    """

    def __init__(self, interface: Interface, x: Any, dtype: torch.dtype, device: torch.device) -> None:
        if isinstance(x, Tensor | np.ndarray | list):
            raise ValueError(
                "a model with sets takes a dict of joined tensors, such as `batch(samples)` gives"
            )
        self._interface, self._x, self._dtype, self._device = interface, x, dtype, device
        self.arguments: dict[str, Tensor] = {}
        self.found: dict[str, Tensor] = {}
        for name in interface.inputs:
            self._read_input(name)
        self.sizes = {
            name: self._read_owners(name) for name, one in interface.sets.items() if isinstance(one, Plain)
        }
        self.sizes["batch"] = self._count_samples()
        for name, one in interface.sets.items():
            if isinstance(one, Edges):
                self.sizes[name] = self._read_edges(name, one)
        for name, port in interface.inputs.items():
            rows, wanted = self.arguments[name].shape[0], self.sizes[port.per or "batch"]
            if rows != wanted and port.default is None:
                raise ValueError(
                    f"the input {name!r} has {rows} rows, but there are {wanted} of {port.per or 'samples'}"
                )
            self.arguments[name] = self.arguments[name].expand(wanted, -1)
        for name in interface.tabled:
            table = self.arguments[f"{name}.table.members"] = _members(self.arguments[f"{name}.sample"])
            self.sizes[f"{name}.table"], self.sizes[f"{name}.slot"] = table.shape
        for name in interface.nonempty:
            if not self.arguments[f"{name}.sample"].bincount(minlength=self.sizes["batch"]).all():
                raise ValueError(f"a sample's `{name}` is empty, so the mean of its points has no place")

    def _get(self, *names: str) -> Tensor | None:
        for name in names:
            value = self._x.get(name) if isinstance(self._x, Mapping) else getattr(self._x, name, None)
            if value is not None:
                return value if isinstance(value, Tensor) else torch.from_numpy(np.array(value))
        return None

    def _is_only(self, kind: type) -> bool:
        return sum(isinstance(one, kind) for one in self._interface.sets.values()) == 1

    def _read_input(self, name: str) -> None:
        port = self._interface.inputs[name]
        value = self._get(name, "pos") if name == "position" else self._get(name)
        if value is None and port.default is None:
            raise ValueError(f"the batch has no {name!r}")
        value = torch.tensor(port.default, dtype=torch.float64) if value is None else value
        if value.numel() % port.size or (
            port.per and value.ndim > 1 and value.shape[1:].numel() != port.size
        ):
            shape = tuple(value.shape)
            raise ValueError(
                f"the input {name!r} is `{port.rep}`, of size {port.size}, but has the shape {shape}"
            )
        self.arguments[name] = value.to(self._device, torch.long if port.labels else self._dtype).reshape(
            -1, port.size
        )

    def _read_owners(self, name: str) -> int:
        """Without an index of samples, all the elements are of one sample."""
        owners = self._get(f"{name}_batch", *(["batch"] if self._is_only(Plain) else []))
        if owners is None:
            given = [
                k for k, port in self._interface.inputs.items() if port.per == name and port.default is None
            ]
            count = self._get("num_graphs")
            if not given or (count is not None and count != 1):
                raise ValueError(f"the batch has no '{name}_batch', which gives each element's sample")
            owners = torch.zeros(self.arguments[given[0]].shape[0])
        self.arguments[f"{name}.sample"] = owners.to(self._device, torch.long)
        return owners.shape[0]

    def _count_samples(self) -> int:
        for name, port in self._interface.inputs.items():
            if not port.per and port.default is None:
                return self.arguments[name].shape[0]
        if (count := self._get("num_graphs")) is not None:
            return int(count)
        owners = [self.arguments[f"{name}.sample"] for name in self.sizes]
        return 1 + max((int(index.max()) for index in owners if index.numel()), default=0)

    def _read_edges(self, name: str, edges: Edges) -> int:
        is_alone = isinstance(edges, Listed) and self._is_only(Listed)
        index, shift = (
            self._get(f"{name}_index", *(["edge_index"] if is_alone else [])),
            self._get(f"{name}_shift"),
        )
        periodic = isinstance(edges, Neighbours) and edges.cell is not None
        if index is None and not isinstance(edges, Listed):
            index, shift = self._find(edges)
            if any(port.per == name for port in self._interface.outputs.values()):
                self.found |= {f"{name}_index": index} | ({f"{name}_shift": shift} if periodic else {})
        if index is None or index.ndim != 2 or index.shape[0] != 2:
            raise ValueError(f"the batch needs '{name}_index', of the shape (2, edges)")
        self.arguments[f"{name}.source"], self.arguments[f"{name}.target"] = index.to(
            self._device, torch.long
        )
        if periodic:
            if shift is None:
                raise ValueError(f"beside '{name}_index', the batch needs '{name}_shift'")
            self.arguments[f"{name}.shift"] = shift.to(self._device, self._dtype)
        return index.shape[1]

    def _find(self, edges: Pairs | Neighbours | Nearest) -> tuple[Tensor, Tensor]:
        owners = self.arguments[f"{edges.elements}.sample"].cpu().numpy()
        order = np.argsort(owners, kind="stable")
        members = np.split(order, np.searchsorted(owners[order], np.arange(1, self.sizes["batch"])))
        lists = [self._find_in(edges, k, own) for k, own in enumerate(members)]
        index = np.concatenate(
            [own[np.stack(found[:2])] for own, found in zip(members, lists, strict=True)], 1
        )
        shifts = [found.shift for found in lists if found.shift is not None]
        return torch.from_numpy(index), torch.from_numpy(np.concatenate(shifts) if shifts else np.zeros(0))

    def _find_in(self, edges: Pairs | Neighbours | Nearest, sample: int, members: np.ndarray) -> EdgeList:
        def host(name: str, rows: Any) -> np.ndarray:
            value = self.arguments[name].detach()
            return value[rows if value.shape[0] > 1 else rows * 0].cpu().double().numpy()

        if isinstance(edges, Pairs):
            return pairs(len(members), edges.loops)
        position = host(edges.position, members)
        if isinstance(edges, Nearest):
            return nearest(position, edges.k)
        cell = host(edges.cell, sample).reshape(-1, position.shape[1]) if edges.cell else None
        return neighbours(position, edges.cutoff, cell)


def _members(owners: Tensor) -> Tensor:
    """For `attention`, a row for each sample that has elements: all of them, and then its last one again."""
    counts = owners.unique(return_counts=True)[1][:, None]
    slots = torch.arange(int(counts.max()) if len(counts) else 1, device=owners.device)
    starts = counts.cumsum(0) - counts
    return owners.argsort(stable=True)[starts + torch.minimum(slots, counts - 1)]
