"""The PyTorch target: a package with an `nn.Module` that imports only torch and numpy."""

from functools import partial

from emlpc.backends.target import Build, Package, Target
from emlpc.backends.torch.printer import files
from emlpc.lower.contractions import PYTORCH
from emlpc.lower.costs import Layout
from emlpc.lower.couplings import expand_couplings
from emlpc.lower.program import Lowering
from emlpc.lower.regroup import fold_products

LOWERING = Lowering(
    layout=Layout.batch_first,  # so a product for each sample is one `bmm`
    tensor_passes=(partial(expand_couplings, machine=PYTORCH), fold_products),
)


def emit(build: Build) -> Package:
    return Package(files(build.program(LOWERING), build))


TARGET = Target(LOWERING, emit)
