"""Seeded well-typed programs. Layers are drawn blindly, and kept if the type checker accepts them."""

import json
import random
from math import prod

import emlpc
from emlpc.elaborate import elaborate
from emlpc.syntax import text_source

PRELUDE = """
group Signed on 3 { discrete perm([1, 2, 0], signs=[1, -1, 1])  discrete perm([1, 0, 2]) }
group Shear on 3 { lie unit(0, 1) + unit(1, 2) }
group Weights on 2 { lie diag([1, 2]) }
group Skewed on 2 { discrete [[2, 1], [1, 1]] @ [[0, -1], [1, -1]] @ inv([[2, 1], [1, 1]]) }
"""

# For each group, the summands to draw from.
GROUPS = {
    "S(3)": ["V", "V**2", "Det"],
    "A(4)": ["V", "Alt(2, V)"],
    "Z(5)": ["V", "V**2"],
    "D(3)": ["V", "Regular", "Det", "V**2"],
    "Signed": ["V", "V**2", "Det"],
    "Skewed": ["V", "V.T", "V*V.T"],
    "p4(3)": ["V", "Orientation", "V*Orientation"],
    'PointGroup("-43m")': ["V", "VoigtStrain", "Det*V"],
    "SO(2)": ["V", "V**2", "Harmonic(3)"],
    "O(3)": ["V", "Det*V", "V**2", "Harmonic(2)", "Det"],
    "embed(O(2), 3)": ["V", "V**2"],
    "Lorentz": ["V", "V.T", "V*V.T", "Alt(2, V)"],
    "Sp(1)": ["V", "V.T", "V**2", "Adjoint"],
    "GL(2)": ["V", "V.T", "V*V.T", "Det"],
    "SE(2)": ["V", "V.T", "V*V.T"],
    "Shear": ["V", "V.T", "V**2"],
    "Weights": ["V", "V.T", "V*V.T"],
    "U(1)": ["real(V)", "real(V**2)"],
    "SU(2)": ["real(V)", "Adjoint", "real(V*V.T)"],
    "SL2C": ["real(V)", "real(V*conj(V))"],
    "S(3) * O(2)": ["V[0]", "V[1]", "V", "V[1]*V[0]", "V[0]**2"],
    "Z(3) * S(2)": ["V[0]", "V[1]", "V", "V[1]*V[0]"],
    "wreath(C(4), 2)": ["V", "Sym(2, V)"],
    "S(2) * SOplus(1, 1)": ["V[0]", "V[1]", "V", "V[0]*V[1].T"],
}

# a and b are earlier values, R a rep, s a summand and v the group's first.
STEPS = [
    *["linear({a}, {R})", "linear(concat({a}, {b}), {R}, bias=false)", "{a} + bilinear({a})"],
    *["emlp({a}, {R})", "gate(linear({a}, gated({R})), {R})", "{a} |> residual {{ linear(typeof({a})) }}"],
    *["product({a}, {b}, {R})", "product(linear({a}, 2*({s})), linear({b}, 2*({s})), {R})"],
    *["outer({a}, {b})", "inner({a})", "inner({a}, {b})", "norm({a})", "differences({a})"],
    *["sum({a}, {s})", "mean({a}, {s})", "layernorm({a})", "dropout({a}, 0.5)", "concat({a}, {b})"],
    *["tanh({a})", "sin({a})", "silu({a})", "softplus({a})", "cos({a})", "{a} ** 2", "{a} + 0.5"],
    *["{a} - {b}", "{a} * {b}", "{a} * tanh(linear({b}, Scalar))", "{a} / (2 + sin({b}))"],
    *["{a} + param(typeof({a}))", "linear({a}, {R}, support=3)"],
    *["couple({a}, {b}, {R})", "harmonics(linear({a}, {s}), 2)", "select({a}, {s})", "volume({a})"],
    *["polynomial(linear({a}, 2*({s})), 2, 2*Scalar)", "polynomial(linear({a}, {v} + Scalar), 3, {v})"],
    *["bessel({a}, 2, 3)", "envelope({a}, 2)"],
    *["linear({a}, typeof({a}) + {s}, local=true)", "rmsnorm({a})", "grad(linear({a}, {s}), {a})"],
    *["split(linear({a}, {v} + 2*({s})), {v} + {s}, {s})[0]", "concat({a}, {b})[size(typeof({a})):]"],
    *["clip({a}, -0.5, 0.5)", "log1p({a} ** 2)", "asinh({a})", "erf({a})", "erfc({a})"],
    *["sign({a}) * {a} ** 2", "attention({a}, linear({a}, typeof({a}).T), {a}, {s})"],
    *[
        "{a} + stop_gradient({a})",
        "concat({a}, constant(2*Scalar, [1, -2]))",
        "{a} * param(Scalar, init=0.5)",
    ],
    "grad(linear(sin(linear(emlp({a}, {R}), 2*Scalar)), Scalar), {a})",
    # Products before comparisons, where a fused multiply-add rounds each reader's copy in its own way.
    "grad(linear(max({a} * tanh(linear({b}, Scalar)), {s}), Scalar), {a})",
    "norm(differences({a} * tanh(linear({b}, Scalar))))",
]

