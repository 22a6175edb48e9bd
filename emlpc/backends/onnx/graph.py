"""An ONNX graph under construction. Equal nodes and equal arrays are written once."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from emlpc.diagnostics import Code, Fault
from emlpc.ir import functions
from emlpc.ir.tensors import Data
from emlpc.system.extras import require_extra

_OPSET, _IR_VERSION = 18, 8  # those of ONNX 1.13, so that older runtimes read the file too
_LARGEST_FILE = 2**31 - 1  # protobuf's bound


FLOAT, INT64, DOUBLE = 1, 7, 11  # ONNX's codes


class Declared(NamedTuple):
    """An input or output of the file. A size that is text is free."""

    dtype: int
    shape: tuple[int | str, ...]
    default: np.ndarray | None = None


class Graph:
    """Values are known by their names. Those made here hold a slash, which no input's or output's does."""

    def __init__(self) -> None:
        self.onnx = require_extra("onnx", "onnx")
        self.scope = ""  # starts the names of new nodes, for viewers and profilers
        self._nodes: list[tuple[str, str, Sequence[str], Mapping[str, Any], str]] = []
        self._arrays: dict[str, np.ndarray] = {}
        self._known: dict[object, str] = {}

    def weight(self, name: str, value: ArrayLike) -> str:
        self._arrays[name] = np.asarray(value, np.float32)
        return name

    def floats(self, value: ArrayLike) -> str:
        return self._constant(np.asarray(value, np.float32))

    def integers(self, value: ArrayLike) -> str:
        return self._constant(np.asarray(value, np.int64))

    def _constant(self, array: np.ndarray) -> str:
        name = self._known.setdefault(Data(array), f"/c{len(self._known)}")
        self._arrays[name] = array
        return name

    def node(self, op: str, *inputs: str, **attributes: Any) -> str:
        key = op, inputs, *attributes.items()
        if key not in self._known:
            self._known[key] = name = f"/t{len(self._known)}"
            self._nodes.append((name, op, inputs, attributes, f"{self.scope}/{op}_{name[1:]}"))
        return self._known[key]

    def order(self, keys: str) -> str:
        """Return the indices that sort a vector. Equal keys keep their order."""
        return self.node("TopK", keys, self.node("Shape", keys), largest=0)

    def apply(self, function: str, x: str, exponent: float = 0.0, quick: bool = False) -> str:
        """Apply a pointwise function. If `quick`, its smallest values may be lost; see `accuracy.py`."""
        row = functions.lookup(function, exponent)
        spelling = row.onnx_quick if quick and row.onnx_quick else row.onnx
        return self.node(spelling, x) if isinstance(spelling, str) else spelling(self, x)

    def serialised(
        self,
        name: str,
        results: Mapping[str, str],
        ports: Mapping[str, Declared],
        about: Mapping[str, str],
    ) -> bytes:
        """Return the model that gives these values as outputs, by name. The other `ports` are inputs.

        `about` is its metadata, and has a `description`.
        """
        helper = self.onnx.helper
        nodes = [helper.make_node("Identity", [value], [output], output) for output, value in results.items()]
        needed = set(results.values())
        for value, op, inputs, attributes, label in reversed(self._nodes):
            if value in needed:
                needed.update(inputs)
                outputs = [f"{value}/values", value] if op == "TopK" else [value]  # its indices are meant
                nodes.append(helper.make_node(op, inputs, outputs, label, **attributes))
        arrays = {key: array for key, array in self._arrays.items() if key in needed}
        size = sum(array.nbytes + 64 + len(key) for key, array in arrays.items())
        if size + sum(node.ByteSize() + 8 for node in nodes) + 2**20 > _LARGEST_FILE:
            message = f"the model's arrays take {size:,} bytes, and an ONNX file holds less than 2 GiB"
            raise Fault(Code.LIMIT, message, "make the model narrower, or choose another `--target`")
        arrays |= {key: port.default for key, port in ports.items() if port.default is not None}
        declared = {
            key: helper.make_tensor_value_info(key, port.dtype, port.shape) for key, port in ports.items()
        }
        given = [info for key, info in declared.items() if key not in results]
        initializers = [self.onnx.numpy_helper.from_array(array, key) for key, array in arrays.items()]
        model = helper.make_model(
            helper.make_graph(nodes[::-1], name, given, [declared[key] for key in results], initializers),
            ir_version=_IR_VERSION,
            opset_imports=[helper.make_opsetid("", _OPSET)],
            producer_name="emlpc",
            doc_string=about["description"],
        )
        helper.set_model_props(model, {key: text for key, text in about.items() if key != "description"})
        return model.SerializeToString(deterministic=True)
