"""An ONNX graph under construction. Equal nodes and equal arrays are written once."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from emlpc.diagnostics import Code, Fault
from emlpc.ir import functions
from emlpc.ir.tensors import Data
from emlpc.system.extras import require_extra

_OPSET, _IR_VERSION = 18, 8  # those of ONNX 1.13, so that older runtimes read the file too
_LARGEST_FILE = 2**31 - 1  # protobuf's bound


class Graph:
    """From `x` to `y`, both float32 and of the shape (batch, size). Values are known by their names."""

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
        name = self._known.setdefault(Data(array), f"c{len(self._known)}")
        self._arrays[name] = array
        return name

    def node(self, op: str, *inputs: str, **attributes: Any) -> str:
        key = op, inputs, *attributes.items()
        if key not in self._known:
            self._known[key] = name = f"t{len(self._known)}"
            self._nodes.append((name, op, inputs, attributes, f"{self.scope}/{op}_{name}"))
        return self._known[key]

    def apply(self, function: str, x: str, exponent: float = 0.0, quick: bool = False) -> str:
        """A pointwise function. If `quick`, its smallest values may be lost; see `onnx_accuracy.py`."""
        row = functions.lookup(function, exponent)
        spelling = row.onnx_quick if quick and row.onnx_quick else row.onnx
        return self.node(spelling, x) if isinstance(spelling, str) else spelling(self, x)

    def serialised(self, result: str, name: str, sizes: Sequence[int], about: Mapping[str, str]) -> bytes:
        """The model that gives `result`. `about` is its metadata, and has a `description`."""
        helper, needed, nodes = self.onnx.helper, {result}, []
        if not any(value == result for value, *_ in self._nodes):
            return self.serialised(self.node("Identity", result), name, sizes, about)
        for value, op, inputs, attributes, label in reversed(self._nodes):
            if value in needed:
                needed.update(inputs)
                nodes.append(
                    helper.make_node(op, inputs, ["y" if value == result else value], label, **attributes)
                )
        arrays = {key: array for key, array in self._arrays.items() if key in needed}
        size = sum(array.nbytes + 64 + len(key) for key, array in arrays.items())
        if size + sum(node.ByteSize() + 8 for node in nodes) + 2**20 > _LARGEST_FILE:
            message = f"the model's arrays take {size:,} bytes, and an ONNX file holds less than 2 GiB"
            raise Fault(Code.LIMIT, message, "make the model narrower, or choose another `--target`")
        x, y = (
            helper.make_tensor_value_info(port, self.onnx.TensorProto.FLOAT, ["batch", size])
            for port, size in zip("xy", sizes, strict=True)
        )
        initializers = [self.onnx.numpy_helper.from_array(array, key) for key, array in arrays.items()]
        model = helper.make_model(
            helper.make_graph(nodes[::-1], name, [x], [y], initializers),
            ir_version=_IR_VERSION,
            opset_imports=[helper.make_opsetid("", _OPSET)],
            producer_name="emlpc",
            doc_string=about["description"],
        )
        helper.set_model_props(model, {key: text for key, text in about.items() if key != "description"})
        return model.SerializeToString(deterministic=True)
