"""Images and volumes: against an SVD, against NumPy's own turns and flips, and against the oracle."""

import re
from itertools import product

import jax
import numpy as np
import pytest
from scipy import ndimage

import emlpc
from emlpc.algebra import Rep
from emlpc.diagnostics import CompileError
from emlpc.ir import build
from emlpc.ir import tensors as t
from emlpc.ir.graphs import in_order
from emlpc.ir.interpreter import Interpreter, interpret
from emlpc.ir.windows import Window
from emlpc.loops.plan.convolutions import as_product
from emlpc.lower import fourier
from emlpc.lower.reverse import gradients
from emlpc.lower.windows import image_adjoint, kernel_adjoint, unfolded
from emlpc.verify import measure
from tests.compiler.harness import EXAMPLES, relative
from tests.compiler.on_lattices import LatticeCase

MIRRORED_4D = "group Flips on 4 { discrete diag([-1, 1, 1, 1])  discrete diag([1, -1, 1, -1]) }"


def layer(group, x, sizes, y, body, result=None):
    """A model of one layer. `result` gives the sizes of the output's lattice, if they differ."""
    return f"""model M over {group} {{
      input x: {x} per lattice({sizes})
      output y: {y} per lattice({result or sizes}) = {body}
    }}"""


MODELS = {
    "several kinds": layer(
        "D(4)", "Scalar + V + 2*Regular", "4, 4", "V + Regular + V**2", "convolve(x, V + Regular + V**2)"
    ),
    "a wide concat": layer(
        "D(4)", "Scalar + 4*Regular", "2, 2", "V", "concat(x, linear(x, Regular + V), sin(x)) |> convolve(V)"
    ),
    "an even window": layer(
        "C(4)", "V + Regular", "6, 6", "2*V", "convolve(x, 2*V, support=2, stride=2)", "3, 3"
    ),
    "dilated and periodic": layer(
        "C(2)", "V", "3, 5", "V + Scalar", 'convolve(x, V + Scalar, dilation=4, padding="periodic")'
    ),
    "unpadded, and cropped": layer(
        "D(2)", "V", "8, 6", "V", 'convolve(x, V, stride=3, padding="none", bias=false)', "2, 2"
    ),
    "a stride alone": layer("D(4)", "V", "5, 5", "V", "convolve(x, V, support=1, stride=2)", "3, 3"),
    "one cell": layer("D(4)", "V", "3, 3", "V", 'convolve(x, V, padding="none") |> convolve(V)', "1, 1"),
    "no symmetry": layer("Trivial(2)", "2*Scalar", "1, 4", "V", "convolve(x, V)"),
    "a line": layer("O(1)", "V + Regular", "4", "Regular", "convolve(x, Regular, support=2, stride=2)", "2"),
    "irreducibles": layer(
        'PointGroup("m-3m")', "V + Harmonic(2)", "2, 2, 2", "Harmonic(2)", "convolve(x, Harmonic(2))"
    ),
    "options for each axis": layer(
        "D(2)",
        "V",
        "5, 6",
        "V + Scalar",
        'convolve(x, V + Scalar, [3, 4], stride=[1, 2], dilation=[2, 1], padding=["periodic", "zeros"])',
        "5, 3",
    ),
    "a window of one row, on other sites": layer(
        "D(2) * S(3)",
        "V[1]",
        "2, 5",
        "V",
        'convolve(x, V, support=[1, 3], padding=["zeros", "none"])',
        "2, 3",
    ),
    "steerable": layer(
        "C(8)",
        "Scalar + V + Regular",
        "5, 5",
        "V + Regular",
        "convolve(x, V + Regular, 5, 2, frequencies=3)",
        "3, 3",
    ),
    "steerable, with one filter": layer(
        "O(2)", "V", "4, 4", "V", "convolve(x, V, support=2, stride=2, frequencies=0)", "2, 2"
    ),
    "steerable, on other sites": layer(
        "SO(2) * S(3)", "V + V[1]", "3, 4", "V[1]", 'convolve(x, V[1], padding="periodic", frequencies=2)'
    ),
    "a steerable cylinder": layer(
        "O(1) * O(2)",
        "V[1]",
        "2, 3, 3",
        "V[0]",
        "convolve(x, V[0], [2, 3, 3], [2, 1, 1], frequencies=2)",
        "1, 3, 3",
    ),
    "four axes": MIRRORED_4D
    + layer("Flips", "V", "3, 1, 3, 3", "Scalar", "convolve(x, Scalar, stride=2)", "2, 1, 2, 2"),
    "a second factor on the axes": layer(
        "C(4) * O(1)", "V[0] + V[1]", "3, 3, 2", "V[1]", "convolve(x, V[1])"
    ),
    "fibres that another factor turns": layer(
        "C(4) * SO(3)", "V[1] + V[0]", "3, 3", "V[0]*V[1] + V[0]", "convolve(x, V[0]*V[1] + V[0])"
    ),
    "sites that another factor permutes": layer(
        "C(4) * S(3)",
        "V[1] + V[0]",
        "4, 4",
        "V[0]*V[1]",
        "convolve(x, V[0]*V[1], support=4, stride=2)",
        "2, 2",
    ),
    "resampling": layer(
        "D(4)",
        "Point(V)",
        "6, 6",
        "Point(V)",
        """upsample(downsample(x, 3), 3) + (x - mean(x, setof(x)) |> linear(Regular)
             |> downsample(2, how="max") |> upsample(2) |> linear(V))""",
    ),
    "labels, and values per sample": """model M over D(4) {
      set Image = lattice(4, 4)
      input kind: OneOf(3) per Image
      input wind: V
      output flow: V per Image = concat(kind, wind) |> convolve(V)
      output rim: V per Image = convolve(0*kind + param(3*Scalar), V)
      output drift: V = mean(flow, Image)
    }""",
    "a gradient": """model M over D(4) {
      input x: Scalar + V per lattice(6, 6)
      let h = convolve(x, Regular, padding="periodic") |> sin |> convolve(Regular, support=4, stride=2) |> sin
      let coarse = upsample(h, 2) |> convolve(Regular, dilation=2) |> downsample(3, how="max")
      output energy: Scalar = sum(sin(linear(coarse, Scalar)), setof(coarse))
      output force: Scalar + V per lattice(6, 6) = -grad(energy, x)
    }""",
}