_LARGEST = 120  # coordinates of a value


# With sets, S is one of them, and E a set of edges.
SETS = """set Node
  set Link from Node to Node
  set Pair = pairs(Node)
  input kind: OneOf(3) per Node"""
SET_STEPS = [
    *["source({a}, {E})", "target({a}, {E})", "source({a}, {E}) - target({a}, {E})", "count({S})"],
    *["sum({a}, {S})", "mean({a}, {S})", "max({a}, {S})", "softmax({a}, {S})", "layernorm({a}, over={S})"],
    *["sum(linear(concat(source({a}, {E}), target(kind, {E})), {R}), {E})", "softmax({a})", "max({a}, {s})"],
    *["linear({a}, {R}, by=kind)", "product({a}, {b}, {R}, by=kind)", "1 / (1 + {a} ** 2)"],
    "attention({a}, linear({a}, typeof({a})), {b}, {S})",
    "attention({a}, linear({b}, typeof({a}).T), {a}, {E}, bias=linear(source(kind, {E}), Scalar))",
    "attention(linear({a}, 2*({s})), linear({b}, 2*({s}).T), concat({a}, {a}), Node, heads=2)",
    "grad(sum(linear(sin(linear(emlp({a}, {R}), 2*Scalar)), Scalar), {S}), {a})",
    "grad(sum(linear(max(source({a}, {E}) * linear(target(kind, {E}), Scalar), {E}), Scalar), Node), {a})",
    "softmax(source({a}, {E}) * {b}, {E})",
]
EDGES_AND_DIVERGENCES = [
    *["source({a}, Pair) * linear(target(kind, Pair), Scalar)", "linear({a}, {R})", "sum({a}, {S})"],
    *["reverse({a}, Pair)", "reverse(source({a}, Pair) + target({a}, Pair)/2, Pair)"],
    "divergence(linear({a}, typeof({b})) * sin(linear({a}, Scalar)), {b})",
    "divergence(sum(reverse(source({a}, Pair), Pair) * tanh(linear(source({a}, Pair), Scalar)), Pair), {a})",
    "divergence({a} * cos(mean(linear({a}, Scalar), setof({a}))), {a})",
]


def random_program_with_sets(group, seed, length=8, steps=SET_STEPS):
    """Every value is an output, per whichever set it is."""
    rng = random.Random(f"{group} {seed} with sets")
    summands = ["Scalar", *GROUPS[group]]

    def rep(*given):
        return " + ".join(f"{rng.randint(1, 2)}*({summand})" for summand in [*given, rng.choice(summands)])

    def text(lines):
        return f"{PRELUDE}\nmodel M over {group} {{\n  " + "\n  ".join([SETS, *lines]) + "\n}"

    lines = [f"input v0: {rep()}", f"input v1: {rep()} per Link", f"input v2: {rep(summands[1])} per Node"]
    while len(lines) < length + 3:
        k = len(lines)
        step = rng.choice(steps if rng.random() < 0.7 else STEPS).format(
            a=f"v{rng.randrange(max(k - 4, 0), k)}",
            b=f"v{rng.randrange(k)}",
            R=rep(),
            s=rng.choice(summands[1:]),
            v=summands[1],
            S=rng.choice(["Node", "Link", "Pair"]),
            E=rng.choice(["Link", "Pair"]),
        )
        for per in "", f" per setof(v{k})":
            line = f"let v{k} = {step}  output y{k}: typeof(v{k}){per} = v{k}"
            try:
                result = elaborate(text_source("<random>", text([*lines, line]))).outputs[f"y{k}"].rep
            except emlpc.CompileError as error:
                if error.diagnostics[0].code == "E0320":
                    continue
                break
            if result.size <= _LARGEST // 2 and all(summand.size <= 16 for _, summand in result.terms):
                lines.append(line)
            break
    return text(lines)


