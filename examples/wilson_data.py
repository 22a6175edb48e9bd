"""SU(2) gauge fields on a square lattice, by Monte Carlo, with their Wilson loops, for `wilson.emlp`.

`python examples/wilson_data.py 2000 train.npz --loop 2 2 --seed 0` writes that many fields. Each is the end
of its own Markov chain under Wilson's action, β Σ (1 − ½ tr plaquette), at its own β.
"""

from argparse import ArgumentParser

import numpy as np

SWEEPS = 40


def times(*factors: np.ndarray) -> np.ndarray:
    """Here a field of matrices is (2, 2, count, rows, columns), so that loops run along the long axes."""
    first, *others = factors
    return np.einsum("ij...,jk...->ik...", first, times(*others)) if others else first


def dagger(u: np.ndarray) -> np.ndarray:
    return u.conj().swapaxes(0, 1)


def at(u: np.ndarray, axis: int, steps: int = 1) -> np.ndarray:
    return np.roll(u, -steps, axis - 2)


def with_trace(half_trace: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Turns by given angles, about random axes."""
    axis = rng.normal(size=(3, *half_trace.shape))
    x, y, z = axis * np.sqrt((1 - half_trace**2) / np.square(axis).sum(0))
    return np.array([[half_trace + 1j * z, y + 1j * x], [-y + 1j * x, half_trace - 1j * z]])


def fields(rng: np.random.Generator, beta: np.ndarray, n: int) -> np.ndarray:
    """Creutz's heat bath, on a checkerboard, from a hot start. The result is (count, n, n, axis, 2, 2)."""
    links = [with_trace(rng.uniform(-1, 1, (len(beta), n, n)), rng) for _ in range(2)]
    for _, mu, colour in np.ndindex(SWEEPS, 2, 2):
        own, other, nu = links[mu], links[1 - mu], 1 - mu
        cells = np.indices((n, n)).sum(0) % 2 == colour
        above = times(at(other, mu), dagger(at(own, nu)), dagger(other))
        below = at(times(dagger(at(other, mu)), dagger(own), other), nu, -1)
        staple = (above + below)[..., cells]
        size = np.linalg.norm(staple[0], axis=0)
        # The half trace t of link·staple/size has the density √(1 − t²) exp(rate·t).
        rate = beta[:, None] * size
        t = 1 + np.log1p(rng.random(size.shape) * np.expm1(-2 * rate)) / rate
        drawn = times(with_trace(t.clip(-1, 1), rng), dagger(staple) / size)
        own[..., cells] = np.where(rng.random(t.shape) ** 2 < 1 - t**2, drawn, own[..., cells])
        # Rounding would grow from sweep to sweep.
        own /= np.linalg.norm(own[0], axis=0)
        own[1, 0], own[1, 1] = -own[0, 1].conj(), own[0, 0].conj()
    return np.stack(links, -1).transpose(2, 3, 4, 5, 0, 1)


def loops(links: np.ndarray, rows: int, columns: int) -> np.ndarray:
    """Half the trace around the rectangle that starts at each cell: (count, n, n)."""
    down, right = links.transpose(3, 4, 5, 0, 1, 2)
    side = times(*(at(down, 0, k) for k in range(rows)))
    top = times(*(at(right, 1, k) for k in range(columns)))
    return times(side, at(top, 0, rows), dagger(at(side, 1, columns)), dagger(top)).trace().real / 2


if __name__ == "__main__":
    parser = ArgumentParser(description="Write SU(2) gauge fields and their Wilson loops.")
    parser.add_argument("count", type=int)
    parser.add_argument("output", help="an .npz file")
    parser.add_argument("--loop", type=int, nargs=2, default=(1, 2), metavar=("ROWS", "COLUMNS"))
    parser.add_argument("--n", type=int, default=8, help="the lattice's side, which is even")
    parser.add_argument("--beta", type=float, nargs=2, default=(0.1, 6.0), metavar=("LEAST", "GREATEST"))
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    if args.n % 2:
        parser.error("a checkerboard needs an even --n")
    rng = np.random.default_rng(args.seed)
    beta = rng.uniform(*args.beta, args.count)
    links = fields(rng, beta, args.n)
    np.savez(args.output, links=links, wilson=loops(links, *args.loop), beta=beta)
