"""The LAMMPS target without LAMMPS: which models it takes, and its C code on ranks that are threads."""

import ctypes as ct
import re
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import numpy as np
import pytest
from scipy.spatial import KDTree

import emlpc
from emlpc import pipeline
from emlpc.backends.lammps.locality import LocalEnergy
from emlpc.backends.lammps.shells import Shells
from emlpc.backends.lammps.species import ELEMENTS, species_codes
from emlpc.cli.main import main
from emlpc.diagnostics import CompileError
from emlpc.ir import blocks
from emlpc.ir.block_rules import first_misfit
from emlpc.verify import perturbed
from tests.targets.c_programs import STRICT, any_compiler, run, write
from tests.targets.lammps_models import (
    DEEP,
    DEEP_TOTAL,
    INPUTS,
    ONE_LAYER,
    OPPOSITES,
    SPECIES,
    TABULATED,
    ase,
    by_ase,
    potential,
    require_agreement,
    scaled,
    structure,
)

neighbor_list = pytest.importorskip("ase.neighborlist").neighbor_list


def test_each_layer_is_computed_on_the_smallest_shell_that_serves():
    graph = potential(DEEP, DEEP_TOTAL).network.graph
    shells = Shells(LocalEnergy(graph, "energy"), exchanges=False)
    assert first_misfit(shells.graph) is None
    pools = [block.op.per for block in shells.graph.blocks if isinstance(block.op, blocks.Pool)]
    lists = {shells.lists[int(name.removeprefix("Edge"))][:2] for name in pools if name.startswith("Edge")}
    assert lists == {(2, 2.6), (1, 1.9), (0, 2.6), (0, 1.9)}
    assert shells.reach == pytest.approx(2.6 + 1.9 + 2.6)


@pytest.mark.parametrize(
    ("body", "total", "reason"),
    [
        ("", "tanh(sum(e, Atom))", "stops being a plain sum"),
        ("", "mean(e, Atom)", "stops being a plain sum"),
        ("", "sum(e, Atom) + param(Scalar)", "stops being a plain sum"),
        ("", "sum(e, Atom)*sum(e, Atom)", "stops being a plain sum"),
        ("", "sum(e*sum(e, Atom), Atom)", "each atom reads all the others"),
        ("", "sum(attention(e, e, e, Atom), Atom)", "each atom reads all the others"),
        ("set Near = nearest(position, 3)", "sum(sum(source(e, Near), Near), Atom)", "`Near` is `nearest`"),
        ("set All = pairs(Atom)", "sum(sum(source(e, All), All), Atom)", "`All` is `pairs`"),
        ("input charge: Scalar per Atom", "sum(e*charge, Atom)", "the input `charge`"),
        ("", "sum(e, Atom)*volume(cell)", "the input `cell`"),
    ],
)
def test_a_model_that_ranks_cannot_share_is_refused(body, total, reason):
    with pytest.raises(CompileError, match=reason):
        pipeline.emit(potential(f"{ONE_LAYER}\n{body}", total).network.graph, "lammps")


def test_an_energy_that_reads_the_positions_themselves_is_refused():
    model = emlpc.compile_source("""model M over O(3) {
      set Atom
      input position: Point(V) per Atom
      set Bond = neighbours(position, 2.6)
      output energy: Scalar = sum(sum(inner(offsets(Bond)), Bond)*norm(position - mean(position, Atom)), Atom)
    }""")
    with pytest.raises(CompileError, match="`position` itself"):
        pipeline.emit(model.network.graph, "lammps")


def test_forces_that_are_not_the_gradient_are_refused():
    model = potential(ONE_LAYER, forces="-1.001*grad(energy, position)")
    with pytest.raises(CompileError, match=r"`forces` is not `-grad(.|\n)*--outputs energy"):
        pipeline.emit(model.network.graph, "lammps")
    assert "kim_model.c" in pipeline.emit(model.only("energy").network.graph, "lammps")


def test_an_energy_that_changes_under_rotation_is_marked():
    turning = "let e = linear(tanh(linear(sum(offsets(Bond)*radial[0], Bond), 3*Scalar) + h), Scalar)"
    for body, mark in (turning, b"HAS_TORQUE 1"), (ONE_LAYER, b"HAS_TORQUE 0"):
        graph = potential(body, group='PointGroup("4mm")').only("energy").network.graph
        assert mark in pipeline.emit(graph, "lammps")["potential.h"]


