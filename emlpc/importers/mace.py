"""MACE's `.model`: the whole module, pickled. Its classes and attributes say how it was built."""

from math import sqrt
from typing import Any

import numpy as np

from emlpc.algebra.matrices import Array
from emlpc.importers import fields, irreps
from emlpc.importers.archives import Archive, Module
from emlpc.importers.conventions import Contraction, Convolution, Path, Table
from emlpc.importers.irreps import EVEN, Blocks, Irreps
from emlpc.importers.pickles import Call
from emlpc.importers.sources import Foreign, numbers_text, rep_text, stages_text
from emlpc.layers.elements import COVALENT_RADII
from emlpc.samples.labels import SYMBOLS

_INTERACTIONS = [f"RealAgnostic{x}{y}InteractionBlock" for x in ("", "Density") for y in ("", "Residual")]
_FUNCTIONS = "silu", "tanh", "abs"


def read_mace(archive: Archive, head: str | None) -> Foreign | None:
    """None if the file is not one of MACE's."""
    root = archive.root
    if not (isinstance(root, Call) and root.name.startswith("mace.")):
        return None
    fields.choice(root.kind, "the model's class", ("MACE", "ScaleShiftMACE"))
    return _Reader(Module(archive, root), head).model()


class _Reader:
    def __init__(self, root: Module, head: str | None) -> None:
        self._root, self._table, self._settings = root, Table(), dict[str, object]()
        self._numbers = [
            fields.whole(x, "atomic_numbers", 0, len(SYMBOLS) - 1) for x in root["atomic_numbers"]
        ]
        self._heads = root.get("heads") or ["Default"]
        self._head = fields.chosen_head(self._heads, head)
        harmonics = root.child("spherical_harmonics", "SphericalHarmonics")
        fields.choice(harmonics["normalize"], "normalize", [True])
        fields.choice(harmonics["normalization"], "normalization", ["component"])
        self._harmonics = [irrep for _, irrep in _irreps(harmonics["irreps_out"])]
        self._has_parity = self._harmonics == irreps.spherical(len(self._harmonics) - 1)
        self._fades_first = True

    def model(self) -> Foreign:
        root, settings = self._root, self._settings
        self._radial_basis(root.child("radial_embedding", "RadialEmbeddingBlock"))
        interactions = root.children("interactions", *_INTERACTIONS)
        products = root.children("products", "EquivariantProductBasisBlock")
        count = fields.whole(len(interactions), "num_interactions", 1, fields.MOST_LAYERS)
        layers = [
            self._layer(k, *pair, k == count)
            for k, pair in enumerate(zip(interactions, products, strict=True), 1)
        ]
        readouts = self._readouts(count)
        if "pair_repulsion_fn" in root:
            readouts.append(self._repulsion(root.child("pair_repulsion_fn", "ZBLBasis")))
        lone = np.atleast_2d(root.child("atomic_energies_fn", "AtomicEnergiesBlock")["atomic_energies"])
        scale, shift = 1.0, 0.0
        if root.kind == "ScaleShiftMACE":
            block = root.child("scale_shift", "ScaleShiftBlock")
            scale, shift = (fields.number(np.atleast_1d(block[x])[self._head], x) for x in ("scale", "shift"))
        for path in root.unread():
            raise fields.unsupported(f"the part {fields.shown(path)}")
        settings |= {"degree": len(self._harmonics) - 1, "layers": "\n".join(layers)}
        settings |= {"scale": scale, "readouts": " + ".join(readouts)}
        head = self._heads[self._head] if len(self._heads) > 1 else None
        dtype = "float64" if root.archive.has_doubles else "float32"
        zeros = lone[self._head] + shift
        return Foreign("mace", settings, self._table, self._numbers, zeros, self._has_parity, head, dtype)

    def _radial_basis(self, block: Module) -> None:
        envelope, distance = block.child("cutoff_fn", "PolynomialCutoff"), "d"
        if envelope["r_max"] != self._root["r_max"]:
            raise fields.unsupported("an envelope whose `r_max` is not the model's")
        if "distance_transform" in block:
            transform = block.child("distance_transform", "AgnesiTransform", "SoftTransform")
            self._require_radii(transform)
            is_agnesi = transform.kind == "AgnesiTransform"
            if not (is_agnesi or "alpha" in transform):
                raise fields.unsupported("the first form of `SoftTransform`, without `alpha`,")
            self._settings |= {
                x: fields.number(transform[x], x) for x in (("a", "p", "q") if is_agnesi else ["alpha"])
            }
            distance = f"{'agnesi' if is_agnesi else 'softened'}(d, species, Bond)"
        basis = block.child("bessel_fn", "BesselBasis", "GaussianBasis")
        if basis.kind == "BesselBasis":
            self._settings["frequencies"] = numbers_text(basis["bessel_weights"], "bessel_weights")
            self._settings["basis"] = f"{fields.number(basis['prefactor'], 'prefactor')}*sines({distance})"
        else:
            self._settings["centres"] = numbers_text(basis["gaussian_weights"], "gaussian_weights")
            self._settings |= {
                "sharpness": fields.number(basis["coeff"], "coeff"),
                "basis": f"gaussians({distance})",
            }
        self._fades_first = fields.choice(block.get("apply_cutoff", True), "apply_cutoff", (False, True))
        self._settings |= {
            "cutoff": fields.positive(self._root["r_max"], "r_max"),
            "order": fields.whole(envelope["p"], "num_polynomial_cutoff", 2, 64),
            "fading_first": "*fading" * self._fades_first,
            "fading_last": "*fading" * (not self._fades_first),
        }

    def _layer(self, k: int, interaction: Module, product: Module, is_last: bool) -> str:
        """Read an interaction and its product, and return their statements.

        The first one's features are the embedding, so its linear maps are merged into tables by element.
        """
        table, is_residual = self._table, "Residual" in interaction.kind
        interaction.ignore("reshape")
        up, down = interaction.child("linear_up", "Linear"), interaction.child("linear", "Linear")
        table[f"sent{k}/linear0"] = sent = _linear(up)
        kept = self._by_element(interaction.child("skip_tp", "FullyConnectedTensorProduct"))
        given, own = f"h{k - 1}", f"linear(h{k - 1}, H{k}, by=species, bias=false)"
        if k == 1:
            embedding = _linear(
                self._root.child("node_embedding", "LinearNodeEmbeddingBlock").child("linear", "Linear")
            )[EVEN]
            table["sent1/linear0"] = {EVEN: embedding @ sent[EVEN]}
            given, own = "species", "linear(species, H1, bias=false)"
            if is_residual:
                kept = {EVEN: np.einsum("ei,eio->eo", embedding, kept[EVEN].reshape(*embedding.shape, -1))}

        network, function = _network(interaction.child("conv_tp_weights", "FullyConnectedNet"))
        self._agree("radial_stages", stages_text(network, function), "a radial network")
        table[f"heard{k}/convolution0"] = Convolution(
            network, _paths(interaction.child("conv_tp", "TensorProduct")), _linear(down)
        )
        if "Density" in interaction.kind:
            [density], _ = _network(interaction.child("density_fn", "FullyConnectedNet"))
            table[f"heard{k}/crowding0/linear0"] = {EVEN: density}
            divisor = f"crowding(radial, Bond{', fading' * (not self._fades_first)})"
        else:
            divisor = repr(fields.positive(interaction["avg_num_neighbors"], "avg_num_neighbors"))
        if not is_residual:
            table[f"heard{k}/linear0"] = kept
        elif has_skip := bool(product["use_sc"]):
            table[f"h{k}/linear0"] = kept

        last = product.child("linear", "Linear")
        contraction = self._contraction(product)
        table[f"h{k}/many_body0/polynomial0"], table[f"h{k}/many_body0/linear0"] = contraction, _linear(last)
        hidden = {
            x: copies
            for x, copies in irreps.counted(_irreps(last["irreps_out"])).items()
            if x == EVEN or not is_last
        }
        sent_rep, around = (
            rep_text(irreps.counted(_irreps(x["irreps_out"])), self._has_parity) for x in (up, down)
        )
        mixed = "" if is_residual else f"\n|> linear(A{k}, by=species, bias=false)"
        skip = f" + {own}" if is_residual and has_skip else ""
        return f"""
            rep A{k} = {around}
            rep H{k} = {rep_text(hidden, self._has_parity)}
            let sent{k} = linear({given}, {sent_rep}, bias=false)
            let heard{k} = convolution(sent{k}, angles, radial, Bond, A{k})/{divisor}{mixed}
            let h{k} = many_body(heard{k}, species, {len(contraction.terms[EVEN])}, H{k}){skip}"""

    def _contraction(self, product: Module) -> Contraction:
        block = product.child("symmetric_contractions", "SymmetricContraction")
        self._agree(
            "by", "" if product.get("use_agnostic_product") else ", by=species", "`use_agnostic_product`"
        )
        terms = {}
        for (_, result), one in zip(
            _irreps(block["irreps_out"]), block.children("contractions", "Contraction"), strict=True
        ):
            one.ignore("graph_opt_main", "contractions_weighting", "contractions_features")
            most, lower = (
                fields.whole(one["correlation"], "correlation", 1, 5),
                one.child("weights", "ParameterList"),
            )
            weights = [*(lower[str(k)] for k in reversed(range(most - 1))), one["weights_max"]]
            tensors = [one[f"U_matrix_{degree}"] for degree in range(1, most + 1)]
            terms[result] = [
                (x if result.degree else x[None], w) for x, w in zip(tensors, weights, strict=True)
            ]
        return Contraction([irrep for _, irrep in _irreps(block["irreps_in"])], terms)

    def _readouts(self, count: int) -> list[str]:
        """Read them, and return their terms of the energy. A single one reads the last layer."""
        blocks = self._root.children("readouts", "LinearReadoutBlock", "NonLinearReadoutBlock")
        if len(blocks) not in (1, count) or any(x.kind != "LinearReadoutBlock" for x in blocks[:-1]):
            raise fields.unsupported(
                "a nonlinear readout before the last layer, or a layer without a readout,"
            )
        terms, head = [], slice(self._head, self._head + 1)
        for k, block in enumerate(blocks):
            given = f"h{k + 1 + count - len(blocks)}"
            if block.kind == "LinearReadoutBlock":
                self._table[f"energies/linear{k}"] = {
                    EVEN: _linear(block.child("linear", "Linear"))[EVEN][:, head]
                }
                terms.append(f"linear({given}, Scalar, bias=false)")
                continue
            first, second = (_linear(block.child(name, "Linear"))[EVEN] for name in ("linear_1", "linear_2"))
            activation = block.child("non_linearity", "Activation")
            function, gain = _function(activation.children("acts", "normalize2mom")[0])
            parts = fields.whole(block.get("num_heads", 1), "num_heads", 1, len(second))
            neurons = np.split(np.arange(len(second)), parts)
            own = neurons[self._head if parts > 1 else 0]
            network = first[:, own], gain * second[own, head]
            self._table |= {f"energies/readout0/linear{j}": {EVEN: x} for j, x in enumerate(network)}
            self._settings["readout_stages"] = stages_text(network, function)
            terms.append(f"readout({given})")
        return terms

    def _repulsion(self, block: Module) -> str:
        self._require_radii(block)
        block.ignore("cutoff")  # older ones hold an envelope, and never call it
        self._settings |= {f"c{k}": fields.number(block["c"][k], "c") for k in range(4)} | {
            "screening_power": fields.number(block["a_exp"], "a_exp"),
            "screening_length": fields.number(block["a_prefactor"], "a_prefactor"),
            "repulsion_order": fields.whole(block["p"], "p", 2, 64),
        }
        return "repulsion(d, species, Bond)"

    def _by_element(self, product: Module) -> Blocks:
        """A fully connected product with the one-hot element. Its coupling is the identity over √size."""
        sources, targets = _irreps(product["irreps_in1"]), _irreps(product["irreps_out"])
        instructions = [
            (i, o, factor / sqrt(targets[o][1].size)) for i, _, o, factor in _instructions(product, "uvw")
        ]
        return irreps.linear_blocks(product["weight"], sources, targets, len(self._numbers), instructions)

    def _require_radii(self, block: Module) -> None:
        stored = block["covalent_radii"][self._numbers]
        if not np.allclose(stored, np.array(COVALENT_RADII)[self._numbers], rtol=1e-6, atol=0):
            raise fields.unsupported(f"`{block.path}covalent_radii`, which differ from ASE's,")

    def _agree(self, setting: str, value: str, what: str) -> None:
        if self._settings.setdefault(setting, value) != value:
            raise fields.unsupported(f"{what} that differs from one layer to the next")


