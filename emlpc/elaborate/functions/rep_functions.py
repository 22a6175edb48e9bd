"""The built-in reps, and the built-in functions of reps and groups."""

import re

from emlpc import algebra
from emlpc.algebra.matrices import Matrix
from emlpc.algebra.reps.leg import Leg
from emlpc.algebra.reps.rep import Rep
from emlpc.algebra.reps.summand import Summand
from emlpc.elaborate.functions import linalg
from emlpc.elaborate.functions.builtins import Count, Site, Size, table
from emlpc.elaborate.state.values import GroupValue, Member, View, as_rep
from emlpc.ir.typed import Node


def base(site: Site) -> Rep:
    view = site.view
    return Rep.of(view.group, [(1, Summand.of(Leg.base(view.group, k) for k in view.factors))])


def scalar(site: Site) -> Rep:
    return Rep.scalar(site.view.group)


def determinant(site: Site) -> Rep:
    return algebra.determinant(site.view.group, site.view.only_factor("Det"))


def adjoint(site: Site) -> Rep:
    return algebra.adjoint(site.view.group, site.view.only_factor("Adjoint"))


def regular(site: Site) -> Rep:
    return algebra.regular(site.view.group, site.view.only_factor("Regular"))


def mixed_tensors(site: Site, p: Count, q: Count = 0) -> Rep:
    vectors = base(site)
    return vectors**p * vectors.dual**q if q else vectors**p


def harmonic(site: Site, l: Count, A: Rep | None = None) -> Rep:  # noqa: E741
    return algebra.harmonic(l, _or_base(site, A, l))


def tensors(site: Site, w: Count, A: Rep | None = None) -> Rep:
    return algebra.tensors(w, _or_base(site, A, w))


def _or_base(site: Site, rep: Rep | None, argument: int) -> Rep:
    if rep is not None:
        return rep
    site.view.only_factor(f"{site.name}({argument})")
    return base(site)


def symmetric(k: Count, A: Rep) -> Rep:
    return algebra.sym(k, A)


def antisymmetric(k: Count, A: Rep) -> Rep:
    return algebra.alt(k, A)


def rebase(site: Site, A: Rep, M: Matrix) -> Rep:
    if M.shape[0] == M.shape[1]:
        linalg.pay_factoring(site.session, M)
    written = re.sub("#.*", "", dict(site.arguments)["M"].span.text)
    return algebra.rebase(A, M, " ".join(written.split()))


def real(A: Rep) -> Rep:
    return algebra.real(A)


def gated(A: Rep) -> Rep:
    return algebra.gated(A)


def typeof(x: Node) -> Rep:
    return x.rep


def size(A: object) -> int:
    """A group's size is that of its base rep."""
    return A.group.size if isinstance(A, GroupValue) else as_rep(A).size


def embed(site: Site, G: GroupValue, n: Size) -> GroupValue:
    """The generators stay as many, and in order, so the reps that G names stay valid."""
    for _ in G.group.generators:
        linalg.pay_sparse(site.session, n, n)
    members = {
        name: tuple(Member(m.definition, range(1), m.declared_in or View(G, m.factors)) for m in found)
        for name, found in G.members.items()
    }
    return GroupValue(algebra.embed(G.group, n), members)


def wreath(site: Site, G: GroupValue, k: Size) -> GroupValue:
    for _ in range(len(G.group.generators) + 2):
        linalg.pay_sparse(site.session, k * G.group.size, k * G.group.size)
    return GroupValue(algebra.wreath(G.group, k))


FUNCTIONS = table({"typeof": typeof, "size": size}) | table(
    {
        **{"V": base, "Scalar": scalar, "Det": determinant, "Adjoint": adjoint, "Regular": regular},
        **{"T": mixed_tensors, "Sym": symmetric, "Alt": antisymmetric, "Harmonic": harmonic},
        **{f.__name__: f for f in (tensors, rebase, real, gated, embed, wreath)},
    },
    remembered=True,
)
