"""Format 1: the group, the ports' reps, the source, the scalers and the state of a run.

Files that were written stay readable, so a change to these forms needs a new version beside them.
"""

from collections.abc import Mapping
from functools import partial
from types import SimpleNamespace
from typing import Any

import numpy as np

from emlpc.algebra import Atom, Factor, Generator, Group, Rep, Summand
from emlpc.algebra.matrices import Array, Matrix, to_sparse
from emlpc.algebra.reps.rep import Layout, Term
from emlpc.checkpoint.contents import Checkpoint, Report, Run, Settings
from emlpc.checkpoint.forms import (
    COUNT,
    FLAG,
    INDEX,
    LINE,
    NUMBER,
    POSITIVE,
    TEXT,
    Form,
    Store,
    array,
    choice,
    many,
    one_of,
    optional,
    record,
    require,
    table,
    through,
)
from emlpc.checkpoint.graph_schema import GRAPH, NAME, WEIGHT_NAME
from emlpc.diagnostics import Source
from emlpc.diagnostics.limits import Limit
from emlpc.ir.blocks import Scaler
from emlpc.ir.typed import Origin

LOSSES = ("mse", "mae", "cross_entropy")
DTYPES = ("float32", "float64")


def _numbers(rank: int) -> Form:
    """Real or complex. Safetensors has no complex128, so its two parts are a last axis."""

    def joined(parts: Array) -> Array:
        require(parts.shape[-1] == 2, "a complex array needs two parts")
        return parts[..., 0] + 1j * parts[..., 1]

    parts = through(array(np.float64, rank + 1), lambda z: np.stack([z.real, z.imag], -1), joined)
    forms = {"real": array(np.float64, rank), "complex": parts}
    return choice(forms, lambda values: "complex" if np.iscomplexobj(values) else "real")


def _sparse(data: Array, indices: Array, indptr: Array) -> Matrix:
    size = len(indptr) - 1
    rising = size > 0 and indptr[0] == 0 and (indptr[1:] >= indptr[:-1]).all()
    require(rising and indptr[-1] == len(data) == len(indices), "a sparse matrix has inconsistent rows")
    require(((indices >= 0) & (indices < size)).all(), "a sparse matrix has a column out of range")
    from scipy.sparse import csr_array

    return csr_array((data, indices, indptr), shape=(size, size))


_CSR = record(_sparse, data=_numbers(1), indices=array(np.int64, 1), indptr=array(np.int64, 1))
_MATRIX = choice(
    {"dense": _numbers(2), "sparse": through(_CSR, to_sparse, lambda matrix: matrix)},
    lambda matrix: "dense" if isinstance(matrix, np.ndarray) else "sparse",
)


def _generator(name: str, lie: bool, matrix: Matrix) -> Generator:
    require(matrix.shape[0] == matrix.shape[1] > 0, "a generator is not square")
    return Generator(name, lie, matrix)


def _group(name: str, factors: tuple[Factor, ...]) -> Group:
    require(factors, "the group has no factor")
    for factor in factors:
        Limit.TUPLES.check(factor.size, "this checkpoint's group")
        sizes = {generator.matrix.shape[0] for generator in factor.generators}
        require(sizes <= {factor.size}, "a generator has the wrong size")
    return Group(name, factors)


_FACTOR = record(
    Factor,
    name=LINE,
    size=COUNT,
    generators=many(record(_generator, name=LINE, lie=FLAG, matrix=_MATRIX)),
    tolerance=NUMBER,
    grid=optional(many(COUNT)),
)
_ATOM = record(dict, name=LINE, size=COUNT, images=many(optional(_MATRIX)), rank=INDEX)
_LAYOUT = through(
    record(dict, spelling=LINE, positions=array(np.int64, 1)),
    lambda layout: SimpleNamespace(spelling=layout.spelling, positions=layout.positions()),
    lambda stored: Layout(stored["spelling"], partial(np.array, stored["positions"])),
)
_TERM = record(dict, copies=COUNT, summand=record(dict, atoms=many(_ATOM)))
_REPS = table(NAME, record(dict, terms=many(_TERM), layout=optional(_LAYOUT)))


def _rep(group: Group, terms: tuple[dict[str, Any], ...], layout: Layout | None) -> Rep:
    def atom(stored: dict[str, Any]) -> Atom:
        shapes = {image.shape for image in stored["images"] if image is not None}
        require(len(stored["images"]) == len(group.generators), "a rep lacks a generator's image")
        require(shapes <= {(stored["size"],) * 2}, "a generator's image has the wrong size")
        return Atom(group, **stored)

    made = (Term(term["copies"], Summand(tuple(map(atom, term["summand"]["atoms"])))) for term in terms)
    return Rep(group, tuple(made), layout)


_BYTES = through(array(np.uint8, 1), partial(np.frombuffer, dtype=np.uint8), np.ndarray.tobytes)
_ORIGIN = record(
    Origin,
    source=record(Source, name=TEXT, text=TEXT),
    model=NAME,
    defines=table(NAME, TEXT),
    files=table(TEXT, choice({"str": TEXT, "bytes": _BYTES})),
)


def _tensors(prefix: str) -> Form:
    """An array for each weight, under the weight's own name, so that any safetensors reader can find it."""

    def write(weights: Mapping[str, Array], store: Store) -> list[str]:
        store.arrays |= {prefix + name: np.ascontiguousarray(value) for name, value in weights.items()}
        return list(weights)

    def read(data: Any, store: Store) -> dict[str, Array]:
        names = many(WEIGHT_NAME).read(data, store)
        require(all(prefix + name in store.arrays for name in names), "an array is missing")
        return {name: store.arrays[prefix + name] for name in names}

    return Form(write, read)


_SETTINGS = record(
    Settings,
    epochs=COUNT,
    batch=COUNT,
    lr=POSITIVE,
    init=POSITIVE,
    seed=INDEX,
    loss=table(NAME, one_of(*LOSSES)),
    weight=table(NAME, NUMBER),
    penalty=NUMBER,
    augment=FLAG,
    ode=optional(POSITIVE),
    validation=NUMBER,
    dtype=one_of(*DTYPES),
)
_RUN = record(
    Run,
    settings=_SETTINGS,
    data=LINE,
    history=many(record(Report, step=INDEX, steps=COUNT, training=NUMBER, validation=optional(NUMBER))),
    latest=_tensors("run/latest/"),
    first_moments=_tensors("run/first_moments/"),
    second_moments=_tensors("run/second_moments/"),
)


def _checkpoint(group: Group, inputs: dict[str, Any], outputs: dict[str, Any], **rest: Any) -> Checkpoint:
    inputs, outputs = ({name: _rep(group, **rep) for name, rep in side.items()} for side in (inputs, outputs))
    return Checkpoint(group, inputs, outputs, **rest)


CHECKPOINT = record(
    _checkpoint,
    group=record(_group, name=LINE, factors=many(_FACTOR)),
    inputs=_REPS,
    outputs=_REPS,
    graph=GRAPH,
    origin=_ORIGIN,
    scalers=table(NAME, record(Scaler, shift=array(np.float64, 0, 1), scale=array(np.float64, 0, 1))),
    time_step=optional(POSITIVE),
    weights=_tensors("weights/"),
    run=optional(_RUN),
)
