"""Each way in which a user can run a model, or train it, on one thread.

A contender takes a `Workload`, and gives a call; or None if it does not serve that model. A call that takes
several steps is a generator, as in `fit_turns.py`. Each imports its framework only when it is set up.
"""

import ctypes
import re
import subprocess
import sys
from collections.abc import Callable
from functools import partial
from importlib import import_module, invalidate_caches
from itertools import count, cycle
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

import emlpc
from benchmarks.fit_turns import fit_turns
from benchmarks.workloads import Workload
from emlpc import pipeline
from emlpc.ir.signature import Signature
from emlpc.samples.joining import arrays_of, samples_of

_RATE = 1e-6  # small, so that no contender drifts to infinities or denormals
_NUMBERS, _MOST_STEPS = 2**24, 256  # that the blocks of one turn of `fit` hold; and its steps
_SHORT_EPOCH = 10  # batches

_FOLDER, _names = TemporaryDirectory(), (f"built{k}" for k in count())


def predict(engine: str, work: Workload) -> Any:
    return partial(emlpc.predict, work.model, work.weights, work.inputs(work.rows), engine=engine)


def bind(work: Workload) -> Any:
    return None if work.interface.sets else partial(work.model.bind(work.weights), work.flat(work.rows))


def calculator(work: Workload, only_native: bool = False) -> Any:
    """Each sample is a structure in dynamics, whose atoms go to and fro. `only_native` skips the Python."""
    if "forces" not in work.model.outputs or set(work.model.inputs) - {"species", "position", "cell"}:
        return None
    from ase import Atoms

    species = [np.ravel(x.get("species", [1] * len(x["position"]))).tolist() for x in work.samples]
    structures = [Atoms(own, x["position"]) for own, x in zip(species, work.samples, strict=True)]
    for atoms in structures:
        atoms.calc = emlpc.Calculator(work.model, work.weights, engine="native")
    moves = cycle([1e-4, -1e-4])

    def call() -> None:
        move = next(moves)
        for atoms in structures:
            atoms.positions[0] += move
            atoms.get_forces()

    if not only_native:
        return call
    call()
    repeated = [moving for atoms in structures for moving in atoms.calc._members[0]._moving.values()]
    calls = [[*moving._calls.values()][-1] for moving in repeated if moving]
    return calls and (lambda: [one() for one in calls])


def _built(work: Workload, target: str) -> Path:
    folder = Path(_FOLDER.name, next(_names))
    for name, content in pipeline.emit(work.graph, target, trained=work.weights).items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    return folder


def c_package(work: Workload) -> Any:
    folder = _built(work, "c")
    command = ["cc", "-O2", "-march=native", "-shared", "-fPIC", "model.c", "-o", "model.so", "-lm"]
    subprocess.run(command, cwd=folder, check=True)
    library = ctypes.CDLL(str(folder / "model.so"))
    library.model_workspace_bytes.restype = ctypes.c_size_t
    if not work.interface.sets:
        given = [work.flat(work.rows), np.empty((work.rows, work.model.output_rep.size), np.float32)]
        arguments = [*(ctypes.c_void_p(x.ctypes.data) for x in given), ctypes.c_size_t(work.rows)]
    else:
        samples = samples_of(work.interface, work.samples)
        arrays, _ = Signature(work.interface).sorted_by_target(arrays_of(work.interface, samples))
        members = {"samples": samples.size} | {
            f"{name}_count": samples.rows(name) for name in samples.offsets
        }
        members |= {name.replace(".", "_") if "." in name else f"in_{name}": x for name, x in arrays.items()}
        members |= {
            f"out_{k}": np.zeros((samples.rows(x.per), x.size)) for k, x in work.interface.outputs.items()
        }
        fields = re.findall(r"^  (size_t|const \w+|float) \*?(\w+);$", (folder / "model.h").read_text(), re.M)
        types = {"size_t": np.uintp, "const int32_t": np.int32}
        given = [np.array(members[name], types.get(kind, np.float32), order="C") for kind, name in fields]
        words = [x.ctypes.data if x.ndim else int(x) for x in given]
        arguments = [(ctypes.c_size_t * len(words))(*words)]
    workspace = ctypes.create_string_buffer(library.model_workspace_bytes(arguments[-1]))
    call = partial(library.model_apply, *arguments, workspace)
    if call() and work.interface.sets:
        raise SystemExit("the C package refused the batch")
    call.arrays = given  # which must outlive it
    return call