def test_a_new_build_removes_the_library_that_was_compiled_from_the_old_one(tmp_path):
    model, saved, folder = potential(ONE_LAYER), tmp_path / "saved.safetensors", tmp_path / "built"
    model.save(saved, perturbed(model, np.random.default_rng(0), np.float32))
    command = ["build", str(saved), "--target", "lammps", "-o", str(folder)]
    assert main(command) == 0
    compiled = re.findall(r"^(\S+\.s?o):", (folder / "Makefile").read_text(), re.M)
    write(folder, dict.fromkeys(compiled, b"old weights") | {"notes.txt": b"mine"})
    assert main(command) == 0
    assert (folder / "notes.txt").exists() and compiled and not any((folder / x).exists() for x in compiled)


def test_labels_become_the_names_of_species():
    def codes(labels):
        return species_codes(LocalEnergy(potential(ONE_LAYER, labels=labels).network.graph, "energy"))

    assert ase.data.chemical_symbols[1:] == ELEMENTS
    assert codes([8, 1]) == {"O": 0, "H": 1}
    assert codes(["*/ bead", "Si", "tail"]) == {"user01": 0, "Si": 1, "user02": 2}
    with pytest.raises(CompileError, match="21 labels"):
        codes([f"bead{k}" for k in range(21)])


_STEP = """#include "potential.c"
__attribute__((visibility("default")))
int step(const struct particles *given, const struct ranks *ranks, int32_t *particle_of, double *out) {
  struct work *const work = potential_new();
  if (potential_list(work, given, ranks != NULL)) return 1;
  memcpy(particle_of, work->particle_of, work->atoms * sizeof(int32_t));
  if (potential_run(work, given, ranks, 1)) return 1;
  for (size_t atom = 0; atom < (ranks ? work->shell_sizes[0] : work->atoms); atom++) {
    out[10 * atom] = atom < work->shell_sizes[0] ? work->energies[atom] : 0;
    memcpy(out + 10 * atom + 1, work->tallies + 9 * atom, 9 * sizeof(double));
  }
  potential_free(work);
  return 0;
}
"""
_NEIGHBOURS = ct.CFUNCTYPE(ct.c_int, ct.c_void_p, ct.c_int, ct.POINTER(ct.c_int), ct.POINTER(ct.c_void_p))
_EXCHANGE = ct.CFUNCTYPE(None, ct.c_void_p, ct.c_void_p, ct.c_size_t, ct.c_size_t)
_LARGEST = ct.CFUNCTYPE(ct.c_int, ct.c_void_p, ct.c_int)


def struct(*values):
    """A C struct of these values, by reference. An array or None is a pointer."""
    kinds = {int: ct.c_int, float: ct.c_double, np.ndarray: ct.c_void_p, type(None): ct.c_void_p}
    fields = [(f"field{k}", kinds.get(type(x), type(x))) for k, x in enumerate(values)]
    addresses = (x.ctypes.data if isinstance(x, np.ndarray) else x for x in values)
    return ct.byref(type("Struct", (ct.Structure,), {"_fields_": fields})(*addresses))