# For each group, the rep on which its matrices act. Adding an input keeps a value far from singular.
MATRICES = {
    "GL(2)": "V",
    "GL(3)": "V",
    "Lorentz": "V",
    "Sp(1)": "V",
    "SU(2)": "V",
    "SU(3)": "V",
    "O(2)": "(Scalar + V)",
    "D(3)": "V",
    "SO(2) * U(1)": "V",
}
MATRIX_STEPS = [
    *["{a} @ {b}", "{a} @ v", "{a}.T", "conj({a})", "transpose(outer({a}, s), typeof({a}), typeof(s))"],
    *["trace({a} @ m)", "det({a} + m)", "inv({a} + m)", "expm(m*tanh(s)) @ {a}", "orthonormalise({a} + v)"],
    *["combine({a}, concat(s, sin(s)))", "{a} - combine({a}, s)", "atan2({a}, s)"],
    *["acos(tanh({a})/2)", "asin(sin({a})/2)"],
]


def random_matrix_program(group, seed):
    """Each of the steps that the group allows, once, on random earlier values."""
    rng, A = random.Random(f"{group} {seed} with matrices"), MATRICES[group]
    copies = "" if "+" in A else "2*"  # a matrix of blocks has no copies
    lines = [f"input m: {copies}real({A}*{A}.T)", f"input v: 2*real({A})", "input s: 2*Scalar"]
    names = ["m", "v", "s"]

    def text(lines):
        return f"model M over {group} {{\n  " + "\n  ".join(lines) + "\n}"

    for k, step in enumerate(rng.sample(MATRIX_STEPS, len(MATRIX_STEPS))):
        for a in rng.sample(names, len(names)):
            value = step.format(a=a, b=rng.choice([a, "m"]))
            line = f"let v{k} = {value}  output y{k}: typeof(v{k}) = v{k}"
            try:
                result = elaborate(text_source("<random>", text([*lines, line]))).outputs[f"y{k}"].rep
            except emlpc.CompileError:
                continue
            if result.size <= _LARGEST:
                lines.append(line)
                names.append(f"v{k}")
                break
    return text(lines)


# From h, four scalars for each atom, to four more. m is a product on each edge of E, and p on each atom.
COMPARISONS = [
    "max({m}, {E})",
    "-max(-{m}, {E})",
    "{h} + max({p}, Atom)",
    "sum(softmax({m}, {E}) * source({h}, {E}), {E})",
    "softmax({p}, Atom) + softmax({p})",
    "attention({p}, {h}, {h}, Atom)",
    "mean(norm(source({p}, Pair) - target({p}, Pair)), Pair)",
    "mean(sign(source({p}, Pair) - target({p}, Pair)) * source({h}, Pair), Pair)",
    "{h} + sign({p} - max({p}, Atom)) * {h}",
    "clip({p}, -0.2, 0.3) + abs({p})",
]


def random_potential(seed, length=3):
    """An energy and its forces, through layers that each compare products. `Pair` has loops."""
    rng = random.Random(f"{seed} potential")
    steps = ""
    for k, comparison in enumerate(rng.sample(COMPARISONS, length)):
        edges, h = rng.choice(["Bond", "Pair"]), f"h{k}"
        distance = f"norm(source(position, {edges}) - target(position, {edges}))"
        on_edges = f"(source({h}, {edges}) * cos({distance}))"
        on_atoms = rng.choice([f"({h} * {h}[0])", f"({h} * charge)", f"(1.7 * {h})", f"({h} * charge + {h})"])
        steps += f"  let h{k + 1} = {comparison.format(E=edges, h=h, m=on_edges, p=on_atoms)} + {h}/2\n"
    return f"""model M over O(3) {{
  set Atom
  input position: Point(V) per Atom
  input charge: 4*Scalar per Atom
  set Bond = neighbours(position, 9)
  set Pair = pairs(Atom, loops=true)
  let h0 = sin(charge * mean(norm(offsets(Bond)), Bond))
{steps}  output energy: Scalar = sum(linear(sin(h{length}), Scalar), Atom)
  output forces: V per Atom = -grad(energy, position)
}}"""


