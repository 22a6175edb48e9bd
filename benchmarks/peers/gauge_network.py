"""`examples/wilson.emlp`, by hand in JAX with complex arrays.

A layer's two linear maps are one product. It needs only half of emlpc's weights, because its input holds
each matrix and its adjoint. The last layer takes the trace of a product without making the product.
"""

import jax.numpy as jnp


class MatricesLast:
    """A field is (batch, rows, columns, copies, n, n), and a product is a broadcast and a sum.

    That takes half the time of `@`, or of a sum that is written out.
    """

    cells, copies, rows = (1, 2), 3, 4

    def links(self, u):
        return u[:, :, :, :1], u[:, :, :, 1:]

    def times(self, a, b):
        return (a[..., None] * b[..., None, :, :]).sum(-2)

    def mixed(self, weights, x):
        return jnp.einsum("io,bxyi...->bxyo...", weights, x)

    def diagonal(self, numbers, n):
        return numbers[..., None, None] * jnp.eye(n)


class SitesLast:
    """A field is (copies, n, n, batch, rows, columns), so that loops run along the sites."""

    cells, copies, rows = (-2, -1), 0, 1

    def links(self, u):
        u = u.transpose(3, 4, 5, 0, 1, 2)
        return u[:1], u[1:]

    def times(self, a, b):
        return (a[:, :, :, None] * b[:, None]).sum(2)

    def mixed(self, weights, x):
        return jnp.tensordot(weights, x, (0, 0))

    def diagonal(self, numbers, n):
        return numbers[:, None, None] * jnp.eye(n)[..., None, None, None]


def network(form, params, u):
    """`u` is (batch, rows, columns, axis, n, n). A layer's last copy of a trace is 1, for its bias."""
    links, n, matrix = form.links(u), u.shape[-1], (form.rows, form.rows + 1)

    def dagger(x):
        return x.conj().swapaxes(*matrix)

    def ahead(x, axis):
        return jnp.roll(x, -1, form.cells[axis])

    w = form.times(form.times(links[0], ahead(links[1], 0)), dagger(form.times(links[1], ahead(links[0], 1))))
    for k, (whole, traced) in enumerate(params["layers"], 1):
        carried = [form.times(form.times(x, ahead(w, axis)), dagger(x)) for axis, x in enumerate(links)]
        near = jnp.concatenate([w, *carried], form.copies)
        traces = jnp.trace(near, 0, *matrix)
        one = jnp.ones_like(jnp.take(traces, jnp.arange(1), form.copies))
        traces = jnp.concatenate([traces, traces.conj(), one], form.copies)
        y = form.mixed(whole, jnp.concatenate([near, dagger(near)], form.copies))
        left, right = jnp.split(y + form.diagonal(form.mixed(traced, traces), n), 2, form.copies)
        w = form.times(left, right) if k < len(params["layers"]) else left * right.swapaxes(*matrix)
    return form.mixed(params["last"], w.sum(matrix)).real.squeeze(form.copies) + params["bias"]
