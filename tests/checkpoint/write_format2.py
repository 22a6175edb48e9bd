"""Write the stored checkpoints of format 2 again: `python -m tests.checkpoint.write_format2`.

This is for as long as format 2 is unreleased and may change. After that, the files must stay as they are.
"""

import json

import numpy as np

import emlpc
from tests.checkpoint.saved import FORMAT_2, outputs, outputs_with_sets

SOURCE = """
model Sample(n = 4) over S(n)*O(2) {
  input x: V[0] + V[0]*V[1]
  let g = x |> linear(Scalar + V[0] + V[0]*V[1])
  let h = dropout(g + bilinear(g), 0.1)
  output energy: Scalar = inner(h) |> tanh |> linear(Scalar)
  output slope: typeof(x) = grad(energy, x)
}
"""

# Every kind of set, and every op that goes with them.
WITH_SETS = """
model Sets over D(4) {
  set Atom
  set Link from Atom to Atom
  input kind: OneOf(["H", "O"]) per Atom
  input x: Point(V) per Atom
  input cell: 2*V = [2, 0, 0, 3]
  input image: Scalar per lattice(4, 4)
  set Bond = neighbours(x, 1.5, cell)
  set Near = nearest(x, 1)
  set Pair = pairs(Atom)
  let near = concat(sum(inner(offsets(Bond)), Bond), max(inner(offsets(Near)), Near))
  let h = linear(near, 2*Scalar, by=kind)
  let heard = attention(h, h, h, Atom) + mean(source(h, Link), Link) + sum(source(softmax(h), Pair), Pair)
  output energy: Scalar = sum(linear(concat(kind, tanh(heard)), Scalar, bias=false), Atom)
  output level: Scalar per lattice(2, 2) = image |> convolve(Scalar, padding="periodic") |> downsample(2)
}
"""


def write_flat(path, rng):
    data = {"x": 2 * rng.normal(size=(20, 12)), "energy": 50 + rng.normal(size=(20, 1))}
    model, params = emlpc.fit(emlpc.compile_source(SOURCE), data, checkpoint=path, epochs=3, engine="jax")
    x, resized_x = rng.normal(size=(2, 12)), rng.normal(size=(2, 18))
    np.savez(
        path.with_suffix(".npz"),
        x=x,
        y=outputs(model, params, x),
        resized=json.dumps({"n": 6}),
        resized_x=resized_x,
        resized_y=outputs(*emlpc.load(path, n=6), resized_x),
    )


def write_with_sets(path, rng):
    def sample(atoms):
        return {
            "kind": rng.choice(["H", "O"], atoms),
            "x": rng.normal(size=(atoms, 2)),
            "Link": rng.integers(atoms, size=(3, 2)),
            "image": rng.normal(size=(4, 4, 1)),
        }

    data = [sample(atoms) for atoms in rng.integers(2, 6, 20)]
    for one in data:
        one["energy"] = np.where(one["kind"] == "H", -13.6, -2042.7).sum() + rng.normal()
        one["level"] = 5 + rng.normal(size=(2, 2, 1))
    model, params = emlpc.fit(emlpc.compile_source(WITH_SETS), data, checkpoint=path, epochs=3)
    samples = [sample(3), sample(4)]
    stored = {"samples": samples, "y": outputs_with_sets(model, params, samples)}
    path.with_suffix(".json").write_text(json.dumps(stored, default=np.ndarray.tolist) + "\n")


if __name__ == "__main__":
    for name, write in {"sample": write_flat, "sets": write_with_sets}.items():
        path = FORMAT_2 / f"{name}.safetensors"
        path.unlink(missing_ok=True)
        write(path, np.random.default_rng(0))
