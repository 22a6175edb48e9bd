"""Where in the source a layer is. A model keeps no spans, but it keeps its source, as its checkpoint does."""

from emlpc.diagnostics import CompileError
from emlpc.elaborate import elaborate_origin
from emlpc.ir.typed import Place
from emlpc.model import Model


def place_of(model: Model, layer: int) -> Place:
    """The place has no span if the source no longer compiles to that layer."""
    layers = model.network.graph.layers
    name = layers[layer].name
    try:
        nodes = elaborate_origin(model.network.origin, {}).nodes
    except CompileError:
        return Place(name)
    # The applications of a `shared` layer have one name, and keep their order.
    places = [node.place for node in nodes if node.place.name == name]
    earlier = sum(other.name == name for other in layers[:layer])
    return places[min(earlier, len(places) - 1)] if places else Place(name)