def _irreps(pickled: Any) -> Irreps:
    """e3nn's `Irreps`, `_MulIr` and `Irrep` are each pickled as a call on one tuple."""
    terms = [term.arguments[0] for term in pickled.arguments[0][: 4 * fields.MOST_COPIES]]
    return [irreps.checked_term(copies, *irrep.arguments[0]) for copies, irrep in terms]


def _linear(layer: Module) -> Blocks:
    sources, targets = _irreps(layer["irreps_in"]), _irreps(layer["irreps_out"])
    instructions = [
        (i, o, fields.number(factor, "path_weight"))
        for i, o, _, factor in (x.arguments for x in layer["instructions"])
    ]
    if any(i == -1 for i, *_ in instructions):
        raise fields.unsupported(f"the bias of `{layer.path[:-1]}`")
    return irreps.linear_blocks(layer["weight"], sources, targets, instructions=instructions)


def _instructions(product: Module, mode: str) -> list[tuple[int, int, int, float]]:
    """A tensor product's two operands, its result and its factor, for each path."""
    found = []
    for i, j, o, own_mode, has_weight, factor, _ in (x.arguments for x in product["instructions"]):
        fields.choice(own_mode, f"{product.path}connection_mode", [mode])
        fields.choice(has_weight, f"{product.path}has_weight", [True])
        found.append((i, j, o, fields.number(factor, "path_weight")))
    return found


