import numpy as np

import emlpc
from emlpc.diagnostics import Code
from emlpc.tracing.trace import explained, find_cause

model = emlpc.compile_source("model M over O(2) {\n  input x: V\n  output y: Scalar = sqrt(1 - norm(x))\n}")
cause = find_cause(model, {}, {"x": np.array([[3.0, 4.0]])}, "float32", ["y"])
raise emlpc.CompileError([explained(model, cause, Code.NOT_FINITE_ROWS, "`y` is not finite for 1 of 1 rows")])
