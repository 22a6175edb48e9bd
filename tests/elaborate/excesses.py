"""Programs that pass each limit. The tests see them refused, and `benchmarks.checking` measures how soon."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from emlpc.diagnostics.limits import Limit


class Excess(NamedTuple):
    limit: Limit
    name: str
    text: str
    neighbours: Callable[[Path], None] | None = None  # writes the files that the text reads

    def write(self, folder):
        if self.neighbours:
            self.neighbours(folder)
        path = folder / "excess.emlp"
        path.write_text(self.text if "model " in self.text else self.text + stack("inner"), encoding="utf-8")
        return path


def chain(first, step, count):
    return "\n".join([first, *(step.format(new=k, old=k - 1) for k in range(1, count))]) + "\n"


def stack(stages, rep="V", group="O(3)"):
    return f"\nmodel M over {group} {{ input x: {rep} output y: Scalar = x |> {stages} |> linear(Scalar) }}"


def doubling(keyword, first, step, count=60):
    return chain(f"{keyword} f0{first}", f"{keyword} f{{new}}{step}", count)


def large_array(folder):
    with open(folder / "large.npy", "wb") as file:
        file.truncate(2**30)


def chained_imports(folder):
    for k in range(102):
        (folder / f"m{k}.emlp").write_text(f"from m{k + 1} import a\n", encoding="utf-8")


_TABLE = {
    Limit.SOURCE_BYTES: {"4 MiB of declarations": "let a = 1\n" * 420_000},
    Limit.DEPTH: {
        "101 parentheses": "let a = " + "(" * 101 + "1" + ")" * 101,
        "a million brackets": "let a = " + "[" * 10**6,
        "a million signs": "let a = " + "-" * 10**6 + "1",
        "a tower of powers": "let a = " + "2**" * 10**5 + "1",
        "100,000 transposes": "let a = eye(2)" + ".T" * 10**5,
        "101 loops": "let a = [0 " + "for i in [0] " * 101 + "]",
        "101 calls": doubling("let", "(x) = x", "(x) = f{old}(x)", 101) + "let a = f100(1)",
    },
    Limit.STEPS: {
        "a range of 1e100": "let a = [i for i in range(10**100)]",
        "two loops of 5,000": "let a = [0 for i in range(5000) for j in range(5000)]",
        "a loop that grows": "let a = [i*j for i in range(5000) for j in range(i)]",
        "a million matrices": "let a = [eye(64) for i in range(10**6)]",
        "many loops, each allowed": chain("", "let a{new} = [i*i + 1 for i in range(10**5)]", 100),
        "many loops of calls": chain("", "let a{new} = [cos(i / 2) for i in range(10**4)]", 100),
        "calls that double": doubling("let", "(x) = x", "(x) = f{old}(x) + f{old}(x)") + "let a = f59(1)",
        "lists that double": doubling("let", " = [0]", " = concat(f{old}, f{old})"),
        "a full matrix of 10,000 rows": "let a = ones(10000)",
        "S(50,000,000)": stack("relu", "V", "S(5 * 10**7)"),
    },
    Limit.INTEGER_BITS: {
        "a million digits": "let a = " + "9" * 10**6,
        "9**9**9": "let a = 9**9**9",
        "repeated squares": doubling("let", " = 3", " = f{old}*f{old}"),
        "the size of a rep": stack("relu", "2**4000*Scalar*(2**4000*Scalar)"),
    },
    Limit.LAYERS: {
        "a billion repeats": stack("repeat 10**9 { linear(V) }"),
        "nested repeats": stack("repeat 200 { repeat 200 { linear(V) } }"),
        "10,001 layers, written out": stack(" |> ".join(["linear(V)"] * 10_000)),
        "5,000 EMLP blocks": stack("repeat 5000 { emlp(tensors(384)) }"),
        "layers that double": doubling("layer", "(x) { return -x }", "(x) {{ return f{old}(f{old}(x)) }}", 15)
        + stack("f14"),
    },
    Limit.SUMMANDS: {
        "a power of a sum": stack("linear(V)", "(V + Scalar)**40"),
        "10,002 summands, written out": stack("linear(V)", " + ".join(["V", "Scalar"] * 5001)),
        "values that double": stack("repeat 40 { twice }", "V + Scalar") + "let twice(x) = concat(x, x)",
    },
    Limit.RANK: {
        "V**65": stack("linear(V)", "V**65"),
        "T(40, 40)": stack("linear(V)", "T(40, 40)"),
        "outer squares": stack("repeat 40 { square }") + "let square(x) = outer(x, x)",
    },
    Limit.ELEMENTS: {
        "Regular of S(12)": stack("relu", "Regular", "S(12)"),
        "Regular of the Rubik's cube": stack("relu", "Regular", "RubiksCube"),
        "Regular of an infinite group": stack("relu", "Regular", "G")
        + "group G on 2 { discrete [[1, 1], [0, 1]] }",
        "Regular of C(200,000)": stack("relu", "Regular", "C(200000)"),
    },
    Limit.TUPLES: {
        "S(1e9)": stack("relu", "V", "S(10**9)"),
        "Sym(30, V) of O(20)": stack("inner", "Sym(30, V)", "O(20)"),
        "orbits of the Rubik's cube": stack("linear(V**3)", "V**3", "RubiksCube"),
        "partitions of 20 indices": stack("linear(V**10)", "V**10", "S(30)"),
    },
    Limit.DENSE_BYTES: {
        "a full matrix of 20,000 rows": "let a = ones(20000)",
        "a Kronecker product": "let a = kron(ones(200), ones(200))",
        "a weight of 1e12 entries": stack("linear(10**6*Scalar)", "10**6*Scalar"),
        "1e30 copies": stack("emlp(tensors(10**30))"),
        "V**30 of O(3)": stack("linear(V)", "V**30"),
    },
}
EXCESSES = [
    *(Excess(limit, name, text) for limit, texts in _TABLE.items() for name, text in texts.items()),
    Excess(Limit.LOAD_BYTES, "an array of 1 GiB", 'let a = load("large.npy")', large_array),
    Excess(Limit.DEPTH, "102 imports", "from m0 import a", chained_imports),
]
EXCESSES.sort(key=lambda excess: list(Limit).index(excess.limit))
