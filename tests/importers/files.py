"""Small files of each family, with random weights, and their energies by the family's formulas.

Each model has two layers of scalars and vectors. Features are a list by degree, each (atoms, copies, 2l + 1).
"""

import io
import json
import pickle
import zipfile
from collections.abc import Callable
from math import sqrt
from typing import Any, NamedTuple

import numpy as np
from ase.build import bulk
from ase.calculators.morse import MorsePotential
from ase.io import write
from ase.neighborlist import neighbor_list
from scipy.special import expit

from emlpc.importers.pickles import STORED, Call

NUMBERS, CUTOFF, NEIGHBOURS = [1, 6, 8, 29, 42], 3.5, 9.0
ELEMENTS, COPIES, BASIS = len(NUMBERS), 4, 3
FREQUENCIES = np.pi / CUTOFF * np.arange(1, BASIS + 1)
PATHS = [(0, 0, 0), (1, 1, 0), (0, 1, 1), (1, 0, 1)]  # the degrees of a feature, a harmonic and their product
GAIN = 1.6791767923989418  # e3nn's, on SiLU


class Made(NamedTuple):
    """`encode` makes the file's bytes from its `contents`. `energies` gives each atom's."""

    contents: Any
    encode: Callable[[Any], bytes]
    energies: Callable[[Any], np.ndarray]

    def write(self, path):
        path.write_bytes(self.encode(self.contents))
        return path


