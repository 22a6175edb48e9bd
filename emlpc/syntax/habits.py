"""Spellings from Python, mathematics, emlp and e3nn that do not parse, and what to write instead."""

import re

from emlpc.diagnostics import Span

CONTEXT = 200  # characters on each side of the offending token that a pattern sees

_LIBRARY = "(emlp|e3nn|e3nn_jax|jax|numpy|torch|torch_geometric|ase)"

_COMMENT = "a comment starts with `#`"
_POWER = "write a power as `V**2`"
_LAYER = "write a layer as `layer f(x) { return ... }`, and a function as `let f(t) = ...`"
_EDGES = "write `set Link from A to B` for listed edges, or `set Pair = pairs(A)` for computed ones"
_STACK = "write `x |> repeat 3 { f |> g }` or `x |> residual { f |> g }`"

# In these patterns `§` stands just before the offending token. The first that fits gives its hint.
_HABITS = {
    # Comments and strings
    r"(^|\n)\s*//[^\n]*§|§//|§/\*|/§\*|§\"\"\"": _COMMENT,
    r"\w§'(?![^\n]*')": "write a dual or a transpose as `V.T`",
    r"§[“”‘’]": 'write a string in plain quotes, as in "m-3m"',
    r"§[\"'](?![^\n]*[\"'])": "close the string on the line where it starts",
    r"PointGroup\([^\"'()]*§": 'put the symbol in quotes: `PointGroup("m-3m")`',
    # Sets and lists of values
    r"\bset +\w+ +from +\w+\s*-?§|\bset +\w+ *§[:(]": _EDGES,
    r"\bset +\w+§,": "give each set a statement of its own",
    r"\b(?P<word>input|output) +(?P<x>\w+) +§per +(?P<S>\w+)": (
        "the set follows the type: `\\g<word> \\g<x>: V per \\g<S>`"
    ),
    r"\b(input|output) +\w+:[^=\n]* §(for|on|over|each) +(each +|every +)?(?P<S>\w+)": ("write `per \\g<S>`"),
    r"\b(input|output) +\w+:[^\n]*=[^\n]*§per\b": "move it before the `=`: `y: V per Atom = ...`",
    r"\blet +\w+ +§per\b|\blet +\w+ *=[^\n]*§per\b": "remove it: only inputs and outputs declare their set",
    r"\blet +§[(\[]": "list the names without brackets: `let a, b = ...`",
    r"\blet +\w+§,": "only a model or a layer unpacks a list; here, write a `let` for each name",
    r"\blet +\w+ *=((?!\bfor\b)[^\n])*§,": "write a list in square brackets: `let both = [a, b]`",
    r"(^|\n)\s*§(?P<names>\w+(, *\w+)+) *=(?!=)": "write `let \\g<names> = ...`",
    r"\breturn *\([^\n]*§,": "list the values without parentheses: `return a, b`",
    # Operators
    r"§\^|§\w*[²³⁴]": _POWER,
    r"§[⊗×·]|\) §x \w": "write a product with `*`, as in `V * V` or `S(5) * O(3)`",
    r"§⊕": "write a direct sum with `+`, as in `Scalar + V`",
    r"\) *§-> *[^\n]*[{:]": "remove it: a layer's result has whatever rep its `return` gives",
    r"§→|§->|-§>|<§<": "the linear maps from A to B are `A >> B`; to apply a layer, write `x |> f`",
    r"§[−–—]": "write a minus sign as `-`",
    r"\[[^\[\]\n]*§;": "write a matrix as a list of rows: `[[0, 1], [1, 0]]`",
    r"§;": "remove it: statements need no separator",
    r"§\\": "remove it: an expression may run over several lines as it is",
    r"§&": "write `and`",
    r"§\|\|": "write `or`",
    r"§\|(?!>)": "to apply a layer, write `x |> f`",
    r"§!": "write `not`",
    r"\d§i\b": "write an imaginary number with `j`, as in `2j`",
    r"\[[^\[\]\n]*\d §[\d.]": "put a comma between the items of a list",
    # Python
    rf"from +{_LIBRARY}§\.|§import +{_LIBRARY}\b": (
        "remove this line: groups, reps, layers and matrix functions need no import"
    ),
    r"from +\w+§\.|from +§[.\"']": (
        "name the file alone, as in `from robots import ...`, and its folder with `-I DIR`"
    ),
    r"import +§\(|import +[\w, ]+,\s*§": "list the names with commas between them, and nothing else",
    r"§import\b": "name what you need: `from robots import Quadruped`. The stdlib needs no import",
    r"§def\b|\blambda *§|layer +\w+\([^()]*\) *§=|let +\w+\([^()]*\) *§\{": _LAYER,
    r"§class\b": "write a model as `model Name over G { ... }`",
    r"§as\b": "import the name as it is, then write `let New = Old`",
    r"for +\w+§,": "a loop has one name: write `for k in range(len(a))`, and then `a[k]`",
    r"§(for|while)\b": "stack layers with `x |> repeat 3 { f }`; make a list with `[f(i) for i in range(n)]`",
    r"(^|\n)\s*§if\b": "`if` is part of an expression: `let y = a if condition else b`",
    r"§\w+ *[-+*/]=": "a name never changes: write `let h2 = h + ...`",
    r"(let +\w+|(let|layer|model|group|rep) +\w+\(([^()]|\([^()]*\))*\w)§:": (
        "remove the type: it is inferred"
    ),
    r"\b(np|jnp|numpy|math|nn|F|jax|torch|linalg|e3nn)\.(?P<f>\w+)§\(": (
        "there are no modules: call `\\g<f>(...)`"
    ),
    r"\.(?P<f>\w+)§\(": "there are no methods: write `\\g<f>(x)` or `x |> \\g<f>`",
    # emlp
    r"(\bT\([^()]*\)|\b[VT]\w*\*\*\d+|Scalar\))§\(": "remove the call: a rep takes its group from the model",
    r"§discrete_generators\b|§generators?\b": (
        "write `discrete [g1, g2]`, or `lie [X1, X2]` for Lie generators"
    ),
    r"§lie_algebra\b": "write `lie [X1, X2]`",
    # Stacks and statements
    r"\|> *§shared\b": "name it first, with `let net = shared { ... }`, then write `x |> net`",
    r"\{\s*§\}": "a stack has at least one stage",
    r"\{\s*§\|>": "remove it: the first stage in braces has no `|>` before it",
    r"(repeat[^{}]*|residual\s*|shared\s*)\{[^{}=]*§[,\w](?!\w* +\w+ *[:=])": "put `|>` between the stages",
    r"repeat *\([^(){}]*§,|repeat +\w+ +§|repeat *§\{|repeat +§\w|residual *§[({]": _STACK,
    r"\b(?P<word>tolerance|grid) *§=": "remove it: write `\\g<word>` and then the value",
    r"\bmodel +over +§": "name the model: `model Name over O(3) { ... }`",
    r"\binput +\w+§,": "give each input a statement of its own",
    r"\boutput +\w+:[^=\n]*\s*§(\}|(?<=\s)(input|output|let|set)\b)": (
        "say how to compute it: `= x |> linear(...)`"
    ),
    r"\b(discrete|lie)\b[^\n]*[\])]§,": (
        "write a `discrete` or `lie` for each matrix, or put them in one list"
    ),
    r"\brep +\w+ *§\{": "give its size: `rep R on 3 { ... }`",
}


