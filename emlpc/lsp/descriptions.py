"""What an editor says: a line for each built-in and each warning, and the comment above a declaration."""

from itertools import takewhile

from emlpc.diagnostics import Code
from emlpc.elaborate.functions import type_functions
from emlpc.elaborate.functions.builtins import Builtin
from emlpc.elaborate.names.lookup import Callee
from emlpc.layers import LAYERS

BUILTIN_LINES = {
    **{name: (rule.__doc__ or "").partition("\n")[0] for name, rule in LAYERS.items()},
    **{name: builtin.function.__doc__ or "" for name, builtin in type_functions.FUNCTIONS.items()},
    **dict.fromkeys(
        ("sqrt", "exp", "log", "cos", "abs"), "Of a number, or of each `Scalar` fibre of a value."
    ),
    "sin": "Of a number, or of each coordinate of a value with `Scalar` fibres or signed permutations.",
    # Reps and groups
    "V": "The base rep, on which the group's generators are written.",
    "Scalar": "The trivial rep: one number that the group leaves alone.",
    "Det": "One number, multiplied by the determinant of the element.",
    "Adjoint": "The group on its own Lie algebra.",
    "Regular": "A finite group on itself: one coordinate for each element.",
    "T": "`V**p * V.T**q`.",
    "Sym": "The k-th symmetric power of A.",
    "Alt": "The k-th antisymmetric power of A.",
    "Harmonic": "The traceless part of `Sym(l, A)`. A is `V` unless given.",
    "tensors": "w coordinates, shared over the tensor ranks of A, which is `V` unless given.",
    "rebase": "A in the coordinates `M @ x`.",
    "real": "A with each complex coordinate as its real and imaginary parts.",
    "gated": "A, followed by the scalars that `gate` needs.",
    "typeof": "The rep of a value.",
    "size": "The number of coordinates of a rep, or of a group's `V`.",
    "embed": "G on the first coordinates of n.",
    "wreath": "G on each of k copies of its `V`, with the permutations of the copies.",
    # Matrices
    "eye": "The n×n identity.",
    "zeros": "A matrix of zeros, square unless `columns` is given.",
    "ones": "A matrix of ones, square unless `columns` is given.",
    "diag": "The matrix with these entries on its diagonal.",
    "unit": "The matrix with a 1 at (i, j). Its size is the enclosing `on n` unless given.",
    "perm": "The matrix g with `(g x)[i] = signs[i] * x[p[i]]`.",
    "cycles": "The permutation that sends each listed coordinate to the next in its cycle.",
    "kron": "The Kronecker product.",
    "blockdiag": "The matrices along the diagonal of a larger one.",
    "expm": "The exponential of a matrix, or of each copy of a value of `A*A.T`.",
    "inv": "The inverse of a matrix, or of each copy of a value of `A*B.T`.",
    "det": "The determinant of a matrix, or of each copy of a value of `A*A.T`.",
    "conj": "The complex conjugate of a number, list, matrix or rep, or of a value of `real(R)`.",
    "load": "A matrix or a stack of them, from a `.npy` or `.json` file.",
    # Numbers and lists
    "pi": "π.",
    "atan2": "The angle of the point (x, y), for numbers or for values with `Scalar` fibres.",
    "min": "The least of some numbers, or of a list.",
    "max": "The greatest of some numbers or of a list; or of a value, over a set or over sites.",
    "range": "Integers, as in Python.",
    "len": "The number of items of a list, rows of a matrix or characters of a string.",
    "error": "Stops the compiler with this message.",
}

# The warnings that point at a line, and which `# allow` can therefore silence.
WARNING_LINES: dict[str, str] = {
    Code.CONSTANT_OUTPUT: "An output cannot depend on the inputs, or a loss on the weights.",
    Code.ZERO_PART: "A part of an output is always zero.",
    Code.UNUSED_INPUT: "An input reaches no output.",
    Code.TRIVIAL_ACTION: "The group acts trivially on all inputs and outputs.",
    Code.UNUSED_PART: "Some summands of an input reach no output.",
    Code.SINGULAR: "A division, a root or a logarithm meets 0 on every input.",
    Code.HOMOGENEOUS: "Only the last coordinate of homogeneous points is read.",
}


def documentation(callee: Callee) -> str:
    if isinstance(callee, Builtin):
        return BUILTIN_LINES.get(callee.name, "")
    source = callee.name.span.source
    line, column = source.position(callee.name.span.start)
    if len(source.lines[line - 1][: column - 1].split()) != 1:  # a parameter, say, on its owner's line
        return ""
    above = (text.strip() for text in reversed(source.lines[: line - 1]))
    comments = [text.lstrip("#").strip() for text in takewhile(lambda text: text.startswith("#"), above)]
    return " ".join(reversed(comments))
