"""SevenNet's `.pth`: a pickled dict, with the `config` that builds the model and its `model_state_dict`."""

import re
from collections.abc import Sequence
from math import sqrt
from typing import Any

import numpy as np

from emlpc.algebra.matrices import Array
from emlpc.importers import fields, irreps
from emlpc.importers.archives import Archive, entries
from emlpc.importers.conventions import Convolution, Path, Table
from emlpc.importers.irreps import EVEN, ODD, Blocks, Counts, Irrep, Irreps
from emlpc.importers.sources import Foreign, numbers_text, rep_text, stages_text
from emlpc.samples.labels import SYMBOLS

# Each function's name in the source, and e3nn's factor on it, which it estimates from seeded random numbers.
_FUNCTIONS = {
    "silu": ("silu", 1.6791767923989418),
    "ssp": ("shifted_softplus", 1.878204668541552),
    "tanh": ("tanh", 1.5937334472592695),
    "relu": ("relu", 1.4163393446331365),
    "elu": ("elu", 1.2467863885570512),
    "abs": ("abs", 1.001110600838467),
    "sigmoid": ("sigmoid", 1.8467055342154763),
}
_DEFAULTS = {
    "lmax_edge": -1,
    "lmax_node": -1,
    "irreps_manual": False,
    "interaction_type": "nequip",
    "act_radial": "silu",
    "act_scalar": {"e": "silu", "o": "tanh"},
    "act_gate": {"e": "silu", "o": "tanh"},
    "self_connection_type": "nequip",
    "readout_as_fcn": False,
    "optimize_by_reduce": True,
    "use_modality": False,
    "cuequivariance_config": {},
}
_OLD_NAMES = {  # as they are once their spaces are underscores
    "EdgeEmbedding": "edge_embedding",
    "reducing_nn_input_to_hidden": "reduce_input_to_hidden",
    "reducing_nn_hidden_to_energy": "reduce_hidden_to_energy",
    "denumerator": "denominator",
}
_NO_WEIGHTS = re.compile(r"output_mask|\._w3j_|\.convolution\.weight|\.mul\.weight")


def read_sevennet(archive: Archive, head: str | None) -> Foreign | None:
    """None if the file is not one of SevenNet's."""
    root = archive.root
    is_checkpoint = isinstance(root, dict) and "model_state_dict" in root and "config" in root
    return (
        _Reader(archive, head).model() if is_checkpoint and "_type_map" in entries(root["config"]) else None
    )