def torch_bytes(root, **others):
    """What `torch.save` writes, with arrays as tensors. `others` take the place of its files."""
    files = {}

    def dumped(x):
        match x:
            case np.ndarray():
                files[f"data/{len(files)}"] = x.tobytes()
                stored = Call(STORED, ("storage", Call("torch.DoubleStorage"), str(len(files) - 1), "cpu", 0))
                strides = tuple(size // 8 for size in x.copy().strides)
                return dumped(Call("torch._utils._rebuild_tensor_v2", (stored, 0, x.shape, strides, False)))
            case Call(name="stored"):
                return dumped(x.arguments) + pickle.BINPERSID
            case Call():
                found = pickle.GLOBAL + "{}\n{}\n".format(*x.name.rsplit(".", 1)).encode()
                found += b"" if x.arguments is None else dumped(x.arguments) + pickle.REDUCE
                return found + (b"" if x.state is None else dumped(x.state) + pickle.BUILD)
            case dict():
                return pickle.MARK + b"".join(dumped(k) + dumped(v) for k, v in x.items()) + pickle.DICT
            case list() | tuple():
                end = pickle.LIST if isinstance(x, list) else pickle.TUPLE
                return pickle.MARK + b"".join(map(dumped, x)) + end
        return pickle.dumps(x, 2)[2:-1]

    main, buffer = b"\x80\x02" + dumped(root) + pickle.STOP, io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in {"data.pkl": main, **files, **others}.items():
            archive.writestr(f"model/{name}", data)
    return buffer.getvalue()


def silu(x):
    return x * expit(x)


class Geometry:
    def __init__(self, atoms):
        self.targets, self.sources, d, offsets = neighbor_list("ijdD", atoms, CUTOFF)
        self.hot = (atoms.numbers[:, None] == NUMBERS).astype(float)
        self.harmonics = [np.ones((len(d), 1, 1)), sqrt(3) * (offsets / d[:, None])[:, None]]
        x = d[:, None] / CUTOFF
        self.sines = np.sin(FREQUENCIES * d[:, None]) / d[:, None] * (1 - 28 * x**6 + 48 * x**7 - 21 * x**8)

    def summed(self, features, strengths, paths):
        """The neighbours' messages. Each path has a run of the `strengths`' columns."""
        found = [[] for _ in range(1 + paths[-1][2])]
        for (x, y, z), own in zip(paths, np.split(strengths, len(paths), 1), strict=True):
            message = features[x][self.sources] * self.harmonics[y] * own[..., None]
            message = message.sum(-1, keepdims=True) / sqrt(3) if x and y else message
            found[z].append(np.tensordot(np.eye(len(self.hot))[:, self.targets], message, 1))
        return [np.hstack(parts) for parts in found]


def paths_between(given, result):
    """Those from so many degrees to so many."""
    return [(x, y, z) for x, y, z in PATHS if x < given and z < result]


def mixed(features, matrices):
    """e3nn's linear layer."""
    return [np.einsum("nim,io->nom", x, w) / sqrt(len(w)) for x, w in zip(features, matrices, strict=False)]


def added(longer, shorter):
    return [x + (shorter[k] if k < len(shorter) else 0) for k, x in enumerate(longer)]


def gated(features, gain):
    active = gain * silu(features[0])
    return [active[:, :COPIES], *(x * active[:, COPIES:] for x in features[1:])]


def e3nn_network(x, first, second):
    return GAIN * silu(x @ first / sqrt(len(first))) @ second / sqrt(len(second))


def flat(matrices):
    return np.concatenate([x.ravel() for x in matrices])


def drawing():
    rng = np.random.default_rng(0)
    return lambda *shape: rng.normal(size=shape)


def nequix():
    draw, c, e = drawing(), COPIES, ELEMENTS
    config = {"atomic_numbers": NUMBERS[::-1], "hidden_irreps": f"{c}x0e + {c}x1o", "lmax": 1, "n_layers": 2}
    config |= {"cutoff": CUTOFF, "radial_basis_size": BASIS, "radial_mlp_size": 5, "radial_mlp_layers": 1}
    config |= {"radial_polynomial_p": 6.0, "index_weights": False, "layer_norm": True}
    config |= {"shift": 0.3, "scale": 0.7, "avg_n_neighbors": NEIGHBOURS}
    zeros, readout = draw(e), draw(c, 1)
    shapes = [  # of the radial network, the first and the second linear layer, the skip, and the norm's gains
        [[(BASIS, 5), (5, 2 * e)], [(e, e)], [(e, 2 * c), (e, c)], [(e, 2 * c)], [(2 * c,), (c,)]],
        [[(BASIS, 5), (5, 2 * c)], [(c, c), (c, c)], [(2 * c, c)], [(c, c)], [(c,)]],
    ]
    layers = [[[draw(*shape) for shape in part] for part in layer] for layer in shapes]

    def energies(atoms):
        g = Geometry(atoms)
        h = [g.hot[..., None]]
        for (first, second), up, down, skip, gains in layers:
            strengths = silu(2 / CUTOFF * g.sines @ first) @ second
            heard = mixed(g.summed(mixed(h, up), strengths, paths_between(len(h), len(down))), down)
            h = added([x / sqrt(NEIGHBOURS) for x in heard], mixed(h, skip))
            square = np.mean([(x**2).sum(1).mean(1) / x.shape[2] for x in h], 0)[:, None, None]
            h = [x * gain[:, None] / np.sqrt(square + 1e-12) for x, gain in zip(h, gains, strict=True)]
            h = gated(h, 1.676562)
        return 0.7 * mixed(h, [readout])[0].ravel() + 0.3 + g.hot @ zeros

    def encode(contents):
        buffer = io.BytesIO()
        buffer.write(json.dumps(contents[0], default=str).encode() + b"\n")
        for array in contents[1:]:
            np.save(buffer, array if isinstance(array, np.ndarray) else repr(array))
        return buffer.getvalue()

    arrays = [x for layer in layers for part in layer for x in part]
    return Made([config, zeros, *arrays, readout], encode, energies)


def sevennet():
    """It has the heads `pbe` and `scan`, which differ in their shifts. Its energies are those of `scan`."""
    draw, c, e = drawing(), COPIES, ELEMENTS
    config = {"version": "0.11.0", "_type_map": {z: k for k, z in enumerate(NUMBERS)}, "cutoff": CUTOFF}
    config |= {"radial_basis": {"radial_basis_name": "bessel"}, "is_parity": True, "lmax": 1}
    config |= {"cutoff_function": {"cutoff_function_name": "poly_cut"}, "self_connection_type": "linear"}
    config |= {"num_convolution_layer": 2, "irreps_manual": [f"{c}x0e", f"{c}x0e+{c}x1o", f"{c}x0e"]}
    config |= {"use_modality": True, "_modal_map": {"scan": 1, "pbe": 0}}
    embedding, scale, shift, readout = draw(e, c), draw(e), draw(2, e), [draw(c, c // 2), draw(c // 2, 1)]
    shapes = [  # as in `nequix`
        [[(BASIS, 5), (5, 2 * c)], [(c, c)], [(c, 2 * c), (c, c)], [(c, 2 * c)]],
        [[(BASIS, 5), (5, 2 * c)], [(c, c), (c, c)], [(2 * c, c)], [(c, c)]],
    ]
    layers = [[[draw(*shape) for shape in part] for part in layer] for layer in shapes]
    linears = {"onehot_to_feature_x": [embedding]}
    linears |= {"reduce_input_to_hidden": readout[:1], "reduce_hidden_to_energy": readout[1:]}
    state = {"edge_embedding.basis_function.coeffs": FREQUENCIES}
    state |= {"rescale_atomic_energy.scale": scale, "rescale_atomic_energy.shift": shift}
    for k, (network, up, down, skip) in enumerate(layers):
        state |= {f"{k}_convolution.weight_nn.layer{j}.weight": x for j, x in enumerate(network)}
        state[f"{k}_convolution.denominator"] = np.array([2.0])
        linears |= {f"{k}_self_interaction_1": up, f"{k}_self_interaction_2": down}
        linears[f"{k}_self_connection_intro"] = skip
    for name, matrices in linears.items():
        state |= {f"{name}.linear.weight": flat(matrices), f"{name}.linear.bias": np.zeros(0)}

    def energies(atoms):
        g = Geometry(atoms)
        h = mixed([g.hot[..., None]], [embedding])
        for network, up, down, skip in layers:
            strengths = e3nn_network(2 / CUTOFF * g.sines, *network)
            heard = mixed(g.summed(mixed(h, up), strengths, paths_between(len(h), len(down))), down)
            h = gated(added([x / 2 for x in heard], mixed(h, skip)), GAIN)
        return g.hot @ scale * mixed(mixed(h, readout[:1]), readout[1:])[0].ravel() + g.hot @ shift[1]

    return Made({"config": config, "model_state_dict": state}, torch_bytes, energies)


def module(name, **members):
    state = {"_modules": {}, "_parameters": {}, "_buffers": {}}
    for key, x in members.items():
        if isinstance(x, np.ndarray):
            state["_parameters" if key.startswith("weight") else "_buffers"][key] = x
        else:
            (state["_modules"] if isinstance(x, Call) and x.state else state)[key] = x
    return Call(name if "." in name else f"mace.modules.{name}", (), state)


def modules(members, kind="ModuleList"):
    return module(f"torch.nn.{kind}", **{str(k): x for k, x in enumerate(members)})


def irreps(*terms):
    """Each term is a number of copies, and a degree."""
    each = ((copies, Call("e3nn.o3.Irrep", ((k, (-1) ** k),))) for copies, k in terms)
    return Call("e3nn.o3.Irreps", (tuple(Call("e3nn.o3._MulIr", (term,)) for term in each),))


def linear(*matrices):
    given, result = (irreps(*((x.shape[axis], k) for k, x in enumerate(matrices))) for axis in (0, 1))
    paths = [Call("e3nn.o3.Instruction", (k, k, x.shape, len(x) ** -0.5)) for k, x in enumerate(matrices)]
    return module(
        "e3nn.o3.Linear", irreps_in=given, irreps_out=result, instructions=paths, weight=flat(matrices)
    )


def product(kind, mode, sides, paths, **members):
    own = [Call("e3nn.o3.Instruction", (i, j, o, mode, True, factor, ())) for i, j, o, factor in paths]
    names = dict(zip(["irreps_in1", "irreps_in2", "irreps_out"], (irreps(*x) for x in sides), strict=True))
    return module(f"e3nn.o3.{kind}", instructions=own, **names, **members)


def mace():
    """It is built as MACE-MP-0 is, with polynomials of degree 2."""
    draw, c, e = drawing(), COPIES, ELEMENTS
    embedding, zeros, readouts = draw(e, c), draw(e), [draw(c, 1), draw(c, 3), draw(3, 1)]
    shapes = [  # as in `nequix`, and then the linear layer after the polynomials
        [[(BASIS, 5), (5, 2 * c)], [(c, c)], [(c, c), (c, c)], [(c, e, c)], [(c, c), (c, c)]],
        [[(BASIS, 5), (5, 4 * c)], [(c, c), (c, c)], [(2 * c, c), (2 * c, c)], [(c, e, c)], [(c, c)]],
    ]
    layers = [[[draw(*shape) for shape in part] for part in layer] for layer in shapes]
    scalar, vector = np.eye(4)[:1], np.eye(4)[1:]
    coefficients = [  # for each degree of a result, of the linear and of the quadratic terms
        [scalar.T, np.stack([scalar.T @ scalar, vector.T @ vector], -1)],
        [vector[..., None], np.einsum("mi,j->mij", vector, scalar[0])[..., None]],
    ]
    weights = [[[draw(e, u.shape[-1], c) for u in own] for own in coefficients[:count]] for count in (2, 1)]
    act = module("e3nn.math.normalize2mom", f=Call("torch.nn.functional.silu"), cst=GAIN, _is_id=False)
    script = torch_bytes(Call("__torch__.GraphModule", (), {}))  # no path needs stored coefficients

    def interaction(network, up, down, skip, _):
        paths = paths_between(len(up), 2)
        sides = [(c, k) for k in range(len(up))], [(1, 0), (1, 1)], [(c, z) for *_, z in paths]
        places = [(x, y, k, sqrt(2 * z + 1)) for k, (x, y, z) in enumerate(paths)]
        code = {"__codegen__": {"_compiled_main_left_right": script}}
        dense = {
            f"layer{k}": module("e3nn.nn._Layer", weight=x, var_in=1, var_out=1, act=None if k else act)
            for k, x in enumerate(network)
        }
        by_element = [[(c, 0)], [(e, 0)], [(c, 0)]], [(0, 0, 0, (c * e) ** -0.5)]
        return module(
            "RealAgnosticResidualInteractionBlock",
            linear_up=linear(*up),
            conv_tp=product("TensorProduct", "uvu", sides, places, **code),
            conv_tp_weights=module("e3nn.nn.FullyConnectedNet", hs=[BASIS, 5, c * len(paths)], **dense),
            linear=linear(*down),
            skip_tp=product("FullyConnectedTensorProduct", "uvw", *by_element, weight=flat(skip)),
            avg_num_neighbors=NEIGHBOURS,
        )

    def many_body(own, last):
        contractions = [
            module(
                "Contraction",
                **{"correlation": 2, "U_matrix_1": u[0], "U_matrix_2": u[1]},
                **{"weights_max": w[1], "weights": modules(w[:1], "ParameterList")},
            )
            for u, w in zip(coefficients, own, strict=False)
        ]
        sides = {"irreps_in": irreps((c, 0), (c, 1)), "irreps_out": irreps(*[(c, 0), (c, 1)][: len(own)])}
        block = module("SymmetricContraction", contractions=modules(contractions), **sides)
        kind = "EquivariantProductBasisBlock"
        return module(kind, symmetric_contractions=block, linear=linear(*last), use_sc=True)

    deep = {f"linear_{k}": linear(readouts[k]) for k in (1, 2)}
    deep["non_linearity"] = module("e3nn.nn.Activation", acts=modules([act]))
    harmonics = {"normalize": True, "normalization": "component", "irreps_out": irreps((1, 0), (1, 1))}
    root = module(
        "ScaleShiftMACE",
        atomic_numbers=np.array(NUMBERS, float),
        r_max=np.array(CUTOFF),
        node_embedding=module("LinearNodeEmbeddingBlock", linear=linear(embedding)),
        radial_embedding=module(
            "RadialEmbeddingBlock",
            bessel_fn=module("BesselBasis", bessel_weights=FREQUENCIES, prefactor=np.array(0.8)),
            cutoff_fn=module("PolynomialCutoff", p=np.array(6.0), r_max=np.array(CUTOFF)),
        ),
        spherical_harmonics=module("e3nn.o3.SphericalHarmonics", **harmonics),
        atomic_energies_fn=module("AtomicEnergiesBlock", atomic_energies=zeros),
        interactions=modules([interaction(*layer) for layer in layers]),
        products=modules([many_body(own, x[-1]) for own, x in zip(weights, layers, strict=True)]),
        readouts=modules(
            [
                module("LinearReadoutBlock", linear=linear(readouts[0])),
                module("NonLinearReadoutBlock", **deep),
            ]
        ),
        scale_shift=module("ScaleShiftBlock", scale=np.array(0.7), shift=np.array(0.3)),
    )

    def energies(atoms):
        g, scalars = Geometry(atoms), []
        g.harmonics[1] *= -1
        h = mixed([g.hot[..., None]], [embedding])
        for (network, up, down, [skip], last), own in zip(layers, weights, strict=True):
            heard = g.summed(mixed(h, up), e3nn_network(0.8 * g.sines, *network), paths_between(len(h), 2))
            a = np.concatenate(mixed(heard, down), -1) / NEIGHBOURS
            polynomials = [
                np.einsum("...ik,ne,ekc,nci->nc...", u[0], g.hot, w[0], a)
                + np.einsum("...ijk,ne,ekc,nci,ncj->nc...", u[1], g.hot, w[1], a, a)
                for u, w in zip(coefficients, own, strict=False)
            ]
            kept = np.einsum("nim,ne,ieo->nom", h[0], g.hot, skip) / sqrt(c * e)
            h = added(mixed([np.atleast_3d(x) for x in polynomials], last), [kept])
            scalars.append(h[0][..., 0])
        read = scalars[0] @ readouts[0] / sqrt(c) + e3nn_network(scalars[1], *readouts[1:])
        return 0.7 * read.ravel() + 0.3 + g.hot @ zeros

    return Made(root, torch_bytes, energies)


MAKERS = {"nequix": nequix, "sevennet": sevennet, "mace": mace}
HEADS = {"sevennet": "scan"}


def write_stand_ins(folder):
    """The files that docs/pretrained.md expects its reader to have."""
    nequix().write(folder / "nequix-oam-1.nqx")
    frames = [bulk("Mo", cubic=True) for _ in range(6)]
    for seed, atoms in enumerate(frames):
        atoms.rattle(0.1, seed=seed)
        atoms.calc = MorsePotential(r0=2.7)
        atoms.get_forces()
        del atoms.calc.results["stress"]
    write(folder / "train.xyz", frames[:4])
    write(folder / "test.xyz", frames[4:])
