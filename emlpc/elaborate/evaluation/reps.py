"""Reps that are declared by their images or by a function, and the reps that a group names."""

from collections.abc import Sequence
from dataclasses import replace

from emlpc import algebra
from emlpc.algebra.groups.group import Generator
from emlpc.algebra.matrices import Matrix, identity
from emlpc.algebra.reps.leg import Leg
from emlpc.algebra.reps.rep import Rep
from emlpc.diagnostics import Code, Fault, Span
from emlpc.elaborate.evaluation.evaluator import STEPS_PER_CALL, STEPS_PER_REP, Evaluator
from emlpc.elaborate.functions import linalg
from emlpc.elaborate.functions.builtins import Given
from emlpc.elaborate.names.lookup import Members
from emlpc.elaborate.state.scopes import Context, Variable
from emlpc.elaborate.state.session import Silent
from emlpc.elaborate.state.suggestions import nearest
from emlpc.elaborate.state.values import NUMBERS, POISON, Value, View, as_rep, as_size, shape_of
from emlpc.syntax import tree


def stem(generator: Generator) -> str:
    """The name under which a generator, or the list that holds it, was declared."""
    return generator.name.partition("[")[0]


def member(run: Evaluator, found: Members, arguments: Sequence[Given], span: Span, context: Context) -> Value:
    name = found.name.text
    view = run.view(context, name)
    fitting = [m for m in found.members if m.definition.accepts(len(arguments))]
    inside = [m for m in fitting if m.factors.start in view.factors and m.factors.stop - 1 in view.factors]
    if not inside:
        owner = view.group.factors[view.factors.start].name
        raise Fault(Code.NO_SUCH_REP, f"{owner} names no rep `{name}`", f"write `{name}` without this index")
    if len(inside) > 1:
        raise view.which_factor(name, [m.factors.start for m in inside])
    chosen = inside[0]
    own = View(view.value, chosen.factors)
    context = context._replace(view=chosen.declared_in or own)
    rep = run.rules.definition(run, chosen.definition, arguments, span, context)
    return _embedded(rep, name, own) if chosen.declared_in and rep is not POISON else rep


def _embedded(rep: Rep, name: str, view: View) -> Rep:
    """A rep of G, as one of the factor `embed(G, n)`, which has a generator for each of G's."""
    group = view.group
    own = [k for k, owner in enumerate(group.owners) if owner in view.factors]
    if len(own) != len(rep.group.generators):
        message = f"`{name}` is a rep of {rep.group}, and {group} has further generators"
        raise Fault(Code.NO_SUCH_REP, message, f"declare `{name}` again, with an image for every generator")
    alone = rep.copies == 1 and len(rep.terms[0].summand.legs) == 1

    def carry(leg: Leg) -> Leg:
        images = dict(zip(own, leg.images, strict=True))
        padded = tuple(map(images.get, range(len(group.generators))))
        return replace(leg, group=group, images=padded, realifies=tuple(map(carry, leg.realifies)))

    return rep.map_legs(lambda leg: replace(carry(leg), name=name if alone else leg.name), "{}", group)


def declare(
    run: Evaluator, declaration: tree.RepImages | tree.RepFunction, name: str, context: Context
) -> Value:
    view = run.view(context, name)
    size = run.expect(as_size, declaration.size, context)
    if size is POISON:
        return POISON
    linalg.pay_sparse(run, size, size)
    run.spend(STEPS_PER_REP * (1 + len(view.group.generators)))
    context = context._replace(size=size)
    name = _indexed(name, declaration, view)
    rep = POISON
    with run.reporting(declaration.name.span, context):
        if isinstance(declaration, tree.RepImages):
            rep = _from_images(run, declaration, name, size, view, context)
        else:
            rep = _from_function(run, declaration, name, size, view, context)
    return rep


def alias(run: Evaluator, declaration: tree.Alias, name: str, context: Context) -> Value:
    """`rebase` names its result after a whole matrix, so there the alias is the better name."""
    rep, written = run.expect(as_rep, declaration.value, context), declaration.value
    if rep is POISON or not (isinstance(written, tree.Call) and written.callee.text == "rebase"):
        return rep
    name = _indexed(name, declaration, run.view(context, name))
    return rep.map_legs(lambda leg: replace(leg, name=name) if leg.size == rep.size else leg, "{}")


def _indexed(name: str, declaration: tree.Named, view: View) -> str:
    """The name, with its factor's index where source text needs one."""
    owners = {member.factors for member in view.value.members.get(declaration.name.text, ())}
    narrowed = len(view.factors) == 1 < len(view.group.factors)
    return f"{name}[{view.factors.start}]" if narrowed and owners != {view.factors} else name


