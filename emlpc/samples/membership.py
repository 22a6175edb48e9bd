"""Whether the matrices of a `Connection` are elements of its group.

A small finite group is listed. An element of any other must keep each form that the generators keep, and have
a determinant that they can make. That is all there is to U(n), SU(n), O(n), SO(n), Sp(n), SL(n) and Lorentz.
"""

from collections.abc import Callable, Iterator
from functools import lru_cache, partial, reduce

import numpy as np

from emlpc.ir.links import LinkGroup

Array = np.ndarray
Test = Callable[[Array], Array]  # how far each matrix of a stack is from passing

_SLACK = 2e-4  # for each row of a matrix; float32 data from a long Markov chain drifts
_MOST_LISTED = 1024
_MOST_ORDER = 1000  # of a determinant's phase
_RUN = 4096  # matrices that are tested at one time


def first_stranger(group: LinkGroup, entries: Array) -> tuple[int, str] | None:
    """The number of the first matrix that is no element, if there is one, and what is wrong with it."""
    rows, units = entries.reshape(-1, group.columns), np.array(group.units or (1.0,))
    slack = group.size * max(_SLACK, 10 * group.tolerance)
    for start in range(0, len(rows), _RUN):
        links = group.matrices(rows[start : start + _RUN])
        links = links * (units / units[:, None]) if group.units else links
        flat = links.reshape(len(links), -1).view(float)
        allowed = slack * np.maximum(np.einsum("ka,ka->k", flat, flat) / group.size, 1)  # a boost is large
        for problem, test in _tests(group):
            with np.errstate(all="ignore"):
                wrong = ~(test(links) <= allowed)
            if wrong.any():
                return start + int(wrong.argmax()), problem
    return None


@lru_cache(16)
def _tests(group: LinkGroup) -> list[tuple[str, Test]]:
    if (elements := _elements(group)) is not None:
        return [(f"it is none of the {len(elements)} elements", partial(_distances, elements))]
    return [*_form_tests(group), ("no element has its determinant", _determinant_test(group))]


def _distances(elements: Array, links: Array) -> Array:
    """From each link to the nearest element."""
    a, b = (x.reshape(len(x), -1).view(float) for x in (links, elements))
    return np.abs(a - b[(a @ b.T - np.square(b).sum(1) / 2).argmax(1)]).max(1)


def _elements(group: LinkGroup) -> Array | None:
    if any(group.lie):
        return None
    found = latest = np.eye(group.size, dtype=group.generators.dtype)[None]
    while len(latest) and len(found) <= _MOST_LISTED and np.abs(latest).max() < 1e4:
        known = len(found)
        for generator in group.generators:
            made = latest @ generator
            found = np.concatenate([found, made[_distances(found, made) > max(1e-6, 10 * group.tolerance)]])
        latest = found[known:]
    return None if len(latest) else found


def _form_tests(group: LinkGroup) -> Iterator[tuple[str, Test]]:
    """Test U†FU = F and UᵀFU = F. Unless the group is compact, test the forms on the dual rep too."""
    eye, rng = np.eye(group.size), np.random.default_rng(0)
    is_compact = False
    for dual in False, True:
        for other in (np.conj, np.asarray) if group.is_complex else (np.conj,):
            forms = np.eye(group.size**2).reshape(-1, *eye.shape)
            for lie, g in zip(group.lie, group.generators.swapaxes(1, 1 + dual), strict=True):
                left = other(g).T
                misses = (left @ forms + forms @ g) / np.abs(g).max() if lie else left @ forms @ g - forms
                mixtures, sizes, _ = np.linalg.svd(misses.reshape(len(forms), eye.size), full_matrices=False)
                forms = np.tensordot(mixtures.conj().T[sizes < max(1e-8, 10 * group.tolerance)], forms, 1)
            keeps_lengths = other is np.conj and np.isclose(
                np.linalg.norm(forms.trace(0, 1, 2)) ** 2, len(eye)
            )
            is_compact |= keeps_lengths
            problem = "it changes lengths" if keeps_lengths else "it changes a form that the group keeps"
            for _ in range(2 if len(forms) else 0):  # a random form and random vectors stand for all
                form = np.tensordot(rng.normal(size=len(forms)), forms, 1)
                probes = rng.normal(size=(2, group.size))
                probes /= np.linalg.norm(probes, axis=1, keepdims=True)
                form /= np.abs(form).max()
                left, right = (np.kron(probe, eye) if dual else np.kron(eye, probe) for probe in probes)
                images = np.concatenate([other(form).T @ left, right])
                yield problem, partial(_form_misses, images, other, probes[0] @ form @ probes[1])
        if is_compact:
            return


def _form_misses(images: Array, other: Test, wanted: complex, links: Array) -> Array:
    """`images` maps a link's entries to two vectors, whose product is the form of the two moved probes."""
    left, right = np.split(images @ links.reshape(len(links), -1).T, 2)
    return np.abs((other(left) * right).sum(0) - wanted)


def _determinant_test(group: LinkGroup) -> Test:
    """The generators may fix the determinant's modulus, and allow only some roots of 1 as its phase."""
    lie, near = np.array(group.lie), max(1e-8, 10 * group.size * group.tolerance)
    flows, jumps = group.generators[lie], np.linalg.det(group.generators[~lie])
    rates = flows.trace(0, 1, 2) / np.abs(flows).max((1, 2), initial=0)
    is_unimodular = np.abs([*rates.real, *np.log(np.abs(jumps))]).max() <= near
    orders = range(1, _MOST_ORDER) if np.abs(rates.imag).max(initial=0) <= near else ()
    order = next((n for n in orders if (np.abs((jumps / np.abs(jumps)) ** n - 1) <= n * near).all()), 0)

    def misses(links: Array) -> Array:
        values = _determinants(links)
        moduli = np.abs(values)
        turned = np.abs((values / moduli) ** order - 1) / max(order, 1)
        return np.where(moduli > 0, turned + is_unimodular * np.abs(moduli - 1), np.inf)

    return misses


def _determinants(x: Array) -> Array:
    """LAPACK takes longer for one small matrix than a model does for a link."""
    if x.shape[1] > 3:
        return np.linalg.det(x)
    rows = [[x[:, a, b] for b in range(x.shape[1])] for a in range(x.shape[1])]
    return _expanded(rows)


def _expanded(rows: list[list[Array]]) -> Array:
    first, *rest = rows
    if not rest:
        return first[0]
    terms = [x * _expanded([row[:k] + row[k + 1 :] for row in rest]) for k, x in enumerate(first)]
    return reduce(lambda total, term: term - total, reversed(terms))