class _Reader:
    def __init__(self, archive: Archive, head: str | None) -> None:
        self._archive, self._table = archive, Table()
        self._config = config = {**_DEFAULTS, **entries(archive.root["config"])}
        self._state = {
            ".".join(_OLD_NAMES.get(part, part) for part in key.replace(" ", "_").split(".")): tensor
            for key, tensor in entries(archive.root["model_state_dict"]).items()
        }
        self._unread = {key for key in self._state if not _NO_WEIGHTS.search(key)}
        version = tuple(map(int, config["version"].split(".")[:3]))
        self._sorts_paths = version >= (0, 11, 0) and config["version"] != "0.11.0.dev0"
        self._has_unit_directions = config.get("_normalize_sph", version >= (0, 10))
        for name, value in ("interaction_type", "nequip"), ("optimize_by_reduce", True):
            fields.choice(config[name], name, [value])
        fields.choice(
            entries(config["cuequivariance_config"]).get("use", False), "cuequivariance_config.use", [False]
        )
        fields.choice(entries(config["radial_basis"])["radial_basis_name"], "radial_basis_name", ["bessel"])
        self._numbers = [
            fields.whole(x, "_type_map", 0, len(SYMBOLS) - 1) for x in _by_index(config["_type_map"])
        ]
        self._heads = _by_index(config["_modal_map"]) if config["use_modality"] else []
        self._head = fields.chosen_head(self._heads, head)
        self._cutoff = fields.positive(config["cutoff"], "cutoff")
        self._has_parity = fields.choice(config["is_parity"], "is_parity", (False, True))
        self._harmonics = irreps.spherical(self._degree("lmax_edge"), self._has_parity)
        self._count = fields.whole(
            config["num_convolution_layer"], "num_convolution_layer", 1, fields.MOST_LAYERS
        )
        kinds = config["self_connection_type"]
        kinds = [kinds] * self._count if isinstance(kinds, str) else kinds
        self._is_by_element = [
            fields.choice(x, "self_connection_type", ("linear", "nequip")) == "nequip" for x in kinds
        ]

    def model(self) -> Foreign:
        reps = self._reps()
        live = self._live(reps)
        embedding, bias = self._linear(
            "onehot_to_feature_x", [(len(self._numbers), EVEN)], reps[0], "node_embedding"
        )
        self._table["h0/linear0"] = {EVEN: embedding[EVEN] + bias}
        names, layers = dict[str, str](), []
        for k in range(self._count):
            network, denominator = self._interaction(k, reps[k], reps[k + 1], live[k + 1])
            odd = live[k + 1].get(ODD, 0)
            text = rep_text({x: copies for x, copies in live[k + 1].items() if x != ODD}, self._has_parity)
            name = names.setdefault(text, f"H{k + 1}")
            wide, function = (
                (f"{odd}*Det + gated({name})", "activate_with_odd") if odd else (f"gated({name})", "activate")
            )
            call = f"interaction(h{k}, species, angles, radial, Bond, {wide}, {denominator})"
            layers.append(f"let h{k + 1} = {call} |> {function}({name})")
        scale, shift = (
            self._for_each_element(f"rescale_atomic_energy.{name}") for name in ("scale", "shift")
        )
        self._table["scale/linear0"] = {EVEN: scale[:, None]}
        readout, constant = self._readout(reps[-1])
        settings = {
            "cutoff": self._cutoff,
            "frequencies": numbers_text(self._array("edge_embedding.basis_function.coeffs"), "coeffs"),
            "envelope": self._envelope(),
            "directions": "offsets(Bond)/d" if self._has_unit_directions else "offsets(Bond)",
            "degree": self._harmonics[-1].degree,
            "radial_stages": stages_text(network, self._function("act_radial")[0]),
            "scalar_function": self._scaled("act_scalar", "e"),
            "gate_function": self._scaled("act_gate", "e"),
            "odd_function": self._scaled("act_scalar", "o") if any(ODD in x for x in live) else "",
            "bias": str(any(x.any() for x in self._table.values() if isinstance(x, np.ndarray))).lower(),
            "by": "by=species, " * any(self._is_by_element),
            "reps": "\n".join(f"rep {name} = {text}" for text, name in names.items()),
            "embedding": rep_text(reps[0]),
            "layers": "\n".join(layers),
            "readout_stages": readout,
            "last": f"h{self._count}",
        }
        if self._unread:
            raise fields.unsupported(f"the weight {fields.shown(min(self._unread))}")
        head = self._heads[self._head] if self._heads else None
        return Foreign(
            "sevennet", settings, self._table, self._numbers, shift + scale * constant, self._has_parity, head
        )

    def _reps(self) -> list[Counts]:
        """The irreps of the embedding, and of each layer's result."""
        manual = self._config["irreps_manual"]
        if manual is False:
            channels = fields.whole(self._config["channel"], "channel")
            reps: list[Counts] = [{EVEN: channels}]
            for _ in range(self._count - 1):
                reached = {x for x in self._reached(reps[-1]) if x.degree <= self._degree("lmax_node")}
                reps.append(dict.fromkeys(sorted(reached), channels))
            return [*reps, {EVEN: channels}]
        reps = [irreps.parsed(text, "irreps_manual") for text in manual]
        for text, counts in zip(manual, reps, strict=True):
            degrees = [min(x.degree, 1) for x in counts]
            if EVEN not in counts or degrees != sorted(degrees) or len(reps[0]) > 1:
                hint = "each layer must have even scalars, and its scalars first; the first has nothing else"
                raise fields.unsupported(f"`irreps_manual` with {fields.shown(text)}", hint)
        if len(reps) != self._count + 1:
            raise ValueError("`irreps_manual` does not fit `num_convolution_layer`")
        return reps

    def _reached(self, given: Counts | set[Irrep]) -> set[Irrep]:
        return {z for x in given for y in self._harmonics for z in x.products(y)}

    def _live(self, reps: Sequence[Counts]) -> list[Counts]:
        """Of each layer's irreps, those that can be other than 0, and that lead to the energy."""
        live = [{EVEN}]
        for counts in reps[1:]:
            live.append(counts.keys() & self._reached(live[-1]))
        live[-1] = {EVEN}
        for k in reversed(range(self._count)):
            live[k] &= self._reached(live[k + 1])
        return [
            {x: copies for x, copies in counts.items() if x in own}
            for counts, own in zip(reps, live, strict=True)
        ]

    def _interaction(self, k: int, given: Counts, result: Counts, live: Counts) -> tuple[list[Array], float]:
        """Read one layer, and return its radial network and its denominator."""
        place, gated, elements = f"h{k + 1}/interaction0", irreps.with_gates(result), len(self._numbers)
        gated = dict(sorted(gated.items()))
        paths = [
            Path(copies, x, y, z, sqrt(z.size) * self._coupling(k, x.degree, y.degree, z.degree))
            for x, copies in given.items()
            for y in self._harmonics
            for z in x.products(y)
            if z.degree <= max(result).degree and (z.parity == 1 or k < self._count - 1)
        ]
        ordered = sorted(paths, key=lambda path: path.result)
        summed = irreps.listed(irreps.counted([(path.copies, path.result) for path in ordered]))
        network = self._network(f"{k}_convolution.weight_nn", "act_radial")
        network[0] *= 2 / self._cutoff
        sent, sent_bias = self._linear(
            f"{k}_self_interaction_1", irreps.listed(given), given, "self_inter_intro"
        )
        mixing, bias = self._linear(f"{k}_self_interaction_2", summed, gated, "self_inter_outro")
        labels = elements if self._is_by_element[k] else 1
        own = self._array(
            f"{k}_self_connection_intro.{'fc_tensor_product' if self._is_by_element[k] else 'linear'}.weight"
        )
        self._unread.discard(f"{k}_self_connection_intro.linear.bias")
        kept = irreps.linear_blocks(own, irreps.listed(given), irreps.listed(gated), labels)
        rows = elements if any(self._is_by_element) else 1
        # The even scalars are the live ones' own, and then the gates of the live irreps.
        is_live = [x in live for x in (EVEN, *(x for x in result if x.degree)) for _ in range(result[x])]
        self._table |= {
            f"{place}/linear0": sent,
            f"{place}/linear0/bias/Scalar": sent_bias[None],
            f"{place}/convolution0": Convolution(
                network, ordered if self._sorts_paths else paths, {**mixing, EVEN: mixing[EVEN][:, is_live]}
            ),
            f"{place}/linear1": {
                x: np.tile(block[:, is_live] if x == EVEN else block, (rows // labels, 1))
                for x, block in kept.items()
            },
            f"{place}/linear1/bias/Scalar": np.tile(bias[is_live], (rows, 1)),
        }
        return network, fields.positive(self._array(f"{k}_convolution.denominator").item(), "denominator")

    def _coupling(self, k: int, *degrees: int) -> Array:
        """The coefficients are stored, unless one side is a scalar. Their signs changed with e3nn 0.5."""
        key = f"{k}_convolution.convolution._compiled_main_left_right._w3j_{'_'.join(map(str, degrees))}"
        exact = irreps.wigner_3j(*degrees)
        return exact * np.sign(np.vdot(exact, self._array(key))) if key in self._state else exact

    def _readout(self, given: Counts) -> tuple[str, float]:
        """Read it, and return its hidden stages and the constant that it adds."""
        if self._config["readout_as_fcn"]:
            network, constant = self._network("readout_FCN.fcn", "readout_fcn_activation"), 0.0
        else:
            width = sum(x.size * copies for x, copies in given.items()) // 2
            first, inner = self._linear(
                "reduce_input_to_hidden", irreps.listed(given), {EVEN: width}, "output_block"
            )
            second, outer = self._linear("reduce_hidden_to_energy", [(width, EVEN)], {EVEN: 1})
            network, constant = [first[EVEN] @ second[EVEN]], (inner @ second[EVEN] + outer).item()
        self._table |= {f"energies/readout0/linear{k}": {EVEN: x} for k, x in enumerate(network)}
        function = self._function("readout_fcn_activation")[0] if network[1:] else ""
        return stages_text(network, function), constant

    def _linear(self, name: str, given: Irreps, result: Counts, modal: str = "") -> tuple[Blocks, Array]:
        """A linear layer and its bias. It may also read the head, one-hot, which then is part of the bias."""
        heads = len(self._heads) if len(self._heads) > 1 and self._config.get(f"use_modal_{modal}") else 0
        sources = [*given, (heads, EVEN)] if heads else given
        blocks = irreps.linear_blocks(self._array(f"{name}.linear.weight"), sources, irreps.listed(result))
        stored = self._array(f"{name}.linear.bias")
        rows, of_heads = np.split(blocks[EVEN], [len(blocks[EVEN]) - heads])
        bias = stored.reshape(result[EVEN]) if stored.size else np.zeros(result[EVEN])
        return {**blocks, EVEN: rows}, bias + of_heads[self._head] if heads else bias

    def _network(self, name: str, function: str) -> list[Array]:
        keys = [f"{name}.layer{k}.weight" for k in range(fields.MOST_LAYERS)]
        weights = [self._array(key) for key in keys if key in self._state or key == keys[0]]
        return irreps.network_matrices(weights, self._function(function)[1])

    def _envelope(self) -> str:
        own = entries(self._config["cutoff_function"])
        name = fields.choice(own["cutoff_function_name"], "cutoff_function_name", ("XPLOR", "poly_cut"))
        if name == "XPLOR":
            return f"switch(d, {fields.number(own['cutoff_on'], 'cutoff_on')}, {self._cutoff})"
        order = fields.whole(own.get("poly_cut_p_value", 6), "poly_cut_p_value", 2, 64)
        return f"envelope(d, {self._cutoff}, order={order})"

    def _for_each_element(self, key: str) -> Array:
        values = self._array(key)
        return np.broadcast_to(values[self._head] if values.ndim == 2 else values, len(self._numbers))

    def _degree(self, name: str) -> int:
        name = name if fields.number(self._config[name], name) > 0 else "lmax"
        return fields.whole(self._config[name], name, 0, fields.MOST_DEGREE)

    def _function(self, name: str) -> tuple[str, float]:
        return _FUNCTIONS[fields.choice(self._config[name], name, _FUNCTIONS)]

    def _scaled(self, name: str, parity: str) -> str:
        supported = ("silu", "ssp") if parity == "e" else ("tanh",)
        function, gain = _FUNCTIONS[
            fields.choice(entries(self._config[name])[parity], f"{name}.{parity}", supported)
        ]
        return f"{gain}*{function}"

    def _array(self, key: str) -> Array:
        if key not in self._state:
            raise ValueError(f"`{key}` is missing")
        self._unread.discard(key)
        return self._archive.array(self._state[key])


def _by_index(indices: Any) -> list[Any]:
    """The keys of a dict whose values number them."""
    keys = {index: key for key, index in entries(indices).items() if isinstance(index, int)}
    return [keys[k] for k in range(len(entries(indices)))]
