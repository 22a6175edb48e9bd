"""Write the stored checkpoint of format 2 again: `python -m tests.checkpoint.write_format2`.

This is for as long as format 2 is unreleased and may change. After that, the file must stay as it is.
"""

import json
from pathlib import Path

import numpy as np

import emlpc
from tests.checkpoint.saved import outputs

SOURCE = """
model Sample(n = 4) over S(n)*O(2) {
  input x: V[0] + V[0]*V[1]
  let g = x |> linear(Scalar + V[0] + V[0]*V[1])
  let h = dropout(g + bilinear(g), 0.1)
  output energy: Scalar = inner(h) |> tanh |> linear(Scalar)
  output slope: typeof(x) = grad(energy, x)
}
"""

if __name__ == "__main__":
    path = Path(__file__).with_name("format2") / "sample.safetensors"
    path.unlink(missing_ok=True)
    rng = np.random.default_rng(0)
    data = {"x": 2 * rng.normal(size=(20, 12)), "energy": 50 + rng.normal(size=(20, 1))}
    model, params = emlpc.fit(emlpc.compile_source(SOURCE), data, checkpoint=path, epochs=3)
    x, resized_x = rng.normal(size=(2, 12)), rng.normal(size=(2, 18))
    np.savez(
        path.with_suffix(".npz"),
        x=x,
        y=outputs(model, params, x),
        resized=json.dumps({"n": 6}),
        resized_x=resized_x,
        resized_y=outputs(*emlpc.load(path, n=6), resized_x),
    )