def habit_hint(span: Span) -> str:
    text = span.source.text
    before, after = text[max(0, span.start - CONTEXT) : span.start], text[span.start : span.start + CONTEXT]
    line_start = before.rfind("\n") + 1
    before = re.sub(r"#.*", "", before[:line_start]) + before[line_start:]
    around = before.replace("§", "?") + "§" + after.replace("§", "?")
    for pattern, hint in _HABITS.items():
        if found := re.search(pattern, around):
            return found.expand(hint)
    return ""


_IRREP = r"(?:([1-9]\d{0,8})x)?(\d{1,4})([eo]?)"
_IRREPS = re.compile(rf"(?=\d+[xeo]){_IRREP}\b(?: *\+ *(?=\d+[xeo]){_IRREP}\b)*")


def translate_irreps(text: str, start: int = 0) -> tuple[str, str] | None:
    """e3nn's `16x0e + 8x1o`, if it stands at `start`, and the same rep of O(3)."""
    if not (found := _IRREPS.match(text, start)):
        return None
    terms = []
    for copies, written, parity in re.findall(_IRREP, found[0]):
        degree = int(written)
        factors = [copies] * bool(copies) + ["Det"] * (parity == "oe"[degree % 2])
        if degree or "Det" not in factors:
            factors.append(["Scalar", "V", f"Harmonic({degree})"][min(degree, 2)])
        terms.append("*".join(factors))
    return found[0], " + ".join(terms)
