import numpy as np

import emlpc

SOURCE = """model Radial(cutoff = 5) over SO(3) {
  input x: V
  output y: Scalar = linear(norm(x) / cutoff, Scalar)
}"""

model = emlpc.compile_source(SOURCE)
model.save("radial", {name: np.ones(weight.shape) for name, weight in model.network.graph.weights.items()})
raise emlpc.CompileError(emlpc.load("radial", cutoff=3)[0].warnings)
