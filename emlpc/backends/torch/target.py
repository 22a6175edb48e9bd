"""The PyTorch target: a package with an `nn.Module` that imports only torch and numpy."""

from emlpc.backends.target import Build, Package, Target
from emlpc.backends.torch.printer import files
from emlpc.lower.contractions import PYTORCH
from emlpc.lower.eager.choices import eager_lowering

LOWERING = eager_lowering(PYTORCH)


def emit(build: Build) -> Package:
    return Package(files(build.program(LOWERING), build))


TARGET = Target(LOWERING, emit)
