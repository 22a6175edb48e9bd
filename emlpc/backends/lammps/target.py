"""The LAMMPS target."""

from dataclasses import replace

from emlpc.backends.c import target as c
from emlpc.backends.lammps.potential import library
from emlpc.backends.target import Build, Package


def emit(build: Build) -> Package:
    return Package(library(build.graph, build.scalers, build.trained, build.name, build.dtype).files)


TARGET = replace(c.TARGET, emit=emit, made_by_user=("libkim-api-portable-model.so",))