@pytest.fixture(autouse=True)
def float64():
    with jax.enable_x64():
        yield


@pytest.mark.parametrize("name", [name for name in MODELS if name != "a gradient"])
def test_values_are_the_oracles(name):
    assert LatticeCase(MODELS[name]).interpreted_error() < 1e-11


def test_grad_through_every_layer_is_a_finite_difference():
    case = LatticeCase(MODELS["a gradient"])
    step = case.rng.normal(size=case.x.shape)
    above, below = (case.interpreted({"x": case.x + h * step})["energy"] for h in (1e-6, -1e-6))
    found = -(case.interpreted()["force"] * step).sum(1)
    assert relative(found, (above - below) / 2e-6) < 1e-7


@pytest.mark.parametrize(
    "name",
    [
        name if name in ("an even window", "steerable") else pytest.param(name, marks=pytest.mark.slow)
        for name in MODELS
        if "labels" not in name
    ],
)
def test_two_derivatives_are_the_oracles(name):
    assert max(LatticeCase(MODELS[name]).derivative_errors()) < 1e-10


@pytest.mark.parametrize(
    "name",
    [
        "a gradient",
        "four axes",
        "unpadded, and cropped",
        "dilated and periodic",
        "options for each axis",
        "steerable",
    ],
)
def test_the_compilers_own_gradients_by_weights_are_finite_differences(name):
    case = LatticeCase(MODELS[name])
    y = list(case.program().outputs.values())[-1]
    weights = [x for x in in_order([y]) if isinstance(x.op, t.Parameter)]
    slopes = gradients(y, weights)
    step = {name: case.rng.normal(size=w.shape) for name, w in case.params.items()}

    def run(distance, wanted):
        machine = Interpreter({k: w + distance * step[k] for k, w in case.params.items()}, case.arrays)
        machine.run(in_order(wanted))
        return [machine.values[x] for x in wanted]

    found = sum(np.vdot(step[w.op.name], slope) for w, slope in zip(weights, run(0, slopes), strict=True))
    assert found == pytest.approx((run(1e-6, [y])[0].sum() - run(-1e-6, [y])[0].sum()) / 2e-6, rel=1e-6)


