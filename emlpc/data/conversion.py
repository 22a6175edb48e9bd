"""From a reader's chunks to `Samples`: scaled, checked, and with their edges, weights and places."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from emlpc.algebra.matrices import Array
from emlpc.data.boxes import BOX
from emlpc.data.dataset import Keys, sample_weights
from emlpc.data.formats.chunks import LINE, NAME, ROW, Chunk, bad_data, listed, quoted
from emlpc.data.request import GROUP, WEIGHT, Wanted
from emlpc.data.targets import checked_target, given_order
from emlpc.diagnostics import Code, Fault
from emlpc.diagnostics.limits import Limit
from emlpc.diagnostics.render import visible
from emlpc.ir.sets import Edges, Listed
from emlpc.ir.signature import Role
from emlpc.samples.checking import bad_entry, cell_inputs, checked_column, checked_inputs
from emlpc.samples.columns import Samples, offsets_of
from emlpc.samples.edges import OutOfRoom, TooManyEdges
from emlpc.samples.interface import SampleError
from emlpc.samples.periodicity import require_images_seen, require_vectors, with_pbc
from emlpc.samples.ports import Port
from emlpc.samples.records import is_initial
from emlpc.samples.searching import with_edges

_MOST_EDGES = 2**19  # that are found at one time, unless one sample has more
_NUMBER = Port("Scalar", 1)


@dataclass
class Converter:
    """A converter takes the chunks of all the files of one data set in turn."""

    wanted: Wanted
    keys: Keys = field(default_factory=Keys)
    _shapes: dict[str, tuple[int, ...]] = field(default_factory=dict)  # of each column's rows
    _edges_each: float = np.inf  # in the samples so far

    def parts(self, chunk: Chunk) -> Iterator[Samples]:
        chunk = self._without_guesses(chunk)
        self._note_keys(chunk)
        start = 0
        try:
            samples, on_edges = self._checked(chunk)
            while start < chunk.size:
                count = max(int(_MOST_EDGES / self._edges_each), 1) if self._has_search else chunk.size
                part = self._with_edges(
                    samples.part(start, start + count), on_edges.part(start, start + count)
                )
                yield part
                start += part.size
        except SampleError as error:
            raise located(error, _place(chunk, start, error)) from None

    def check_scales(self, source: str) -> None:
        """Once all is read, refuse a factor that multiplied nothing."""
        numbers = {name: keys for name, keys in self.keys.read.items() if not self._is_text(name)}
        known = [key for name, keys in numbers.items() for key in (name, *keys) if not key.startswith("/")]
        unread = [name for name in self.wanted.interface.outputs if name not in self.wanted.outputs]
        allowed = {key.casefold() for key in (*known, *unread)}
        for key in self.wanted.reading.scale:
            if key.casefold() not in allowed:
                hint = f"it may name {listed(list(dict.fromkeys(known)))}"
                raise bad_data(source, f"`--scale` names {quoted(key)}, from which no numbers are read", hint)

    @property
    def _has_search(self) -> bool:
        sets = self.wanted.interface.sets.values()
        return any(isinstance(one, Edges) and not isinstance(one, Listed) for one in sets)

    def _is_text(self, name: str) -> bool:
        port = self.wanted.interface.inputs.get(name) or self.wanted.interface.outputs.get(name)
        return bool(port.labels) if port else name == self.wanted.field_of(GROUP)

    def _without_guesses(self, chunk: Chunk) -> Chunk:
        """ASE's initial charges and moments are no data for an output, unless `--columns` says so."""
        unnamed = (chunk.keys.keys() & self.wanted.outputs) - self.wanted.reading.columns.keys()
        guesses = {name: chunk.keys[name][0] for name in unnamed if is_initial(name, chunk.keys[name][0])}
        keys = {name: own for name, own in chunk.keys.items() if name not in guesses}
        columns = {name: values for name, values in chunk.columns.items() if name not in guesses}
        return replace(chunk, columns=columns, keys=keys, ignored=[*chunk.ignored, *sorted(guesses.values())])

    def _note_keys(self, chunk: Chunk) -> None:
        keys = self.keys
        for name, own in chunk.keys.items():
            keys.read[name] = list(dict.fromkeys([*keys.read.get(name, ()), *own]))
        keys.ignored = list(dict.fromkeys([*keys.ignored, *chunk.ignored]))
        lacking = (name for name in self.wanted.interface.inputs if name not in chunk.columns)
        keys.defaulted = list(dict.fromkeys([*keys.defaulted, *lacking]))
        keys.warnings = list(filter(None, dict.fromkeys([*keys.warnings, chunk.warning])))

    def _checked(self, chunk: Chunk) -> tuple[Samples, Samples]:
        """The samples without computed edges; and any targets on those, with the edges that they list."""
        wanted, interface = self.wanted, self.wanted.interface
        given = {name: self._scaled(chunk, name, values) for name, values in chunk.columns.items()}
        samples = checked_inputs(interface, chunk.size, given, chunk.counts, wanted.timed)
        boxes = None if chunk.boxes is None else chunk.boxes * self._cell_factor(chunk)
        if boxes is not None and chunk.pbc is not None and chunk.keys.get("cell") == ["cell"]:
            require_vectors(boxes, chunk.pbc)
        whole, samples = samples, with_pbc(interface, samples, given)
        require_images_seen(interface, samples, boxes, chunk.pbc)

        samples, columns, per = samples.with_columns(self._weights(samples, given)), {}, {}
        counts = {name: own for name, own in chunk.counts.items() if name not in samples.offsets}
        on_edges = Samples(chunk.size, {}, {}, {name: offsets_of(own) for name, own in counts.items()})
        for name in (name for name in wanted.outputs if name in given):
            elements, weights = interface.outputs[name].per, sample_weights(samples, name)
            if elements not in on_edges.offsets:
                columns[name] = checked_target(wanted, samples, name, given[name], weights)
                per[name] = elements
                continue
            own = {key: given[key] for key in (elements, f"{elements}_shift") if key in given}
            own[name] = checked_target(wanted, on_edges, name, given[name], weights)
            on_edges = on_edges.with_columns(own, dict.fromkeys(own, elements))

        if wanted.field_of(GROUP) in given and wanted.use != "predicting":
            columns[GROUP] = _texts(chunk, wanted.field_of(GROUP))
        for cell in cell_inputs(interface)[:1] if wanted.boxed else ():
            columns[BOX] = whole.columns[cell]
            if boxes is not None and list(chunk.keys.get(cell, ())) == ["cell"]:
                columns[BOX] = boxes.reshape(-1, 9)
        places = {LINE: chunk.lines, NAME: chunk.names, ROW: chunk.rows}
        columns |= {name: values for name, values in places.items() if values is not None}
        per[ROW] = None if chunk.names is None else next(iter(samples.offsets))
        samples = samples.with_columns(columns, per)
        self._check_shapes(samples)
        return samples, on_edges

    def _cell_factor(self, chunk: Chunk) -> float:
        """A model without a cell has it checked against its positions, so it follows those."""
        name = next((name for name, keys in chunk.keys.items() if list(keys) == ["cell"]), "position")
        return self.wanted.reading.factor(name, name)

    def _scaled(self, chunk: Chunk, name: str, values: Array) -> Array:
        if not self.wanted.reading.scale or values.dtype.kind not in "biuf" or self._is_text(name):
            return values
        keys = chunk.keys[name]
        factors = np.array([self.wanted.reading.factor(name, key) for key in keys])
        is_virial = "virial" in keys[0].lower() or "virial" in self.wanted.reading.columns
        if name.lower() == "stress" and is_virial:
            factors /= abs(self._cell_factor(chunk)) ** 3  # it was divided by the volume as the file has it
        if len(set(factors)) > 1 and values.shape[-1] != len(keys):
            raise SampleError(f"the keys of `{name}` have different factors", f"write `--scale {name}=X`")
        return values if (factors == 1).all() else values * (factors if len(set(factors)) > 1 else factors[0])

    def _weights(self, samples: Samples, given: Mapping[str, Array]) -> dict[str, Array]:
        if self.wanted.use != "training":
            return {}
        fields = {WEIGHT: [self.wanted.field_of(WEIGHT)]}
        fields |= {name + WEIGHT: self.wanted.weight_fields(name) for name in self.wanted.outputs}
        columns = {}
        for column, names in fields.items():
            if name := next((name for name in names if name in given), None):
                key = self.keys.read[name][0]
                values = checked_column(samples, key, _NUMBER, given[name], gaps=True)
                if (values < 0).any():
                    problem = f"the weight `{key}` is {values[values < 0][0]:g}, which is below 0"
                    raise bad_entry(samples, name, _NUMBER, values < 0, problem)
                columns[column] = values[:, 0].astype(np.float64)
        return columns

    def _check_shapes(self, samples: Samples) -> None:
        for name, values in samples.columns.items():
            if self._shapes.setdefault(name, values.shape[1:]) != values.shape[1:]:
                shapes = f"{values.shape[1:]}, and those before them {self._shapes[name]}"
                raise SampleError(f"the rows of `{name}` have the shape {shapes}")

    def _with_edges(self, samples: Samples, on_edges: Samples) -> Samples:
        """Edges take most of a data set's room, so they are held in the smallest types that can."""
        interface = self.wanted.interface
        samples = with_edges(interface, samples, Limit.EDGES.current)
        for name in on_edges.columns.keys() & interface.outputs.keys():
            edges = on_edges.per[name] or ""
            values = on_edges.columns[name][given_order(name, edges, samples, on_edges)]
            samples = samples.with_columns({name: values}, {name: edges})
        sets = [name for name, one in interface.sets.items() if isinstance(one, Edges)]
        each = sum(map(samples.rows, sets)) / samples.size
        # The runs grow by steps, since the first samples may be far smaller than the rest.
        self._edges_each = max(each, min(self._edges_each, _MOST_EDGES) / 8, 1)
        keys = [role.of(name) for name in sets for role in (Role.SOURCE, Role.TARGET, Role.SHIFT)]
        return samples.with_columns({k: _narrowed(samples.columns[k]) for k in keys if k in samples.columns})


