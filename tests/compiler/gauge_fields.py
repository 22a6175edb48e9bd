"""Random programs with a connection, and gauge transformations in plain NumPy."""

import re

import numpy as np
from scipy.stats import special_ortho_group, unitary_group

from emlpc.ir.interpreter import interpret
from emlpc.lower.program import lower

SIZES = {"U(1)": 1, "SU(2)": 2, "SU(3)": 3, "SO(3)": 3}

# With `A` for the gauge group's base rep. Each of the ports' reps has its indices: is one dual?
PORTS = {"real(A)": [0], "real(A.T)": [1], "real(A*A)": [0, 0], "real(A*A.T)": [0, 1]}
HIDDEN = {
    "U(1)": ["real(A**3)", "real(Sym(2, A))"],
    "SU(2)": ["Adjoint[-1]", "real(Sym(3, A))"],
    "SU(3)": ["Adjoint[-1]", "real(Sym(2, A))"],
    "SO(3)": ["Harmonic(2, A)", "Alt(2, A)"],
}


def haar(group, shape, rng):
    n, count = SIZES[group], int(np.prod(shape))
    if group == "U(1)":
        return np.exp(2j * np.pi * rng.random((*shape, 1, 1)))
    if group == "SO(3)":
        return special_ortho_group.rvs(n, count, rng).reshape(*shape, n, n)
    g = unitary_group.rvs(n, count, rng).reshape(*shape, n, n)
    return g / np.linalg.det(g)[..., None, None] ** (1 / n)


def dagger(u):
    return u.conj().swapaxes(-1, -2)


def acted(g, rep, x):
    """An element for each site, on rows of real numbers: one copy of a rep of `PORTS`."""
    n = g.shape[-1]
    if rep == "Scalar" or (n == 1 and rep == "real(A*A.T)"):
        return x
    z = np.ascontiguousarray(x).view(g.dtype).reshape(*g.shape[:-2], n, -1)
    first, *second = (g.conj() if dual else g for dual in PORTS[rep])
    z = first @ z @ second[0].swapaxes(-1, -2) if second else first @ z
    return z.reshape(*x.shape[:-1], -1).view(float)


def on_links(g, links):
    """U(x, μ) becomes g(x) U g(x + μ)⁻¹, for g of the shape (*cells, n, n)."""
    far = np.stack([np.roll(g, -1, axis) for axis in range(g.ndim - 2)], -3)
    return g[..., None, :, :] @ links @ dagger(far)


def wilson_loop(links, path):
    """The product along a path, for links of the shape (*cells, axes, n, n)."""
    axes, place = range(links.ndim - 3), np.zeros(links.ndim - 3, int)
    total = np.eye(links.shape[-1]) + 0 * links[..., 0, :, :]
    for step in path:
        place[abs(step) - 1] -= step < 0
        link = np.roll(links, -place, axes)[..., abs(step) - 1, :, :]
        total = total @ (link if step > 0 else np.linalg.inv(link))
        place[step - 1 if step > 0 else 0] += step > 0
    return total


def outputs_of(model, params, **sample):
    """One sample's outputs, by the interpreter. A lattice's have the shape (1, size)."""
    graph = model.network.graph
    if "Link" in sample:
        arrays = model.batch([sample]).arrays
        return interpret(lower(graph), params, {k: np.asarray(x) for k, x in arrays.items()})
    rows = {name: np.ascontiguousarray(x).view(float).reshape(1, -1) for name, x in sample.items()}
    return interpret(lower(graph), params, rows)


def header(group, sizes):
    """The start of a model with `links`, the rep `A`, and `S` for its sites. No sizes give listed edges."""
    if not sizes:
        start = f"model M over {group} {{ rep A = V  set S  set Link from S to S"
        return f"{start}\n input links: Connection(A) per Link\n"
    start = f"model M over Trivial({len(sizes)}) * {group} {{ rep A = V[1]  let S = lattice{(*sizes,)}"
    return f"{start}\n input links: Connection(A) per S\n"


def random_program(group, sizes, rng):
    """The source, and the reps of its input x and its output y."""

    def pick(options):
        return options[rng.integers(len(options))]

    def step():
        return int(pick([-1, 1]) * rng.integers(1, len(sizes) + 1))

    def path():
        out = [step() for _ in range(rng.integers(2, 4))]
        return out + [-int(k) for k in rng.permutation(out)]

    def carried():
        if sizes:
            further = pick(["h", f"h - shift(shift(h, {step()}), {step()})"])
            return f"{further} + shift(h, {step()})"
        weights = "softmax(linear(inner(source(h, Link), target(h, Link)), Scalar), Link)"
        return pick(
            [
                "h + sum(source(h, Link), Link)",
                f"h - mean({weights}*source(h, Link), Link)",
                "h + attention(h, source(linear(h, H), Link), source(h, Link), Link)",
            ]
        )

    def loop():
        if not sizes:
            return "h + sum(product(source(h, Link), target(h, Link), H), Link)"
        return f"h + product(h, holonomy(links, {path()})[:size(real(A*A.T))], H)"

    local = [
        "emlp(h, H)",
        "h + product(h, linear(h, H), H)",
        "layernorm(h, S)",
        "h + linear(expm(0.3*rmsnorm(linear(h, Square))) @ conj(linear(h, Square)).T, H)",
        "h*tanh(linear(det(linear(h, Square)) + trace(inv(expm(rmsnorm(linear(h, Square))))), Scalar))",
        "h*tanh(divergence(h*cos(linear(h, Scalar)), h)/100)",
        "h*sigmoid(linear(mean(norm(h), S), Scalar))",
        "h + linear(grad(sum(linear(tanh(inner(h)), Scalar), S), h), H)",
        "h*linear(attention(norm(h), norm(h), norm(h), S), Scalar)",
        *(['h*convolve(norm(h), Scalar, padding="periodic")'] if len(sizes) == 2 else []),
    ]
    x, y = pick(list(PORTS)), pick(["Scalar", None, None])
    y = y or x
    extra = pick(HIDDEN[group]).replace("-1", str(int(bool(sizes))))
    lines = [f"rep H = Scalar + {x} + {extra}", "rep Square = real(A*A.T)"]
    lines += [f"input x: {x} per S", "let h0 = linear(x, H)"]
    bodies = ["h + product(h, h, H)", carried(), pick(local), loop(), pick(local), carried()]
    for k, body in enumerate(bodies):
        lines.append(f"let h{k + 1} = {_renamed(body, f'h{k}')}")
    lines.append(f"output y: {y} per S = product(h{len(bodies)}, h0, {y})")
    return header(group, sizes) + "\n".join(lines) + "}", x, y


def _renamed(body, name):
    return re.sub(r"\bh\b", name, body)
