"""The C target."""

from emlpc.backends.c.standalone import library
from emlpc.backends.target import Build, Package, Target
from emlpc.lower.program import Lowering


def emit(build: Build) -> Package:
    built = library(build.graph, build.scalers, build.trained, build.name, build.dtype)
    return Package(
        built.files, {"constant_bytes": built.constant_bytes, "workspace_bytes": built.workspace_bytes}
    )


TARGET = Target(Lowering(), emit, options=("dtype",), holds_weights=True)
