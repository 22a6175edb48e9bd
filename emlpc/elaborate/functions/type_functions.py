"""The types that only inputs and outputs have, and the functions that ask about a value's type."""

from collections import Counter

from emlpc.algebra.reps.rep import Rep
from emlpc.diagnostics import Code, Fault
from emlpc.elaborate.functions.builtins import Site, table
from emlpc.elaborate.state.values import LISTS, Value, as_node, as_rep, describe, shorten, spell, wrong_kind
from emlpc.ir.typed import Connection, Elements, Node, PortType

STEPS_PER_LABEL = 10
LARGEST_LABEL = 2**53  # a data file may hold its labels as floats, which are exact up to here
_HOW = 'write `OneOf(["H", "C", "O"])`, or `OneOf(10)` for the numbers 0 to 9'


def point(R: Rep) -> PortType:
    """The type of an input or output that also moves under translations."""
    return PortType(R, point=True)


def connection(A: Rep) -> PortType:
    """The type of an input of group elements on A, which link each site's frame to its neighbours'."""
    return PortType(A, connection=True)


def one_of(site: Site, labels: object) -> PortType:
    """The type of an input or output whose data are labels: those listed, or the numbers below a count."""
    if type(labels) is not int and not isinstance(labels, LISTS):
        raise wrong_kind("a list of labels, or their number", labels, _HOW)
    count = labels if isinstance(labels, int) else len(labels)
    if count < 1:
        raise Fault(Code.LABELS, "`OneOf` needs at least one label", _HOW)
    site.spend(STEPS_PER_LABEL * count)
    listed = tuple(range(labels) if isinstance(labels, int) else labels)
    _check_labels(listed)
    return PortType(count * Rep.scalar(site.view.group), labels=listed)


def _check_labels(labels: tuple[Value, ...]) -> None:
    """A data file must be able to tell each label from the others, and from a missing one."""
    for label in labels:
        if type(label) not in (str, int):
            raise Fault(
                Code.LABELS, f"a label is a string or an integer, but this is {describe(label)}", _HOW
            )
        if type(label) is not type(labels[0]):
            hint = 'put them all in quotes: a data file cannot tell `1` from `"1"`'
            raise Fault(Code.LABELS, "these labels mix strings and integers", hint)
        if isinstance(label, str) and (not label or label != label.strip()):
            problem = "has a space at one end" if label else "is empty"
            hint = "a table's cells lose their outer spaces, and an empty one is a missing value"
            raise Fault(Code.LABELS, f"the label {shorten(spell(label))} {problem}", hint)
        if isinstance(label, int) and abs(label) > LARGEST_LABEL:
            raise Fault(
                Code.LABELS, f"the label {shorten(spell(label))} is too large", "put them all in quotes"
            )
    commonest, times = Counter(labels).most_common(1)[0]
    if times > 1:
        raise Fault(Code.LABELS, f"the label {shorten(spell(commonest))} is listed {times} times", "keep one")


def copies(x: object) -> int:
    """The number of copies of all the summands in a value or a rep."""
    return (x.rep if isinstance(x, Node) else as_rep(x)).copies


def setof(x: object) -> Elements:
    """The set that a value or a connection is per."""
    x = x.node if isinstance(x, Connection) else as_node(x)
    if x.per is None:
        hint = "it is per sample; an input is per a set if it says so, as in `input x: V per Atom`"
        raise Fault(Code.OPERAND, f"{describe(x)} has no set", hint)
    return x.per


FUNCTIONS = table(
    {"Point": point, "OneOf": one_of, "Connection": connection, "copies": copies, "setof": setof}
)