@pytest.mark.parametrize(
    "name", ["a second factor on the axes", "resampling", "labels, and values per sample"]
)
def test_verify_moves_the_cells(name):
    assert measure(LatticeCase(MODELS[name]).model, elements=4, samples=2).error < 1e-11


def cell_permutation(matrix, width):
    """The matrix by which a signed permutation of the axes moves the cells of a window."""
    places = np.array(list(product(np.arange(width) - (width - 1) / 2, repeat=len(matrix))))
    return np.isclose(places[:, None], places @ matrix.T).all(-1).astype(float)


@pytest.mark.parametrize(
    ("group", "x", "y", "support"),
    [
        ("C(4)", "V", "V", 3),
        ("C(4)", "Regular", "Scalar", 2),
        ("D(4)", "Scalar", "Regular", 5),
        ("D(4)", "V", "V**2", 4),
        ("D(4)", "Regular", "V", 3),
        ("D(4)", "Scalar", "Det", 4),
        ("O(1)", "Regular", "Regular", 2),
        ("Trivial(2)", "V", "V", 3),
        ('PointGroup("m-3m")', "V", "V", 3),
        ('PointGroup("432")', "V", "Harmonic(2)", 2),
    ],
)
def test_convolve_spans_every_equivariant_kernel(group, x, y, support):
    axes = {"O(1)": 1}.get(group, 3 if "Point" in group else 2)
    sizes, one = (", ".join([str(size)] * axes) for size in (support, 1))
    body = f'convolve(x, {y}, support={support}, padding="none", bias=false)'
    case = LatticeCase(layer(group, x, sizes, y, body, one))
    model, rng = case.model, np.random.default_rng(0)

    def matrix(rep, element):
        return rep.act(element, np.eye(rep.size)).T

    # K is equivariant if ρ_out K = K (cells ⊗ ρ_in), for enough random elements to generate the group.
    constraints = []
    for element in (model.group.sample(rng) for _ in range(8)):
        cells = cell_permutation(matrix(Rep.base(model.group), element), support)
        reads = np.kron(cells, matrix(model.inputs["x"], element))
        writes = matrix(model.outputs["y"], element)
        constraints.append(np.kron(reads, writes) - np.eye(len(reads) * len(writes)))
    constraints = np.concatenate(constraints)
    dimension = np.count_nonzero(np.linalg.svd(constraints, compute_uv=False) < 1e-8)

    [(name, weight)] = case.params.items()
    program, kernels = case.program(), []
    for element in np.eye(weight.size):
        impulses = {"x": np.eye(case.x.shape[1])}
        kernels.append(interpret(program, {name: element.reshape(weight.shape)}, impulses)["y"].ravel())
    assert weight.size == dimension == np.linalg.matrix_rank(np.array(kernels))
    assert np.abs(constraints @ np.transpose(kernels)).max() < 1e-12


