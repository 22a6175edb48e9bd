"""The weights under which a model's source, with no scalers, computes what the model with its scalers does.

This builds them and checks nothing: if a scaler is not harmless, the two functions simply differ.
"""

import numpy as np

from emlpc.data.reading import Reading, read
from emlpc.ir import blocks
from emlpc.ir.learned import bias_names, learned_terms
from emlpc.ir.scalers import IDENTITY
from emlpc.model import with_network
from emlpc.passes.offset_space import OffsetSpace, table_of
from emlpc.passes.offsets import coordinates, weight_anchors
from emlpc.training.scalers.choose import choose_scaling
from emlpc.training.scalers.least_squares import usable_offsets, with_offsets
from emlpc.training.scalers.observed import observe

DEGREES = {"relu": 1.0, "abs": 1.0, "sqrt": 0.5}


def dataset(model, data, **options):
    return read(data, model, Reading(), use="training", **options)


def scaling_of(model, data):
    """A fresh model's scalers, with the scales of its blocks."""
    space = usable_offsets(model, data.targets, data.logits, again=False)
    names = [name for name in data.targets if name in {moved for moved, _ in space.maps}]
    offsets = with_offsets({}, space, observe(model, data, names))
    return choose_scaling(with_network(model, scalers=offsets), data)


