"""The programs that every target must compute alike: all the examples, and small ones for the rarer ops."""

import re
from pathlib import Path

import numpy as np

import emlpc

EXAMPLES = Path(__file__).parents[2] / "examples"

_SMALL = {
    "cloud": {"n": 40},
    "gcnn": {"n": 6},
    "graph": {"n": 5},
    "digits": {"width": 1},
    "steerable": {"n": 5, "width": 1},
    "unet": {"n": 4, "width": 1},
    "eddies": {"n": 2, "width": 1},
    "wilson": {"n": 3, "width": 2},
}

_FUNCTIONS = ["silu", "relu", "elu", "gelu", "tanh", "sigmoid", "softplus", "exp", "sin", "cos", "abs"]


def _grid(*sizes):
    cells = np.arange(np.prod(sizes)).reshape(sizes)
    shifts = ", ".join(f"perm({np.roll(cells, 1, axis).ravel().tolist()})" for axis in range(cells.ndim))
    return f"""group Torus on {cells.size} {{ discrete [{shifts}]  grid {list(sizes)} }}
    model M over Torus {{ input x: 2*V  output y: 3*V = linear(x, 3*V, support=3) }}"""


SOURCES = {
    "functions": f"""model M over Trivial(1) {{
      input x: 6*Scalar
      let h = linear(x, 6*Scalar)
      let positive = h ** 2 + 0.5
      output y: 108*Scalar = concat(
        {", ".join(f"{function}(h)" for function in _FUNCTIONS)},
        log(positive), sqrt(positive), 1 / positive, positive ** -1.5, h ** 3,
        softplus(h + 20) - 20, sigmoid(9 * h),
      )
      output slope: 6*Scalar = grad(linear(y, Scalar), x)
    }}""",
    "everyday layers": """model M over S(2) * O(1, 1) {
      input x: 2*V + 3*V[0]
      let v, s = split(x |> linear(2*V + 3*V[0], local=true) |> rmsnorm, 2*V, 3*V[0])
      let bounded = clip(s + param(3*V[0], init=0.2), -0.5, 0.7)*constant(3*V[0], [1, 1, 2, 2, 3, 3])
      let scalars = concat(bounded, asinh(s), erf(s), erfc(s), log1p(s*s), sign(s)*stop_gradient(s))
      output y: 18*V[0] + V = concat(scalars, v[4:])
      output jacobian: V[0]*typeof(x).T = grad(linear(y, V[0]), x)
    }""",
    "scatter": """model M over S(4) {
      input edges: 2*V**2
      output force: 2*V**2 = grad(edges |> linear(3*V**2 + V) |> tanh |> linear(Scalar), edges)
    }""",
    "padding": """model M over O(2) {
      input x: 3*V + Scalar
      output force: 3*V + Scalar = grad(x |> bilinear |> linear(Scalar), x)
    }""",
    "norms": """model M over S(3) * O(2) {
      input x: V[0] * V[1]
      let h = x |> linear(3*V[0]*V[1] + 2*V[1]) |> layernorm |> dropout(0.5)
      let energy = concat(norm(differences(x)), inner(h)) |> linear(4*Scalar) |> gelu |> linear(Scalar)
      output force: V[0] * V[1] = grad(energy, x)
    }""",
    "a potential": """model M over O(3) {
      input x: V
      input cell: 3*V
      let radial = bessel(norm(x), 4, 2.0) * envelope(norm(x), 2.0)
      let paths = couple(linear(radial, 4*Scalar), harmonics(x, 2), Scalar + V + Harmonic(2))
      let h = polynomial(paths, 3, 4*Scalar + 4*V)
      output force: V = grad(linear(concat(select(h, Scalar), inner(h), volume(cell)), Scalar), x)
    }""",
    "line": """model M over Z(7) {
      input x: 2*V
      let h = x |> linear(3*V, support=5) |> tanh |> linear(2*V) |> tanh
      output force: 2*V = grad(linear(h, Scalar), x)
    }""",
    "long line": "model M over Z(300) { input x: 2*V  output y: 3*V = linear(x, 3*V) }",
    "plane": """model M over p4(4) {
      input x: V
      output force: V = grad(x |> linear(2*V*Orientation) |> tanh |> linear(Scalar), x)
    }""",
    "grid with other sites": """model M over Z(6) * S(3) {
      input x: 2*V
      output y: V = x |> linear(2*V, support=3) |> tanh |> linear(V)
    }""",
    "narrow grid": _grid(2, 6),
    "3-D grid": _grid(4, 5, 4),
    "4-D grid": _grid(4, 4, 4, 4),
    "image": """model M over C(4) {
      input x: Scalar + V per lattice(6, 6)
      let h = convolve(x, Regular + V, support=4, stride=2) |> tanh
      let wide = convolve(h, Regular, dilation=2, padding="periodic") |> upsample(2) |> downsample(3)
      output force: Scalar + V per lattice(6, 6) = grad(sum(linear(sin(wide), Scalar), setof(wide)), x)
    }""",
    "signal": """model M over O(1) * S(3) {
      input x: V[1] + V[0] per lattice(8)
      output y: V per lattice(2) = convolve(x, V + V[0], stride=3, padding="none") |> tanh |> convolve(V)
    }""",
    "options for each axis": """model M over D(2) {
      input x: V per lattice(5, 6)
      let h = convolve(x, V + Scalar, [3, 4], [1, 2], [2, 1], ["periodic", "zeros"]) |> norm
      let k = convolve(h, Regular, [3, 1], [2, 1], padding=["none", "zeros"]) |> sin
      output force: V per lattice(5, 6) = grad(sum(linear(k, Scalar), setof(k)), x)
    }""",
    "steerable volume": """model M over SO(2) * O(1) {
      input x: V[0] per lattice(3, 3, 4)
      let h = convolve(x, 2*Scalar, [3, 3, 2], [1, 1, 2], frequencies=2) |> sin
      output force: V[0] per lattice(3, 3, 4) = grad(sum(linear(h, Scalar), setof(h)), x)
    }""",
    "4-D lattice": """model M over Trivial(4) {
      input x: 2*Scalar per lattice(3, 3, 1, 3)
      output y: 2*Scalar per lattice(2, 2, 1, 2) = convolve(x, 2*Scalar, stride=2)
    }""",
    "connection": """model M over Trivial(2) * SO(3) * U(1) {
      input turns: Connection(V[1]) per lattice(2, 3)
      input phases: Connection(V[2]) per lattice(2, 3)
      input x: Harmonic(2)[1] + real(V[1]*V[2]) per lattice(2, 3)
      let loops = concat(trace(holonomy(turns, [1, 2, -1, -2])), holonomy(phases, [-1, -1]))
      let action = linear(concat(inner(x, shift(shift(x, -2), 1)), loops), Scalar)**2
      output force: typeof(x) per lattice(2, 3) = grad(sum(action, setof(x)), x)
    }""",
    "matrices": """model M over SO(3) * SU(2) {
      input a: V[0]*V[0]
      input u: real(V[1]*V[1].T)
      input v: 2*V[0]
      let turned = combine(inv(expm(a/2)) @ orthonormalise(v), linear(inner(v), 2*Scalar))
      let phase = det(u) + trace(inv(expm(u/2)) @ conj(u).T)
      let angles = concat(atan2(phase[1], phase[0]), acos(tanh(det(a))/2), asin(sin(trace(a))/2))
      output y: V[0] + 3*Scalar = concat(transpose(a, V[0], V[0]) @ turned, angles)
      output by_a: typeof(a) = grad(linear(concat(inner(turned), angles), Scalar), a)
      output by_u: typeof(u).T = grad(phase[0], u)
    }""",
    "divergence": """model M over C(4) {
      input x: V per lattice(3, 3)
      input z: V + Scalar
      let v = convolve(x*tanh(z[2]) + z[0:2], Regular) |> tanh |> convolve(V, padding="periodic")
      output of_cells: Scalar = divergence(v, x)
      output laplacian: Scalar = divergence(grad(sum(inner(v), setof(v)), z), z)
    }""",
    "interleaved": """model M over O(2) {
      input a: (V + Scalar) * (V + Scalar)
      input b: V * (2*Scalar)
      output y: (Scalar + V) * (Scalar + V) = concat(b, a) |> linear((Scalar + V) * (Scalar + V), relax=0.1)
    }""",
    "constant": """model M over S(3) {
      input x: V
      output y: V = linear(x, V)
      output c: V + 2*Scalar = param(V + 2*Scalar)
    }""",
    "no weights": "model M over O(3) { input x: 2*V  output y: 3*Scalar = inner(x) }",
    "identity": "model M over O(3) { input x: V  output y: V = x }",
    "hostile names": """model torch over O(2) {
      rep Model = V + Scalar
      input class: Model
      input torch: V
      input y: Scalar
      let F = linear(concat(class, torch, y), Model)
      output forward: Model = linear(F, Model)
      output training: Scalar = param(Scalar) + linear(forward, Scalar)
      output apply: V = linear(F, V)
      output x: V = linear(F, V)
      output _network: Scalar = linear(F, Scalar)
      output rt: Scalar = tanh(training)
      output _tables: Scalar = param(Scalar)
    }""",
}

# Each model of each example without sets, as `file:Model`, or as `file` if it is the only one there.
MODELS = [
    path.relative_to(EXAMPLES).with_suffix("").as_posix() + (f":{name}" if len(names) > 1 else "")
    for path in sorted(EXAMPLES.rglob("*.emlp"))
    if "\n  set " not in path.read_text("utf-8")
    for names in [re.findall(r"^model (\w+)", path.read_text("utf-8"), re.M)]
    for name in names
]


def compiled(name, full=False):
    """Unless `full`, an example is made small and shallow: XLA takes seconds to compile each layer."""
    if name in SOURCES:
        return emlpc.compile_source(SOURCES[name])
    file, _, model = name.partition(":")
    path = EXAMPLES / f"{file}.emlp"
    if full:
        return emlpc.compile(path, model=model or None)
    text = re.sub(r"repeat \d+", "repeat 1", path.read_text("utf-8"))
    return emlpc.compile_source(text, model=model or None, include=path.parent, **_SMALL.get(name, {}))
