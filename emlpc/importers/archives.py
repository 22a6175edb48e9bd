"""What `torch.save` writes, read without PyTorch: a zip file of one pickle, and of each tensor's bytes."""

import io
import zipfile
from collections.abc import Iterator, Mapping
from math import prod
from typing import IO, Any

import numpy as np

from emlpc.algebra.matrices import Array
from emlpc.diagnostics.limits import Limit
from emlpc.importers.fields import shown, unsupported
from emlpc.importers.pickles import Call, unpickled

_DTYPES = {"Float": "<f4", "Double": "<f8", "Half": "<f2", "Long": "<i8", "Int": "<i4", "Bool": "?"}


class Archive:
    """`root` is the pickled object. Tensors are read on demand, so an optimiser's state never is."""

    def __init__(self, file: IO[bytes]) -> None:
        self._zip, self._spent = zipfile.ZipFile(file), 0
        self._folder = self._zip.namelist()[0].partition("/")[0]
        if self.has("byteorder") and self._read("byteorder") != b"little":
            raise unsupported("a file from a big-endian machine")
        self.root: Any = unpickled(self._read("data.pkl")) if self.has("data.pkl") else None
        self.has_doubles = False  # among the tensors that were read

    def has(self, name: str) -> bool:
        return f"{self._folder}/{name}" in self._zip.NameToInfo

    def array(self, tensor: Any) -> Array:
        """A pickled tensor or parameter, in float64."""
        if tensor.kind.startswith("_rebuild_parameter"):
            tensor = tensor.arguments[0]
        stored, start, shape, strides, *_ = tensor.arguments
        _, storage, key, *_ = stored.arguments[0]
        if (kind := storage.kind.removesuffix("Storage")) not in _DTYPES:
            raise unsupported(f"a tensor in {shown(storage.name)}")
        if len(shape) > 16 or not all(type(x) is int and 0 <= x < 2**40 for x in (start, *shape, *strides)):
            raise ValueError("a tensor has a bad shape")
        data, dtype = self._read("data/" + key), np.dtype(_DTYPES[kind])
        size = dtype.itemsize
        if prod(shape) * size > len(data):
            raise ValueError("a tensor is larger than its data")
        self.has_doubles |= kind == "Double"
        return np.ndarray(shape, dtype, data, start * size, [x * size for x in strides]).astype(float)

    def _read(self, name: str) -> bytes:
        entry = self._zip.getinfo(f"{self._folder}/{name}")
        self._spent += entry.file_size
        Limit.LOAD_BYTES.check(self._spent, "this model")
        if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise ValueError("it is compressed in a way that PyTorch does not read")
        with self._zip.open(entry) as file:
            return file.read(entry.file_size)


def entries(mapping: Any) -> Mapping[Any, Any]:
    """What a pickled `dict` or `OrderedDict` holds."""
    found = mapping.items if isinstance(mapping, Call) else mapping
    if not isinstance(found, dict):
        raise ValueError("it has something else in the place of a dict")
    return found


def is_tensor(value: Any) -> bool:
    return isinstance(value, Call) and value.kind.startswith(("_rebuild_tensor", "_rebuild_parameter"))


class Module:
    """A pickled `torch.nn.Module`. It notes what is read of it, so that no part of a model is overlooked."""

    def __init__(self, archive: Archive, pickled: Call, path: str = "") -> None:
        self.archive, self.name, self.kind, self.path = archive, pickled.name, pickled.kind, path
        state = entries(pickled.state)
        self._modules = entries(state["_modules"])
        self._unread = {*self._modules, *entries(state["_parameters"])}
        self._members = {**state, **entries(state["_buffers"]), **entries(state["_parameters"])}
        self._children: list[Module] = []

    def __contains__(self, name: str) -> bool:
        return name in self._modules or name in self._members

    def __getitem__(self, name: str) -> Any:
        """An attribute. A tensor is an array, or a number if it has no axes."""
        if name not in self._members:
            raise ValueError(f"`{self.path}{name}` is missing")
        self._unread.discard(name)
        value = self._members[name]
        return self.archive.array(value)[()] if is_tensor(value) else value

    def get(self, name: str, default: Any = None) -> Any:
        return self[name] if name in self._members else default

    def child(self, name: str, *kinds: str) -> "Module":
        """A submodule, which must be of one of these classes."""
        if name not in self._modules:
            raise ValueError(f"`{self.path}{name}` is missing")
        pickled: Call = self._modules[name]
        if pickled.kind not in kinds or not pickled.name.startswith(("mace.", "e3nn.", "torch.nn.")):
            hint = f"there emlpc has {', '.join(kinds)}"
            raise unsupported(f"the block {shown(pickled.name)}, at `{self.path}{name}`,", hint)
        self._unread.discard(name)
        self._children.append(Module(self.archive, pickled, f"{self.path}{name}."))
        return self._children[-1]

    def children(self, name: str, *kinds: str) -> list["Module"]:
        """The members of a `ModuleList`."""
        own = self.child(name, "ModuleList")
        return [own.child(str(k), *kinds) for k in range(len(own._modules))]

    def ignore(self, *names: str) -> None:
        self._unread -= {*names}

    def unread(self) -> Iterator[str]:
        """The submodules and parameters that have been neither read nor ignored."""
        yield from sorted(self.path + name for name in self._unread)
        for child in self._children:
            yield from child.unread()

    def script_tensors(self, name: str) -> dict[str, Array]:
        """The buffers of code that e3nn generated. That is a TorchScript archive, within the pickle."""
        script = entries(self["__codegen__"])[name]
        if isinstance(script, tuple):  # since e3nn 0.5
            form, script = script
            if form != "torchscript":
                raise unsupported(f"e3nn's code as {shown(form)}", "save the model with e3nn's defaults")
        # The pickles of protocol 2 hold bytes as text.
        inner = Archive(
            io.BytesIO(script if isinstance(script, bytes) else script.arguments[0].encode("latin1"))
        )
        return {key: inner.array(x) for key, x in entries(inner.root.state).items() if is_tensor(x)}
