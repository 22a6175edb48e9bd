import random

from emlpc.elaborate import Index, elaborate_all
from emlpc.elaborate.evaluation import bulk, expressions
from tests.elaborate.programs import source, value

DECLARATIONS = """
let n = 7  let half = 0.5  let big = 2**52  let p = [3, 0, 2, 1]  let mixed = [1, 2.0, true, 4]
let wrap(k, i) = (k + i) % n  let twice(n) = wrap(n, n)
"""
LEAVES = [*"iiiiijn0123", "half", "big", "true", "0.0", "1e300", "1j", "2**70", "p", "absent"]
OPERATORS = [*"+-*+-*/%", "//", "**", "==", "!=", "<", ">=", "and", "or", "in", "@"]


def expression(rng, depth):
    if depth == 0:
        return rng.choice(LEAVES[: rng.choice([11, 14, None])])
    a, b, c = (expression(rng, rng.randrange(depth)) for _ in range(3))
    calls = [
        f"p[{a} % 4]",
        f"p[{a}]",
        f"mixed[{a} % 4]",
        f"wrap({a}, {b})",
        f"twice({a})",
        f"wrap(i={a}, k={b})",
    ]
    others = [f"{a} if {b} else {c}", f"-{a}", f"+{a}", f"not {a}", f"{a} < {b} <= {c}", rng.choice(calls)]
    return f"({rng.choice([f'{a} {rng.choice(OPERATORS)} {b}', rng.choice(others)])})"


def outcome(text):
    index = Index(source(text))
    errors = [(error.message, error.span) for error in elaborate_all(index.source, index=index)[1]]
    return errors, repr(index.value(len("let ")))  # `repr` tells 1 from 1.0 and true, and 0.0 from -0.0


def test_all_items_at_once_are_those_found_one_by_one(monkeypatch):
    taken = []

    def watched(*arguments):
        taken.append(bulk.all_at_once(*arguments))
        return taken[-1]

    monkeypatch.setattr(bulk, "WORTH_IT_FROM", 1)
    for seed in range(250):
        rng = random.Random(seed)
        guard = rng.choice(["", f"if {expression(rng, 2)}"])
        values = rng.choice(["range(-4, 5)", "range(9, 0, -2)", "p", "mixed", "[0.5, -1.0, 0.0]"])
        text = f"let a = [{expression(rng, 3)} for j in [2, 0] for i in {values} {guard}]" + DECLARATIONS
        monkeypatch.setattr(expressions, "all_at_once", watched)
        at_once = outcome(text)
        monkeypatch.setattr(expressions, "all_at_once", lambda *arguments: None)
        assert at_once == outcome(text), text
    assert sum(map(bool, taken)) > 60  # or the comparison would be of the evaluator with itself


def test_a_permutation_of_a_million_coordinates_is_within_the_limit():
    assert value("[next(i) for i in range(n)][-2:]", "let n = 10**6 let next(i) = (i + 1) % n") == [
        999_999,
        0,
    ]