@pytest.mark.parametrize(("padding", "mode"), [("zeros", "constant"), ("periodic", "wrap")])
def test_without_symmetry_it_is_scipys_correlation(padding, mode):
    body = f'convolve(x, Scalar, support=5, padding="{padding}", bias=false)'
    case = LatticeCase(layer("Trivial(2)", "Scalar", "6, 7", "Scalar", body), samples=1)
    [kernel] = case.params.values()
    wanted = ndimage.correlate(case.x.reshape(6, 7), kernel.reshape(5, 5), mode=mode)
    assert relative(case.interpreted()["y"], wanted) < 1e-13


def test_with_options_for_each_axis_it_is_scipys_too():
    body = 'convolve(x, Scalar, [3, 5], [2, 1], [1, 2], ["zeros", "periodic"], bias=false)'
    case = LatticeCase(layer("Trivial(2)", "Scalar", "7, 9", "Scalar", body, "4, 9"), samples=1)
    kernel = np.zeros((3, 9))
    kernel[:, ::2] = next(iter(case.params.values())).reshape(3, 5)
    wanted = ndimage.correlate(np.pad(case.x.reshape(7, 9), [(1, 1), (0, 0)]), kernel, mode="wrap")[1:-1:2]
    assert relative(case.interpreted()["y"], wanted) < 1e-13


@pytest.mark.parametrize(("support", "stride", "dilation"), list(product((1, 2, 3, 5), (1, 2, 3), (1, 2, 3))))
def test_the_transposed_convolution_is_the_adjoint(support, stride, dilation):
    rng, windows = np.random.default_rng(0), (Window(support, stride, dilation), Window(4, 2))
    for margin in range(windows[0].extent + 1):
        shape = 2, windows[0].span(2 * margin + 2) - 2 * margin, 4, 3
        x, kernel = (build.constant(rng.normal(size=size)) for size in (shape, (support, 4, 3, 2)))
        y = build.correlate(t.Correlate(windows, (margin, 1)), x, kernel)
        g = build.constant(rng.normal(size=y.shape))
        back, machine = image_adjoint(y.op, kernel, g), Interpreter({}, {})
        machine.run(in_order([y, back]))
        assert np.vdot(machine.values[back], x.value) == pytest.approx(np.vdot(machine.values[y], g.value))


@pytest.mark.parametrize(("ins", "outs"), [(3, 1), (1, 2), (4, 5), (2, 16), (300, 150)])
def test_products_of_windows_are_the_convolution_and_its_kernels_adjoint(ins, outs):
    rng, machine = np.random.default_rng(0), Interpreter({}, {})
    for support, stride, dilation, cells in (3, 1, 1, 19), (5, 2, 1, 7), (7, 1, 2, 16), (3, 3, 2, 1):
        windows = Window(2), Window(support, stride, dilation)
        shapes = (2, 2, windows[1].span(cells) - 2, ins), (2, support, ins, outs)
        x, kernel = (build.constant(rng.normal(size=shape)) for shape in shapes)
        y = build.correlate(t.Correlate(windows, (0, 1)), x, kernel)
        g = build.constant(rng.normal(size=y.shape))
        found, back = as_product(y), kernel_adjoint(unfolded(x, 1, windows, (0, 1)), g)
        machine.run(in_order([y, found, back]))
        assert relative(machine.values[found], machine.values[y]) < 1e-14
        assert np.vdot(machine.values[back], kernel.value) == pytest.approx(
            np.vdot(machine.values[y], g.value)
        )


@pytest.mark.parametrize("grid", [(1,), (6,), (45,), (67,), (600,), (2048,), (134, 3), (1, 32, 18)])
@pytest.mark.parametrize("outs", [4, 8])
def test_the_fft_of_matrix_products_is_the_convolution_over_a_whole_grid(grid, outs):
    rng, machine = np.random.default_rng(0), Interpreter({}, {})
    x, kernel = (build.constant(rng.normal(size=shape)) for shape in ((2, *grid, 3), (*grid, 3, outs)))
    found, wanted = fourier.convolved(x, kernel), build.convolve(x, kernel)
    machine.run(in_order([found, wanted]))
    assert isinstance(found.op, t.Correlate) == (np.prod(grid) < 10)
    assert relative(machine.values[found], machine.values[wanted]) < 1e-14


