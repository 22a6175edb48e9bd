"""Four particles in a plane whose pairs lie in a double well (Köhler, Klein and Noé, 2020), for `flow.emlp`.

`python examples/flow_data.py 100000 train.npz --seed 0` writes that many samples of the density exp(-energy).
"""

from argparse import ArgumentParser

import numpy as np

PARTICLES, SPREAD = 4, 2.0
STAGES, MOVES, STEP = 20, 12, 0.12


def energy(position: np.ndarray) -> np.ndarray:
    """Of an array (count, particles, 2). Each pair has two wells, at the distances 2.5 and 5.5."""
    first, second = np.triu_indices(PARTICLES, 1)
    apart = position[:, first] - position[:, second]
    squares = (np.sqrt(apart[..., 0] ** 2 + apart[..., 1] ** 2) - 4) ** 2
    return np.sum(0.9 * squares**2 - 4 * squares, 1)


def centred_normal(rng: np.random.Generator, count: int) -> np.ndarray:
    draw = rng.normal(size=(count, PARTICLES, 2))
    return draw - draw.mean(1, keepdims=True)


def samples(rng: np.random.Generator, count: int) -> np.ndarray:
    """Anneal a population from a wide density. Resampling weighs the wells, which a chain seldom leaves."""

    def wide(position: np.ndarray) -> np.ndarray:
        return np.einsum("nix,nix->n", position, position) / (2 * SPREAD**2)

    position, shares = SPREAD * centred_normal(rng, count), np.linspace(0, 1, STAGES + 1) ** 3
    for before, share in zip(shares, [*shares[1:], 1], strict=True):
        weights = np.exp((share - before) * (wide(position) - energy(position)))
        picks = (np.arange(count) + rng.uniform()) / count
        position = position[np.searchsorted(np.cumsum(weights / weights.sum()), picks).clip(max=count - 1)]
        now = share * energy(position) + (1 - share) * wide(position)
        for _ in range(MOVES):
            tried = position + STEP / np.sqrt(share + 0.01) * centred_normal(rng, count)
            then = share * energy(tried) + (1 - share) * wide(tried)
            taken = rng.exponential(size=count) > then - now
            position[taken], now[taken] = tried[taken], then[taken]
    return rng.permutation(position)


if __name__ == "__main__":
    parser = ArgumentParser(description="Write configurations of four particles in a double well.")
    parser.add_argument("count", type=int)
    parser.add_argument("output", help="an .npz file")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    np.savez(args.output, position=samples(np.random.default_rng(args.seed), args.count))