# On lattices: for each group its sizes, and the summands to draw from.
LATTICES = {
    "D(4)": ("4, 4", ["V", "Regular", "Det"]),
    "C(4)": ("3, 3", ["V", "Regular", "Harmonic(2)"]),
    "D(2)": ("2, 4", ["V", "Regular"]),
    "S(2)": ("3, 3", ["V", "Det"]),
    "Signed": ("2, 2, 2", ["V", "Det"]),
    "O(1) * S(3)": ("6", ["V[0]", "V[1]", "V"]),
    "C(2) * SO(2)": ("3, 2", ["V[0]", "V[1]", "V"]),
    "C(8)": ("3, 3", ["V", "Regular", "Harmonic(3)"]),
    "O(2)": ("4, 5", ["V", "Det", "Harmonic(2)"]),
    "SO(2) * O(1)": ("3, 3, 2", ["V[0]", "V[1]"]),
    "SO(3)": ("2, 2, 2", ["V", "Harmonic(2)"]),
}
_STEERABLE = 'convolve({a}, {R}, 3, dilation={j}, padding="{p}", frequencies={k})'
LATTICE_STEPS = [
    *['convolve({a}, {R}, support={k}, stride={j}, padding="{p}")'] * 4,
    *['convolve({a}, {R}, support={k}, dilation={j}, padding="{p}", bias=false)'] * 2,
    *["convolve({a}, {R}, {ks}, {js}, padding={ps})", "convolve({a}, {R}, {ks}, dilation={js})"] * 2,
    *[_STEERABLE, "convolve({a}, {R}, {ks}, {js}, padding={ps}, frequencies={k})"] * 2,
    *["downsample({a}, {k})", 'downsample({a}, 2, how="max")', "upsample({a}, 2)"],
    *["mean({a}, setof({a})) + {a}", "layernorm({a}, over=setof({a}))", "softmax({a}, setof({a}))"],
    *["tanh({a})", "concat({a}, {b})", "product({a}, {b}, {R})", "linear({a}, {R})", "norm({a})"],
]


def random_program_on_lattices(group, seed, length=7):
    """The first step is steerable, as a group that moves cells off cells needs one."""
    rng = random.Random(f"{group} {seed} on lattices")
    sizes, summands = LATTICES[group]
    paddings = ["zeros", "periodic", "none"]

    def for_each_axis(values):
        return json.dumps([rng.choice(values) for _ in sizes.split(",")])

    def rep():
        return " + ".join(f"{rng.randint(1, 2)}*({one})" for one in rng.sample(["Scalar", *summands], 2))

    def text(lines):
        return f"{PRELUDE}\nmodel M over {group} {{\n  " + "\n  ".join(lines) + "\n}"

    lines = [f"input v0: {rep()}", f"input v1: {rep()} per lattice({sizes})"]
    while len(lines) < length + 2:
        k = len(lines)
        step = (rng.choice(LATTICE_STEPS) if k > 2 else _STEERABLE).format(
            a=f"v{rng.randrange(max(k - 3, 1), k)}",
            b=f"v{rng.randrange(k)}",
            R=rep(),
            k=rng.randint(1, 3),
            j=rng.randint(1, 3),
            p=rng.choice(paddings),
            ks=for_each_axis([1, 2, 3]),
            js=for_each_axis([1, 2]),
            ps=for_each_axis(paddings),
        )
        line = f"let v{k} = {step}  output y{k}: typeof(v{k}) per setof(v{k}) = v{k}"
        try:
            result = elaborate(text_source("<random>", text([*lines, line]))).outputs[f"y{k}"]
        except emlpc.CompileError:
            continue
        if prod(result.per.definition.sizes) <= 36 and result.rep.size <= _LARGEST // 4:
            lines.append(line)
    return text(lines)


def random_program(group, seed, length=6, summands=None, steps=STEPS):
    rng = random.Random(f"{group} {seed}")
    summands = ["Scalar", *(summands or GROUPS[group])]

    def rep(*given):
        chosen = [*given, *rng.sample(summands, rng.randint(1, 2))]
        return " + ".join(f"{rng.randint(1, 2)}*({summand})" for summand in chosen)

    def text(lines, output):
        body = "\n  ".join([*lines, f"output y: typeof({output}) = {output}"])
        return f"{PRELUDE}\nmodel M over {group} {{\n  {body}\n}}"

    lines = [f"input v0: {rep(summands[1])}", f"input v1: {rep()}"]
    while len(lines) < length + 2:
        names = [f"v{k}" for k in range(len(lines) + 1)]
        a, b = rng.choice(names[-3:-1]), rng.choice(names[:-1])
        step = rng.choice(steps).format(a=a, b=b, R=rep(), s=rng.choice(summands[1:]), v=summands[1])
        line = f"let {names[-1]} = {step}"
        try:
            result = elaborate(text_source("<random>", text([*lines, line], names[-1]))).outputs["y"].rep
        except emlpc.CompileError:
            continue
        if result.size <= _LARGEST and all(summand.size <= 32 for _, summand in result.terms):
            lines.append(line)
    return text(lines, f"concat({', '.join(names[2:])})")