def turned(field):
    """A quarter turn from the rows' axis to the columns', of (batch, rows, columns, Scalar + V)."""
    return np.rot90(field, axes=(1, 2))[..., [0, 2, 1]] * [1, -1, 1]


def flipped(field):
    return np.flip(field, 1) * [1, -1, 1]


@pytest.mark.parametrize(
    ("size", "step"),
    [
        (7, "convolve(R)"),
        (8, "convolve(R, support=5, dilation=2)"),
        (7, "convolve(R, stride=2)"),
        (8, "convolve(R, support=4, stride=2)"),
        (7, "convolve(R, support=2, dilation=2)"),
        (9, "convolve(R, support=1, stride=3)"),
        (7, 'convolve(R, stride=2, padding="periodic")'),
        (8, 'convolve(R, support=2, padding="none")'),
        (8, 'convolve(R, stride=3, padding="none")'),
        (8, 'downsample(2, how="max")'),
        (9, "downsample(3)"),
        (3, "upsample(2)"),
    ],
)
def test_it_commutes_with_numpys_turns_and_flips(size, step):
    case = LatticeCase(f"""model M over D(4) {{
      input x: Scalar + V per lattice({size}, {size})
      let R = 2*Regular
      let h = x |> convolve(R) |> relu |> {step} |> relu |> convolve(Scalar + V)
      output y: Scalar + V per setof(h) = h
    }}""")
    cells = case.graph.cells(case.graph.outputs["y"])

    def apply(x):
        return case.interpreted({"x": x.reshape(len(x), -1)})["y"].reshape(len(x), *cells, 3)

    x = case.x.reshape(-1, size, size, 3)
    for move in turned, flipped:
        assert relative(apply(move(x)), move(apply(x))) < 1e-13
        assert relative(apply(move(x)), apply(x)) > 0.01


def checked(size, step):
    return emlpc.compile_source(f"""model M over D(4) {{
      input x: Regular per lattice({size}, {size})
      let h = x |> {step}
      output y: Regular = mean(h, setof(h))
    }}""")


@pytest.mark.parametrize(
    ("size", "options", "fixes"),
    [
        (8, {"stride": 2}, ["support=4", "stride=1", "lattice(9, 9)"]),
        (7, {"support": 2}, ["support=3", "stride=5"]),
        (7, {"support": 4, "stride": 2}, ["support=5", "stride=5", "lattice(8, 8)"]),
        (8, {"stride": 2, "padding": '"none"'}, ["support=4", "stride=3", "lattice(9, 9)"]),
        (4, {"dilation": 2, "padding": '"none"'}, ["support=2", "lattice(5, 5)"]),
    ],
)
def test_windows_off_the_centre_are_refused_and_each_hint_works(size, options, fixes):
    def step(options):
        return f"convolve(Regular, {', '.join(f'{name}={value}' for name, value in options.items())})"

    with pytest.raises(CompileError) as caught:
        checked(size, step(options))
    [error] = caught.value.diagnostics
    assert re.findall("`(.*?)`", error.hint) == fixes
    for fix in fixes:
        if "=" in fix:
            checked(size, step(options | dict([fix.split("=")])))
        else:
            checked(re.search(r"\d+", fix)[0], step(options))


