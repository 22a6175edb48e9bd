"""Nequix's own calculator, and files of it with random weights."""

import inspect
import shutil
from typing import Any

import jax
import numpy as np
from nequix.calculator import NequixCalculator
from nequix.model import Nequix, save_model


def make(path: str, pretrained: str = "", **settings: Any) -> None:
    """Copy a file, or build one from the default settings and these."""
    if pretrained:
        shutil.copyfile(pretrained, path)
        return
    parameters = inspect.signature(Nequix).parameters.values()
    config = {x.name: x.default for x in parameters if x.default is not x.empty} | settings
    numbers, rng = list(range(94, 0, -1)), np.random.default_rng(0)
    model = Nequix(jax.random.key(0), len(numbers), **config)
    model = jax.tree.map(lambda x: np.asarray(x) + 0.1 * rng.normal(size=x.shape).astype(x.dtype), model)
    save_model(path, model, config | {"atomic_numbers": numbers})


def calculator(path: str, head: None = None, **options: Any) -> NequixCalculator:
    return NequixCalculator(model_path=path, use_kernel=False, **options)