def located(error: SampleError, place: str) -> Fault:
    problem, hint = visible(error.problem), visible(error.hint)
    if isinstance(error, TooManyEdges):
        hint += "" if isinstance(error, OutOfRoom) else f"; or raise it with `{Limit.EDGES.flag} N`"
        return Fault(Code.LIMIT, f"{place}: {problem}", hint)
    return bad_data(place, problem, hint)


def _place(chunk: Chunk, start: int, error: SampleError) -> str:
    if error.index is None:
        return chunk.source
    if chunk.rows is not None:
        entry = len(chunk.keys.get(error.name, ())) if error.entry is None else error.entry
        return chunk.place(start + error.index, error.element, error.name, entry)
    if chunk.counts or chunk.lines is not None:
        return chunk.place(start + error.index)
    column = "" if error.entry is None else f", column {error.entry}"
    return f"{chunk.source}, row {chunk.first + start + error.index}{column} (counting from 0)"


def _texts(chunk: Chunk, name: str) -> Array:
    values = chunk.columns[name]
    if values.size != chunk.size:
        raise SampleError(
            f"`{chunk.keys[name][0]}` must be one value for each sample, to group the errors by"
        )
    return np.char.strip(values.ravel().astype(str))


def _narrowed(whole: Array) -> Array:
    largest = max(-whole.min(initial=0), whole.max(initial=0))
    return whole.astype(np.int8 if largest < 2**7 else np.int16 if largest < 2**15 else np.int32)
