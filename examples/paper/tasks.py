"""The data of the four tasks in Finzi, Welling and Wilson (arXiv:2104.09459).

`python -m examples.paper.tasks inertia 1000 train.npz` writes some as a file for `emlpc train`.
"""

from argparse import ArgumentParser

import numpy as np
from scipy.integrate import solve_ivp

Arrays = dict[str, np.ndarray]

METRIC = np.array([1.0, -1.0, -1.0, -1.0])
TIME_STEP, TIMES, CHUNK = 0.2, 150, 5  # of the pendulum
UP = np.array([0.0, 0.0, 1.0])


def o5(rng: np.random.Generator, rows: int) -> Arrays:
    x = rng.normal(size=(rows, 2, 5))
    first, second = np.linalg.norm(x, axis=-1).T
    cosine = np.vecdot(x[:, 0], x[:, 1]) / (first * second)
    return {"x": x, "y": np.sin(first) - second**3 / 2 + cosine}


def inertia(rng: np.random.Generator, rows: int) -> Arrays:
    mass, position = np.logaddexp(0, rng.normal(size=(rows, 5))), rng.normal(size=(rows, 5, 3))
    moment = np.einsum("nk,nki,nkj->nij", mass, position, position)
    tensor = np.einsum("nkk,ij->nij", moment, np.eye(3)) - moment
    return {"mass": mass, "position": position, "inertia": tensor}


def scattering(rng: np.random.Generator, rows: int) -> Arrays:
    """The squared amplitude of electron-muon scattering, from four momenta."""

    def current(before: np.ndarray, after: np.ndarray) -> np.ndarray:
        diagonal = np.vecdot(before * METRIC, after - before)[:, None, None] * np.diag(METRIC)
        return before[:, :, None] * after[:, None, :] - diagonal

    p = rng.normal(size=(rows, 4, 4)) / 4
    electron, muon = current(p[:, 0], p[:, 2]), current(p[:, 1], p[:, 3])
    return {"x": p, "y": 4 * np.einsum("nuv,u,v,nuv->n", electron, METRIC, METRIC, muon)}


def energy(q: np.ndarray, p: np.ndarray) -> np.ndarray:
    """Of the double spring pendulum, for states (..., 2, 3). The lower spring is twice as stiff."""
    upper, lower = (np.linalg.norm(x, axis=-1) - 1 for x in (q[..., 0, :], q[..., 0, :] - q[..., 1, :]))
    return np.sum(p**2, (-2, -1)) / 2 + upper**2 / 2 + lower**2 + np.sum(q @ UP, -1)


def angular_momentum(q: np.ndarray, p: np.ndarray) -> np.ndarray:
    """About the vertical."""
    return np.sum(np.cross(q, p) @ UP, -1)


def swings(rng: np.random.Generator, rows: int) -> Arrays:
    """Whole trajectories of the pendulum: `q` and `p` have the shape (rows, TIMES, 2, 3)."""

    def pull(spring: np.ndarray) -> np.ndarray:
        return spring / np.linalg.norm(spring, axis=-1, keepdims=True) - spring

    def motion(_: float, state: np.ndarray) -> np.ndarray:
        q, p = state.reshape(2, rows, 2, 3)
        upper, lower = pull(q[:, 0]), 2 * pull(q[:, 0] - q[:, 1])
        return np.ravel([p, np.stack([upper + lower, -lower], 1) - UP])

    q = np.outer([-1.5, -3.0], UP) + 0.2 * rng.normal(size=(rows, 2, 3))
    p = 0.4 * rng.normal(size=(rows, 2, 3))
    times = TIME_STEP * np.arange(TIMES)
    path = solve_ivp(motion, (0, times[-1]), np.ravel([q, p]), "DOP853", times, rtol=1e-10, atol=1e-10).y
    return dict(zip("qp", np.moveaxis(path.reshape(2, rows, 2, 3, TIMES), -1, 2), strict=True))


def pendulum(rng: np.random.Generator, rows: int) -> Arrays:
    """One random chunk of each trajectory."""
    whole = swings(rng, rows)
    times = CHUNK * rng.integers(TIMES // CHUNK, size=(rows, 1)) + np.arange(CHUNK)
    return {name: path[np.arange(rows)[:, None], times] for name, path in whole.items()}


TASKS = {task.__name__: task for task in (o5, inertia, scattering, pendulum)}

if __name__ == "__main__":
    parser = ArgumentParser(description="Write the data of one of the paper's tasks.")
    parser.add_argument("task", choices=TASKS)
    parser.add_argument("rows", type=int)
    parser.add_argument("output", help="an .npz file")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    np.savez(args.output, **TASKS[args.task](np.random.default_rng(args.seed), args.rows))