def _image(run: Evaluator, value: Value, size: int) -> Matrix:
    """A number will do for a rep of size 1."""
    matrix = linalg.as_matrix([[value]] if isinstance(value, NUMBERS) and size == 1 else value, run)
    if matrix.shape != (size, size):
        message = f"the rep is on {size} coordinates, but this image is {shape_of(matrix)}"
        raise Fault(Code.IMAGES, message, f"give a {size}×{size} matrix, or change the size after `on`")
    return matrix


def _from_function(
    run: Evaluator, declaration: tree.RepFunction, name: str, size: int, view: View, context: Context
) -> Rep:
    whole = len(view.factors) == len(view.group.factors) > 1
    factor = None if whole else view.only_factor(name)
    context = context._replace(scope=context.scope.child())
    context.scope.add(element := Variable(declaration.element, None))

    def function(matrix: Matrix) -> Matrix:
        element.value = matrix
        run.spend(STEPS_PER_CALL)
        image = run.expect(lambda value: _image(run, value, size), declaration.value, context)
        if image is POISON:
            raise Silent
        return image

    return algebra.rep_from_function(view.group, factor, name, size, function)


def _from_images(
    run: Evaluator, declaration: tree.RepImages, name: str, size: int, view: View, context: Context
) -> Rep:
    """A factor none of whose generators is named acts trivially."""
    group = view.group
    slots: dict[str, list[int]] = {}
    for k, generator in enumerate(group.generators):
        if group.owners[k] in view.factors:
            slots.setdefault(stem(generator), []).append(k)
    images: dict[int, Matrix] = {}
    sound = True
    for image in declaration.images:
        given = _given(run, image, slots, size, view, context)
        sound &= given is not POISON
        if given is not POISON:
            images.update(zip(slots.get(image.generator.text, ()), given, strict=True))
    if not sound:
        raise Silent
    factors = sorted({group.owners[k] for k in images} or view.factors)
    missing = [n for n, ks in slots.items() if ks[0] not in images and group.owners[ks[0]] in factors]
    at_home = not context.frame or context.frame.span == declaration.name.span
    _require_all(missing, name, view, at_home)
    if len(factors) == 1:
        return algebra.rep_from_images(group, factors[0], name, size, [images[k] for k in sorted(images)])
    padded = [
        images[k] if k in images else identity(size) * (not g.lie) for k, g in enumerate(group.generators)
    ]
    return algebra.rep_from_images(group, None, name, size, padded)


def _given(
    run: Evaluator, image: tree.Image, slots: dict[str, list[int]], size: int, view: View, context: Context
) -> Value:
    """The matrices that one line gives, as many as its name has generators; or `POISON`."""
    name, indices = image.generator.text, slots.get(image.generator.text, [])

    def listed(value: Value) -> list[Matrix]:
        if size == 1 and isinstance(value, list) and all(isinstance(item, NUMBERS) for item in value):
            return [_image(run, item, size) for item in value]
        found = value if isinstance(value, NUMBERS) else linalg.matrices_in(run, value)
        return [_image(run, item, size) for item in (found if type(found) is list else [found])]

    given = run.expect(listed, image.value, context)
    if given is POISON:
        return given
    if not indices and given:  # an empty list of generators leaves no name behind
        named = [other for other in slots if other.isidentifier()]
        known = "its generators are " + ", ".join(f"`{other}`" for other in named[:20])
        hint = nearest(name, named) or (known if named else "name its generators: `discrete mirror = ...`")
        fault = Fault(Code.IMAGES, f"{view.group} has no generator `{name}`", hint)
    elif len({view.group.owners[k] for k in indices}) > 1:
        hint = "declare the rep in its factor: `group G extends SO(3) { rep ... }`"
        fault = Fault(Code.WHICH_FACTOR, f"several factors of {view.group} have a generator `{name}`", hint)
    elif len(given) != len(indices):
        message = f"`{name}` needs {len(indices)} image{'s' * (len(indices) != 1)}, but has {len(given)}"
        fault = Fault(Code.IMAGES, message, "give a list with an image for each generator, in their order")
    else:
        return given
    return run.fail(fault, image.generator.span, context)


def _require_all(missing: list[str], name: str, view: View, at_home: bool) -> None:
    if not missing:
        return
    message = f"`{name}` gives no image for `{missing[0]}`, a generator of {view.group}"
    if not missing[0].isidentifier():
        raise Fault(Code.IMAGES, message, "name that generator, as in `discrete mirror = ...`")
    hint = "add " + " and ".join(f"`{other} = ...`" for other in missing[:6])
    inherited = f"; if the rep comes through `extends`, declare it again in {view.group}"
    raise Fault(Code.IMAGES, message, hint if at_home else hint + inherited)