@pytest.mark.parametrize(
    ("group", "x", "sizes", "body", "message"),
    [
        ("SO(2)", "V", "4, 4", "x", "SO(2) does not map a lattice to itself"),
        ("C(6)", "V", "4, 4", "x", "C(6) does not map a lattice to itself"),
        ("C(8)", "V", "4, 4", "convolve(convolve(x, V, frequencies=1), V)", "C(8) does not map a lattice to"),
        ("GL(2)", "V", "4, 4", "convolve(x, V, frequencies=1)", "GL(2) does not map a lattice to itself"),
        ("C(8)", "V", "4, 4", "convolve(x, V, frequencies=-1)", "`frequencies` must be 0 or more"),
        ("C(4)", "V", "4, 4", "convolve(x, V, support=[3, 5])", "so they need the same `support`"),
        ("SO(2)", "V", "4, 6", "convolve(x, V, dilation=[1, 2], frequencies=1)", "need the same `dilation`"),
        ("C(4)", "V", "4, 4", 'convolve(x, V, padding=["zeros", "periodic"])', "need the same `padding`"),
        ("D(2)", "V", "4, 4", "convolve(x, V, stride=[1, 1, 1])", "`stride` has 3 entries"),
        ("D(2)", "V", "4, 4", "convolve(x, V, support=[3, 1.5])", "expected an integer"),
        ("D(2)", "V", "4, 4", "convolve(x, V, support=[3, 2])", "the nearest that work: `support=3`"),
        ("C(4)", "V", "4, 5", "x", "C(4) does not map `lattice(4, 5)` to itself"),
        ("C(4)", "V", "4, 4, 4", "x", "needs a coordinate for each of its axes"),
        ("S(3) * C(4)", "Scalar", "4, 4", "x", "the first factors of S(3) * C(4) must have the 2 axes"),
        ("C(4)", "V", "0, 0", "x", "at least one cell"),
        ("C(4)", "V", "100000, 100000", "x", "the limit is"),
        ("C(4)", "V", "4, 4", "convolve(x, V, dilation=100000)", "the limit is"),
        ("C(4)", "V", "4, 4", "convolve(x, V, stride=0)", "`stride` must be 1 or more"),
        ("C(4)", "V", "4, 4", 'convolve(x, V, padding="same")', '`padding` is "zeros"'),
        ("C(4)", "V", "4, 4", "convolve(mean(x, setof(x)), V)", "this is per sample"),
        ("C(4)", "Point(V)", "4, 4", "convolve(x, V)", "`convolve` cannot take a point"),
        ("C(4)", "V", "4, 4", 'downsample(x, 2, how="max")', "`max` is not equivariant"),
        ("C(4)", "V", "5, 5", "downsample(x, 2)", "blocks of 2 cells do not tile"),
        ("C(4)", "V", "4, 4", "x + downsample(x, 2)", "meets one per `lattice(2, 2)`"),
    ],
)
def test_what_has_no_equivariant_meaning_is_refused(group, x, sizes, body, message):
    with pytest.raises(CompileError, match=re.escape(message)):
        emlpc.compile_source(layer(group, x, sizes, x, body))


def test_narrow_blocks_share_a_convolution_and_volumes_go_by_planes():
    def convolutions(name):
        ops = (statement.tensor.op for statement in LatticeCase(MODELS[name]).program().statements)
        return [len(op.margins) for op in ops if isinstance(op, t.Correlate)]

    assert convolutions("several kinds") == [2]
    assert convolutions("a wide concat") == [2, 2, 2]  # one for each wide part, and one for the rest
    assert convolutions("four axes") == [2] * 9  # XLA on a CPU is given planes


def test_a_unet_neither_transposes_nor_gathers_its_data():
    program = LatticeCase(EXAMPLES / "unet.emlp", n=8, width=2).program()
    moves = t.Transpose | t.Gather | t.Pad
    assert not [s.tensor for s in program.on_data if isinstance(s.tensor.op, moves)]


def test_four_axes_and_their_gradient_are_lowered_for_a_gpu_with_three():
    case = LatticeCase(MODELS["four axes"])
    gradient = jax.jit(jax.grad(lambda params: case.model.apply(params, case.x).sum()))
    text = gradient.trace(case.params).lower(lowering_platforms=("cuda",)).as_text()
    layouts = re.findall(r"dim_numbers = \[(.*?)\]", text)
    assert max(len(layout.split(",")) for layout in layouts) == 5  # batch, channels and three axes