def source_weights(graph, scaling, params):
    """Each block of the source is `shift + scale * the network's`, with a scale for each copy."""
    weights = {name: np.array(value) for name, value in params.items()}
    last_scales = _scales_of_last_layers(graph, scaling)
    added = _anchor_changes(graph, scaling.scalers)
    scale, shift = {}, {}  # (copies,), NaN for zeros; and (copies, size), for inputs that are passed on
    for block in graph.blocks:
        scale[block] = np.broadcast_to(_scale(graph, scaling, block, scale), block.shape.copies).copy()
        shift[block] = _shift(graph, scaling, block, shift)
        if not any(learned_terms(block)):
            continue
        for copy, value in last_scales.get(block, {}).items():
            scale[block][copy] = value
        wanted = np.zeros_like(shift[block])  # what the biases must add
        for term, x in _learned(block):
            moved = (
                _slot(params, term, x, block) * scale[block] / np.nan_to_num(scale[x], nan=1)[:, None, None]
            )
            for labels, change in added.get(term.mixing.weight, {}).items():
                if labels:
                    moved[_label_rows(x, labels[0])] += _for_labels(change, term, x, block)
            _assign(weights, term, moved)
            if shift[x].any():
                wanted -= np.einsum("iko,kyx,ix->oy", moved, _dense(term, x, block), shift[x])
        for bias in added.keys() & bias_names(block):
            wanted += np.tile(added[bias][()], wanted.shape[1] // block.shape.fibre)
        for reader in graph.blocks:
            if reader.op == blocks.Pointwise("exp") and reader.inputs == (block,):
                wanted += np.log(scaling.scales.get(reader, 1.0))
        _add_to_biases(weights, block, wanted)
    return weights


def _anchor_changes(graph, scalers):
    """For each weight and its labels, the constants (entries * copies, fibre) nearest the offsets."""
    anchors = weight_anchors(graph)
    space = OffsetSpace(graph, anchors, [np.eye(anchor.block.shape.fibre) for anchor in anchors])
    if not anchors:
        return {}
    tables = [np.broadcast_to(table_of(scalers, k).ravel(), x.shape[0]) for k, x in space.maps.items()]
    matrix = np.concatenate([x.toarray() for x in space.maps.values()])
    changes, found = np.linalg.lstsq(matrix, np.nan_to_num(np.concatenate(tables)))[0], {}
    for anchor, own in zip(anchors, space.unknowns, strict=True):
        known = found.setdefault(anchor.name, {})  # a weight may read the same labels twice
        known[anchor.labels] = known.get(anchor.labels, 0) + changes[own].reshape(
            -1, anchor.block.shape.fibre
        )
    return found


def _label_rows(block, name):
    """The copies of a block that are an input's labels."""
    if isinstance(block.op, blocks.Read):
        return np.arange(block.shape.copies * (block.op.port == name))
    starts = np.cumsum([0, *(x.shape.copies for x in block.inputs)])
    parts = (_label_rows(x, name) + k for x, k in zip(block.inputs, starts, strict=False))
    return (
        next((part for part in parts if len(part)), []) if isinstance(block.op, blocks.Join) else np.arange(0)
    )


def _scale(graph, scaling, block, scale):
    inputs = [scale[x] for x in block.inputs]
    if block in scaling.scales:
        return scaling.scales[block]
    match block.op:
        case blocks.Read(port, piece):
            return _of_piece(scaling, port, graph.inputs[port], piece, "scale")[:, 0]
        case blocks.Linear(terms) if len(terms) == 1 and not terms[0].basis:
            return inputs[0]
        case blocks.Linear():
            return np.fmax.reduce(np.concatenate([[np.nan], *inputs]))
        case blocks.Couple(operands, result, sizes):
            total = np.ones([sizes[label] for label in result.copies])
            for labels, factor in zip(operands, inputs, strict=True):
                factor = factor.reshape([sizes[label] for label in labels.copies])
                for index in np.ndindex(total.shape):
                    place = dict(zip(result.copies, index, strict=True))
                    total[index] *= factor[tuple(place.get(label, 0) for label in labels.copies)]
            return total.ravel()
        case blocks.Pointwise(function, exponent):
            return np.nan_to_num(inputs[0], nan=1) ** DEGREES.get(function, exponent)
        case blocks.Take(copies):
            return inputs[0][np.asarray(copies)]
        case blocks.Reduce(copies=True):
            return np.fmax.reduce(inputs[0])
        case blocks.Grad():
            return inputs[0] / inputs[1]
        case blocks.Noise() | blocks.Shifts():
            return 1.0
    return np.concatenate(inputs)


def _shift(graph, scaling, block, shift):
    match block.op:
        case blocks.Read(port, piece):
            return _of_piece(scaling, port, graph.inputs[port], piece, "shift")
        case blocks.Take(copies):
            return shift[block.inputs[0]][np.asarray(copies)]
        case blocks.Join() | blocks.Watch():
            return np.concatenate([shift[x] for x in block.inputs])
    return np.zeros((block.shape.copies, block.shape.size // block.shape.copies))


def _of_piece(scaling, name, port, k, part):
    values = np.broadcast_to(getattr(scaling.scalers.get(name, IDENTITY), part), port.size)
    if part == "shift" and port.units is not None:
        values = values / port.units
    return values[coordinates(port, port.pieces[k])].reshape(port.pieces[k].shape.copies, -1)


def _scales_of_last_layers(graph, scaling):
    """The outputs' scales, followed back through selections."""
    found = {}
    for name, results in graph.results.items():
        for k, result in enumerate(results):
            for copy, value in enumerate(_of_piece(scaling, name, graph.outputs[name], k, "scale")[:, 0]):
                block, origin = _origin(result, copy)
                found.setdefault(block, {})[origin] = value
    return found


def _origin(block, copy):
    if isinstance(block.op, blocks.Take):
        return _origin(block.inputs[0], block.op.copies[copy])
    for part in block.inputs if isinstance(block.op, blocks.Join) else ():
        if copy < part.shape.copies:
            return _origin(part, copy)
        copy -= part.shape.copies
    return block, copy


def _learned(block):
    pairs = zip(block.op.terms, block.inputs, strict=True)
    return [(term, x) for term, x in pairs if isinstance(term.mixing, blocks.Slot)]


def _slot(weights, term, x, block):
    slot = term.mixing
    part = weights[slot.weight][:, slot.start : slot.start + slot.count]
    return part.reshape(x.shape.copies, -1, block.shape.copies)


def _assign(weights, term, values):
    slot = term.mixing
    part = weights[slot.weight][:, slot.start : slot.start + slot.count]
    part[:] = values.reshape(part.shape)


def _for_labels(change, term, x, block):
    """The weights that add `change[label, copy out]` on every site, as nearly as this term can."""
    wanted = np.tile(change, block.shape.size // block.shape.copies // block.shape.fibre)
    amounts = np.linalg.lstsq(_dense(term, x, block)[:, :, 0].T, wanted.T)[0]
    return amounts.reshape(len(amounts), -1, block.shape.copies).swapaxes(0, 1)


def _add_to_biases(weights, block, wanted):
    """As nearly as they can."""
    terms = [(term, x) for term, x in _learned(block) if term.mixing.weight in bias_names(block)]
    if not terms or not wanted.any():
        return
    elements = [_dense(term, x, block)[:, :, 0] for term, x in terms]
    amounts = np.linalg.lstsq(np.concatenate(elements).T, wanted.T)[0]
    parts = np.split(amounts, np.cumsum([len(some) for some in elements])[:-1])
    for (term, x), part in zip(terms, parts, strict=True):
        _assign(weights, term, _slot(weights, term, x, block) + part)


def _dense(term, x, block):
    """(basis elements, the size of one of the block's copies, that of x's)."""
    outs, ins = ([*b.shape.sites, b.shape.fibre] for b in (block, x))
    sizes, rows, columns = outs + ins, list(range(len(outs))), [len(outs) + k for k in range(len(ins))]
    operands, elements, used = [], [], set()
    for factor in term.basis:
        axes = [rows[k] for k in factor.outputs] + rows[-1:] * factor.fibre
        axes += [columns[k] for k in factor.inputs] + columns[-1:] * factor.fibre
        elements.append(len(sizes) + len(elements))
        operands += [factor.dense().reshape(-1, *(sizes[k] for k in axes)), [elements[-1], *axes]]
        used.update(axes)
    for row, column in zip(*([k for k in side if k not in used] for side in (rows, columns)), strict=True):
        operands += [np.eye(sizes[row]), [row, column]]
    return np.einsum(*operands, [*elements, *rows, *columns]).reshape(-1, np.prod(outs), np.prod(ins))
