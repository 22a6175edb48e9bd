"""The charged N-body task of Satorras, Hoogeboom and Welling (arXiv:2102.09844), for `nbody.emlp`.

`python examples/nbody_data.py 3000 train.npz --seed 0` writes that many systems.
"""

from argparse import ArgumentParser

import numpy as np

BODIES, TIME_STEP, LARGEST_FORCE = 5, 0.001, 100.0
START, END = 3100, 4100  # the steps that are given, and predicted


def forces(position: np.ndarray, charge: np.ndarray) -> np.ndarray:
    apart = position[:, :, None] - position[:, None]
    squares = np.sum(apart**2, -1) + np.eye(BODIES)  # a body's distance from itself only meets a zero
    strength = charge[:, :, None] * charge[:, None] * squares**-1.5
    return np.einsum("nij,nijx->nix", strength, apart).clip(-LARGEST_FORCE, LARGEST_FORCE)


def systems(rng: np.random.Generator, count: int) -> dict[str, np.ndarray]:
    """Unit masses with charges ±1, at normal positions, with speed 0.5. Arrays are (count, bodies, ...)."""
    charge = rng.choice([-1.0, 1.0], (count, BODIES))
    position, velocity = rng.normal(size=(2, count, BODIES, 3))
    velocity *= 0.5 / np.linalg.norm(velocity, axis=-1, keepdims=True)
    for step in range(END):
        if step == START:
            given = {"position": position, "velocity": velocity, "charge": charge}
        velocity = velocity + TIME_STEP * forces(position, charge)
        position = position + TIME_STEP * velocity
    return given | {"later": position}


if __name__ == "__main__":
    parser = ArgumentParser(description="Write systems of five charged bodies.")
    parser.add_argument("count", type=int)
    parser.add_argument("output", help="an .npz file")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    np.savez(args.output, **systems(np.random.default_rng(args.seed), args.count))