def _paths(product: Module) -> list[Path]:
    """MACE's edges point the other way, which changes the sign of each odd harmonic."""
    sides = [_irreps(product[name]) for name in ("irreps_in1", "irreps_in2", "irreps_out")]
    stored, paths = product.script_tensors("_compiled_main_left_right"), []
    for *places, factor in _instructions(product, "uvu"):
        (copies, x), (_, y), (_, z) = (side[place] for side, place in zip(sides, places, strict=True))
        degrees = x.degree, y.degree, z.degree
        tensor = stored["_w3j_{}_{}_{}".format(*degrees)] if min(degrees) else irreps.wigner_3j(*degrees)
        paths.append(Path(copies, x, y, z, (-1) ** y.degree * factor * tensor))
    return paths


def _network(network: Module) -> tuple[list[Array], str]:
    """A `FullyConnectedNet`'s matrices, and the name of its activation."""
    count = fields.whole(len(network["hs"]) - 1, f"{network.path}hs", 1, fields.MOST_LAYERS)
    layers = [network.child(f"layer{k}", "_Layer") for k in range(count)]
    functions = {_function(layer.child("act", "normalize2mom")) for layer in layers[:-1]} or {("", 1.0)}
    if len(functions) > 1 or any(layer[name] != 1 for layer in layers for name in ("var_in", "var_out")):
        raise fields.unsupported(f"`{network.path[:-1]}`, whose layers differ in activation or variance,")
    [(function, gain)] = functions
    return irreps.network_matrices([layer["weight"] for layer in layers], gain), function


def _function(normalised: Module) -> tuple[str, float]:
    """An activation's name, and e3nn's factor on it."""
    if normalised.get("_is_id") is None:
        raise ValueError(f"`{normalised.path}_is_id` is missing")
    function = normalised["f"]
    is_built_in = function.kind == "getattr"  # that is how PyTorch's are pickled
    name = function.arguments[1] if is_built_in else function.kind
    gain = 1.0 if normalised["_is_id"] else fields.number(normalised["cst"], "cst")
    return fields.choice(name, f"{normalised.path}f", _FUNCTIONS), gain
