"""Stacks of 3×3 matrices by hand, in `jax.numpy` or PyTorch. `matrices.c` has the same in C.

Each entry is an array of its own, so that every operation runs along the stack.
"""

_THREE = range(3)


def _times(a, b):
    return [[a[i][0] * b[0][j] + a[i][1] * b[1][j] + a[i][2] * b[2][j] for j in _THREE] for i in _THREE]


def _cofactor(a, i, j):
    return a[i - 2][j - 2] * a[i - 1][j - 1] - a[i - 2][j - 1] * a[i - 1][j - 2]


def _dot(u, v):
    return u[0] * v[0] + u[1] * v[1] + u[2] * v[2]


def _det(a):
    return [[_dot(a[0], [_cofactor(a, 0, j) for j in _THREE])]]


def _inv(a):
    over = 1 / _det(a)[0][0]
    return [[_cofactor(a, j, i) * over for j in _THREE] for i in _THREE]


def _frame(a):
    found = []
    for v in a:
        for e in found:
            along = _dot(e, v)
            v = [v[k] - along * e[k] for k in _THREE]
        over = _dot(v, v) ** -0.5
        found.append([x * over for x in v])
    return found


def _by_entries(function, xp):
    def call(*stacks):
        result = function(*([[a[:, i, j] for j in _THREE] for i in _THREE] for a in stacks))
        return xp.stack([x for row in result for x in row], 1)

    return call


def _expm(xp, a):
    """Horner's rule of degree 8 in a/32, and five squarings, with the stack's axis last."""

    def times(a, b):
        return a[:, 0, None] * b[0] + a[:, 1, None] * b[1] + a[:, 2, None] * b[2]

    a = xp.stack([a[:, i, j] for i in _THREE for j in _THREE]).reshape(3, 3, -1)
    e = eye = xp.eye(3)[..., None]
    for k in range(8, 0, -1):
        e = eye + times(a, e) * (1 / (32 * k))
    for _ in range(5):
        e = times(e, e)
    return xp.moveaxis(e, 2, 0)


def ways(xp, expm):
    """For each operation, the way by hand, and the framework's own if it has one."""
    return {
        "product": [_by_entries(_times, xp), xp.matmul],
        "determinant": [_by_entries(_det, xp), xp.linalg.det],
        "inverse": [_by_entries(_inv, xp), xp.linalg.inv],
        "exponential": [lambda a: _expm(xp, a), expm],
        "frame": [_by_entries(_frame, xp)],
    }
