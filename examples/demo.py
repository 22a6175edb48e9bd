"""Train the built inertia package for a moment, then measure its equivariance. `make demo` runs this."""

import inertia  # written by `emlpc build examples/inertia.emlp`
import jax
import numpy as np
import optax

rng = np.random.default_rng(0)


def samples(count: int) -> tuple[np.ndarray, np.ndarray]:
    mass, position = np.logaddexp(0, rng.normal(size=(count, 5))), rng.normal(size=(count, 5, 3))
    moment = np.einsum("np,npi,npj->nij", mass, position, position)
    target = np.einsum("nii->n", moment)[:, None, None] * np.eye(3) - moment
    return np.hstack([mass, position.reshape(count, 15)]), target.reshape(count, 9)


params = inertia.init(jax.random.key(0))
optimiser = optax.chain(optax.clip_by_global_norm(1.0), optax.adam(optax.cosine_decay_schedule(5e-3, 500)))
state = jax.jit(optimiser.init)(params)


@jax.jit
def step(params, state, x, y):
    loss, gradient = jax.value_and_grad(lambda params: ((inertia.apply(params, x) - y) ** 2).mean())(params)
    updates, state = optimiser.update(gradient, state)
    return optax.apply_updates(params, updates), state, loss


print(f"Training {sum(weight.size for weight in params.values()):,} weights; the first step compiles.")
for k in range(501):
    params, state, loss = step(params, state, *samples(200))
    if k % 100 == 0:
        print(f"step {k:3}: mean squared error {loss:.3f}", flush=True)

g = np.linalg.qr(rng.normal(size=(3, 3)))[0]
g *= -np.linalg.det(g)  # a rotation and a reflection
x, _ = samples(200)
moved = np.hstack([x[:, :5], (x[:, 5:].reshape(-1, 5, 3) @ g.T).reshape(-1, 15)])
before, after = (np.asarray(inertia.apply(params, x)).reshape(-1, 3, 3) for x in (x, moved))
error = np.linalg.norm(after - g @ before @ g.T) / np.linalg.norm(after)
print(f"Relative equivariance error under O(3), in float32: {error:.1e}")
