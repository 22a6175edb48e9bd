"""examples/citations.emlp beside the same network written with `segment_sum`: `python -m benchmarks.graphs`.

The graph is random, with the sizes of Cora. The peer reads emlpc's weights, and must give its results.
"""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

import emlpc
from benchmarks.adam import adam_step
from benchmarks.peers.graph_attention import by_hand
from benchmarks.steps import EXAMPLES
from benchmarks.timing import duration, interleaved, print_table, ratio

_PAPERS, _LINKS, _WORDS, _TOPICS = 2708, 10556, 1433, 7


def _graph() -> tuple[dict[str, np.ndarray], np.ndarray]:
    """The sample, with its links sorted by target for the peer's sake, and each paper's topic."""
    rng = np.random.default_rng(0)
    links = rng.integers(_PAPERS, size=(_LINKS, 2), dtype=np.int32)
    words = (rng.random((_PAPERS, _WORDS)) < 0.013).astype(np.float32)
    return {"words": words, "Link": links[np.argsort(links[:, 1])]}, rng.integers(_TOPICS, size=_PAPERS)


def _calls(
    apply: Callable[..., Any], params: Any, data: Any, topics: Any
) -> Mapping[str, Callable[[], object]]:
    def loss(params: Any, given: Any) -> Any:
        data, key = given
        logits = apply(params, data, key=key)[:_PAPERS]
        return jnp.mean(optax.softmax_cross_entropy_with_integer_labels(logits, topics))

    forward = partial(jax.jit(apply), params, jax.device_put(data))
    return {
        "a forward pass": lambda: forward().block_until_ready(),
        "an Adam step, with dropout": adam_step(loss, params, (data, jax.random.key(1)), 1e-5),
    }


def main() -> None:
    model = emlpc.compile(EXAMPLES / "citations.emlp")
    params = model.init(jax.random.key(0))
    sample, topics = _graph()

    def compiled(params: Any, batch: Any, key: Any = None) -> Any:
        return model.apply(params, batch, key=key)["topic"]

    ours = _calls(compiled, params, model.batch([sample]), topics)
    theirs = _calls(by_hand, params, sample, topics)
    found, wanted = (np.asarray(calls["a forward pass"]())[:_PAPERS] for calls in (ours, theirs))
    np.testing.assert_allclose(found, wanted, atol=1e-4 * np.abs(wanted).max())

    def row(name: str) -> list[str]:
        times = interleaved({"ours": ours[name], "theirs": theirs[name]}, seconds=4.0)
        return [name, *map(duration, times.values()), ratio(times["ours"] / times["theirs"])]

    print_table(["citations", "emlpc", "by hand", "ours / peer's"], map(row, ours))


if __name__ == "__main__":
    main()