class MockRanks:
    """Threads that each own a slab of the cell, and exchange rows through an array of all the atoms.

    `largest` has the numbers that they agreed on in the last call, and `exchanged` counts its exchanges.
    """

    def __init__(self, model, folder, dtype):
        self.model, self.params = model, perturbed(model, np.random.default_rng(0), np.float32)
        files = pipeline.emit(model.network.graph, "lammps", model.network.scalers, self.params, dtype=dtype)
        write(folder, files | {"step.c": _STEP.encode()})
        options = "-O0", "-shared", "-fPIC", "-fvisibility=hidden", *STRICT
        run(any_compiler(), *options, folder / "step.c", "-o", folder / "step.so", "-lm")
        self.step = ct.CDLL(str(folder / "step.so")).step

    def __call__(self, atoms, ranks, reach=None):
        """The results, for `require_agreement`. With a `reach`, ranks have shells and do not talk."""
        self.barrier, self.posted = Barrier(ranks, timeout=60), [None] * ranks
        self.largest, self.exchanged = [], 0
        owners = (atoms.get_scaled_positions()[:, 0] * ranks).astype(int)
        with ThreadPoolExecutor(ranks) as pool:
            each = sum(pool.map(lambda rank: self._rank(atoms, owners == rank, rank, reach), range(ranks)))
        virials = -each[:, [4, 5, 6, 9, 8, 7]]
        return each[:, 0].sum(), virials.sum(0) / atoms.get_volume(), each[:, 1:4], each[:, 0], virials

    def _gathered(self, rank, value):
        self.posted[rank] = value
        self.barrier.wait()
        values = list(self.posted)
        self.barrier.wait()
        return values

    def _rank(self, atoms, is_own, rank, reach):
        own, (i, j, shifts) = np.flatnonzero(is_own), neighbor_list("ijS", atoms, reach or 2.8)
        images = np.unique(np.c_[j, shifts][is_own[i]], axis=0)
        images = images[images[:, 1:].any(1) | ~is_own[images[:, 0]]]
        tags, shifts = np.r_[own, images[:, 0]], np.r_[np.zeros((len(own), 3)), images[:, 1:]]
        positions, particles = atoms.positions[tags] + shifts @ atoms.cell.array, np.arange(len(tags))
        near = [np.int32([k for k in found if k != n]) for n, found in enumerate(_within(positions, 2.8))]
        particle_of, out = np.full(len(tags), -1, np.int32), np.zeros((len(tags), 10))

        def neighbours(_, particle, count, first):
            count[0], first[0] = len(near[particle]), near[particle].ctypes.data
            return 0

        def exchange(read, written):
            def call(_, address, width, size):
                which = tags[particle_of[particle_of >= 0]]
                memory = (ct.c_char * (len(which) * width * size)).from_address(address)
                rows, total = (
                    np.frombuffer(memory, f"f{size}").reshape(-1, width),
                    np.zeros((len(atoms), width)),
                )
                np.add.at(total, which[read], rows[read])
                rows[written] = sum(self._gathered(rank, total))[which[written]]
                self.exchanged += rank == 0

            return _EXCHANGE(call)

        def largest(_, number):
            found = max(self._gathered(rank, number))
            if rank == 0:
                self.largest.append(found)
            return found

        mine, ghosts = slice(len(own)), slice(len(own), None)
        calls = (
            exchange(mine, ghosts),
            exchange(slice(None), mine),
            _LARGEST(largest),
            _NEIGHBOURS(neighbours),
        )
        stands_for = np.int32(np.where(is_own[tags], np.searchsorted(own, tags), particles))
        labels, contributes = (
            np.int32([SPECIES.index(atoms[k].symbol) for k in tags]),
            np.int32(particles < len(own)),
        )
        given = (
            len(tags),
            labels,
            contributes,
            None if reach else stands_for,
            positions,
            1.0,
            1.0,
            None,
            calls[3],
            -1,
        )
        assert not self.step(
            struct(*given), None if reach else struct(None, *calls[:3]), particle_of.ctypes, out.ctypes
        )
        each, listed = np.zeros((len(atoms), 10)), particle_of >= 0
        np.add.at(each, tags[particle_of[listed]], out[listed])
        return each

    def require_agreement(self, atoms, tolerance, *layouts):
        wanted = by_ase(self.model, self.params, atoms)
        for layout in layouts:
            require_agreement(self(atoms, *layout), wanted, atoms.get_volume(), tolerance)


def _within(positions, distance):
    return KDTree(positions).query_ball_point(positions, distance) if len(positions) else []


@pytest.fixture(scope="module")
def deep(tmp_path_factory):
    return MockRanks(scaled(potential(DEEP, DEEP_TOTAL)), tmp_path_factory.mktemp("deep"), "float64")


@pytest.mark.parametrize("name", ["triclinic", "thinner than the cutoff", "an empty rank"])
def test_ranks_that_exchange_and_ranks_with_shells_agree_with_ase(deep, name):
    deep.require_agreement(structure(name), 1e-10, (2, 2.6 + 1.9 + 2.6), (1,), (3,))
    assert deep.exchanged > 4


def test_ranks_agree_on_their_tables_even_if_one_has_no_atoms(tmp_path):
    ranks, atoms = MockRanks(potential(TABULATED), tmp_path, "float32"), structure("triclinic")
    atoms.set_cell(atoms.cell.array * [[1.6], [1], [1]])
    ranks.require_agreement(atoms, 1e-5, (3,))
    assert len(ranks.largest) > 1 and ranks.largest[-1] == 0  # the busiest rank's count, and then each guard


def test_inputs_take_their_defaults(tmp_path):
    ranks = MockRanks(scaled(potential(INPUTS), ("species", "head")), tmp_path, "float64")
    ranks.require_agreement(structure("slab"), 1e-10, (2,), (1, 5.2))


def test_an_opposite_edge_may_belong_to_another_rank(tmp_path):
    ranks = MockRanks(scaled(potential(OPPOSITES)), tmp_path, "float64")
    ranks.require_agreement(structure("thinner than the cutoff"), 1e-10, (2,), (1, 3 * 2.6))
