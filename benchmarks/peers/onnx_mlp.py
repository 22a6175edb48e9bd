"""A plain MLP with silu as an ONNX file: one `Gemm` a layer, with a single head and nothing after it."""

from itertools import pairwise

import numpy as np
from onnx import TensorProto, helper, numpy_helper


def mlp(sizes: list[int]) -> bytes:
    rng, nodes, arrays, x = np.random.default_rng(0), [], {}, "x"
    for k, (m, n) in enumerate(pairwise(sizes)):
        arrays |= {f"w{k}": rng.normal(size=(m, n)) / m**0.5, f"b{k}": rng.normal(size=n) / 10}
        if k:
            nodes.append(helper.make_node("Sigmoid", [x], [f"gate{k}"]))
            nodes.append(helper.make_node("Mul", [x, f"gate{k}"], [x := f"silu{k}"]))
        nodes.append(helper.make_node("Gemm", [x, f"w{k}", f"b{k}"], [x := f"h{k}"]))
    nodes[-1].output[0] = "y"
    graph = helper.make_graph(
        nodes,
        "mlp",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, ["batch", sizes[0]])],
        [helper.make_tensor_value_info("y", TensorProto.FLOAT, ["batch", sizes[-1]])],
        [numpy_helper.from_array(array.astype(np.float32), name) for name, array in arrays.items()],
    )
    return helper.make_model(
        graph, ir_version=8, opset_imports=[helper.make_opsetid("", 18)]
    ).SerializeToString()
