from pathlib import Path

import emlpc

Path("runs.csv").write_text("x_0,x_1,y\n0.5,1.5,2\n2.5,n/a,3\n")
model = emlpc.compile_source("model M over O(2) { input x: V output y: Scalar = linear(norm(x), Scalar) }")
emlpc.fit(model, "runs.csv")