def _jax_inputs(work: Workload, rows: int) -> Any:
    import jax

    return jax.device_put(work.model.batch(work.samples) if work.interface.sets else work.flat(rows))


def jax_package(work: Workload) -> Any:
    import jax

    weights, x = jax.device_put(work.weights), _jax_inputs(work, work.rows)
    return lambda: jax.block_until_ready(work.model.apply(weights, x))


def _torch(work: Workload, rows: int) -> tuple[Any, Any]:
    """The module and its input."""
    import torch

    torch.set_num_threads(1)
    sys.path.append(_FOLDER.name)
    invalidate_caches()
    package = import_module(_built(work, "torch").name)
    return package.Model(), package.batch(work.samples) if work.interface.sets else torch.tensor(
        work.flat(rows)
    )


def torch_package(work: Workload) -> Any:
    module, x = _torch(work, work.rows)
    return partial(module.eval().requires_grad_(False), x)


def onnx_package(work: Workload) -> Any:
    """Its buffers are bound beforehand, as the C package's are."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(_built(work, "onnx") / "model.onnx", options)
    if work.interface.sets:
        feed = {k: (x.float() if x.is_floating_point() else x).numpy() for k, x in _torch(work, 0)[1].items()}
    else:
        feed = {"x": work.flat(work.rows)}
    binding = session.io_binding()
    for port in session.get_inputs():
        binding.bind_cpu_input(port.name, feed[port.name])
    for port in session.get_outputs():
        binding.bind_output(port.name)
    return partial(session.run_with_iobinding, binding)


def train(engine: str, work: Workload, is_start: bool = False) -> Any:
    """A start is a whole run of one short epoch, with the default settings."""
    if is_start:
        data, options = work.labelled(_SHORT_EPOCH * work.batch), {"batch": work.batch, "trust_labels": True}
        return partial(emlpc.fit, work.model, data, epochs=1, engine=engine, progress=False, **options)
    steps = int(np.clip(_NUMBERS // (work.numbers * work.batch), 2, _MOST_STEPS))
    data = work.labelled(2 * work.batch)
    return fit_turns(work.model, data, engine, steps, batch=work.batch, trust_labels=True)


def optax_loop(is_native: bool, work: Workload) -> Any:
    import jax

    from benchmarks.adam import adam_step

    apply = (work.model.native() if is_native else work.model).apply

    def loss(weights: Any, x: Any) -> Any:
        return sum((y**2).mean() for y in jax.tree.leaves(apply(weights, x)))

    return adam_step(loss, work.weights, _jax_inputs(work, work.batch), _RATE)


def torch_loop(work: Workload) -> Any:
    import torch

    module, x = _torch(work, work.batch)
    optimiser = torch.optim.Adam(module.parameters(), _RATE, fused=True)

    def step() -> None:
        optimiser.zero_grad()
        found = module(x)
        sum(y.square().mean() for y in (found.values() if work.interface.sets else [found])).backward()
        optimiser.step()

    return step


Contender = Callable[[Workload], Any]

# The first two of each kind are the engines.
RUNNING: dict[str, Contender] = {
    "predict": partial(predict, "native"),
    "predict-jax": partial(predict, "jax"),
    "bind": bind,
    "calculator": calculator,
    "calculator-native": partial(calculator, only_native=True),
    "c": c_package,
    "jax": jax_package,
    "torch": torch_package,
    "onnx": onnx_package,
}
TRAINING: dict[str, Contender] = {
    "train": partial(train, "native"),
    "train-jax": partial(train, "jax"),
    "optax": partial(optax_loop, False),
    "optax-native": partial(optax_loop, True),
    "torch-step": torch_loop,
}
