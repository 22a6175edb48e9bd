"""An Adam step of `examples/unet.emlp` at 128×128, beside U-Nets with the same numbers of channels.

The ordinary one is in JAX. If `escnn` is installed, its U-Net runs beside emlpc's PyTorch package.
"""

from importlib.util import find_spec

import emlpc
from benchmarks.peers.unet import unets
from benchmarks.steps import EXAMPLES, AdamStep, compiled
from benchmarks.timing import duration, interleaved, print_table, ratio
from emlpc import pipeline
from emlpc.backends.loader import import_package

SIZE, WIDTH, BATCH = 128, 4, 2
_REGULAR = 8  # channels in one copy of D(4)'s regular rep
_ROUNDS = 15


def on_jax(model: emlpc.Model) -> tuple[str, float, float]:
    peers = unets(SIZE, _REGULAR * WIDTH)
    steps = {name: AdamStep(network, BATCH) for name, network in {"emlpc": compiled(model), **peers}.items()}
    times = interleaved(steps, rounds=_ROUNDS)
    return "ordinary, in JAX", times["emlpc"], min(times[name] for name in peers)


def on_torch(model: emlpc.Model) -> tuple[str, float, float]:
    import torch

    from benchmarks.peers.escnn_unet import Unet

    x, y = torch.randn(BATCH, model.input_rep.size), torch.randn(BATCH, model.output_rep.size)

    def stepper(network: torch.nn.Module):
        optimiser = torch.optim.Adam(network.parameters(), 1e-5)

        def step() -> None:
            optimiser.zero_grad()
            torch.nn.functional.mse_loss(network(x), y).backward()
            optimiser.step()

        return step

    ours = import_package(pipeline.emit(model.network.graph, "torch")).Model()
    peers = {layout: Unet(SIZE, WIDTH, layout) for layout in (torch.contiguous_format, torch.channels_last)}
    steps = {name: stepper(network) for name, network in {"emlpc": ours, **peers}.items()}
    times = interleaved(steps, rounds=_ROUNDS)
    return "escnn, in PyTorch", times["emlpc"], min(times[name] for name in peers)


def main() -> None:
    model = emlpc.compile(EXAMPLES / "unet.emlp", n=SIZE, width=WIDTH)
    runs = [on_jax, on_torch] if find_spec("escnn") else [on_jax]
    results = (run(model) for run in runs)
    rows = ((peer, duration(ours), duration(theirs), ratio(ours / theirs)) for peer, ours, theirs in results)
    print_table(["peer", "emlpc", "the peer", "emlpc / peer"], rows)


if __name__ == "__main__":
    main()
