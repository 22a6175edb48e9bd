"""What a header's comments say of a model's inputs, outputs and sets."""

from emlpc.ir import sets
from emlpc.samples.ports import Port

_MOST_LISTED = 128


def real_type(dtype: str) -> str:
    return "float" if dtype == "float32" else "double"


def about_port(name: str, port: Port, is_input: bool) -> str:
    text = f"{name}: {port.rep}{f' per {port.per}' if port.per else ''}."
    if port.labels:
        text += " An index into" if is_input else " The logits of"
        are_numbers = port.labels == tuple(range(len(port.labels)))
        labels = f"0 to {len(port.labels) - 1}" if are_numbers else ", ".join(map(str, port.labels))
        text += f" the labels {labels}."
    if port.default is not None and len(port.default) <= _MOST_LISTED:
        text += f" Its default is {', '.join(f'{x:.9g}' for x in port.default)}."
    return text


def about_set(name: str, one: sets.Set) -> str:
    match one:
        case sets.Listed(_, source, target):
            return f"{name}: edges from {source} to {target}."
        case sets.Pairs(elements, loops):
            own = "and each one with itself" if loops else "but none with itself"
            return f"{name}: an edge for every ordered pair of {elements} in a sample, {own}."
        case sets.Neighbours(elements, position, cutoff, cell):
            images = f", and for each periodic image under {cell}" if cell else ""
            near = f"whose {position} is closer than {cutoff}"
            return f"{name}: an edge for each ordered pair of {elements} {near}{images}."
        case sets.Nearest(elements, position, k):
            return f"{name}: edges to each {elements} from the {k} nearest in {position}, and any that tie."
    return f"{name}: a set of elements."
