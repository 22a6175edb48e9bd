"""Samples of any size fill bins of one or two shapes, with little padding."""

import numpy as np
import pytest

from emlpc.data.packing import EMPTY, pack
from emlpc.data.sampler import Sampler


def cells(count=2000):
    """Atoms and edges, of cells from 2 to 128 atoms and of several densities."""
    rng = np.random.default_rng(0)
    atoms = rng.choice([2, 4, 12, 16, 24, 54, 128], count, p=[0.3, 0.1, 0.2, 0.1, 0.05, 0.22, 0.03])
    return {"Atom": atoms, "Bond": atoms * rng.integers(24, 30, count)}


@pytest.mark.parametrize("batch", [1, 3, 6, 40, 5000])
def test_each_epoch_holds_each_sample_once_within_the_budgets(batch):
    sizes, rng = np.column_stack([*cells().values()]), np.random.default_rng(1)
    packings = pack(cells(), batch, rng)
    tables = [packing.shuffled(rng) for packing in packings]
    assert len(packings) <= 2
    assert sorted(k for table in tables for k in table[table != EMPTY]) == list(range(len(sizes)))
    for packing, table in zip(packings, tables, strict=True):
        assert (packing.sizes[table].sum(1) <= packing.budget).all()
        for device in range(3):
            assert (
                packing.sizes[table[:, device::3]].sum(1) <= [packing.shape(3)[name] for name in cells()]
            ).all()
    padded = sum(len(packing.table) * packing.budget for packing in packings)
    assert (padded / sizes.sum(0) < (1.15 if batch > 3 else 1.5)).all()


def test_samples_meet_others_in_each_epoch():
    [packing] = pack(cells(), 10, np.random.default_rng(1))

    def companions(seed):
        table = packing.shuffled(np.random.default_rng(seed)).tolist()
        return {(a, b) for row in table for a in row for b in row if EMPTY < a < b}

    assert companions(0) == companions(0)
    assert len(companions(0) & companions(1)) < 0.3 * len(companions(0))


def test_samples_may_be_empty():
    [packing] = pack({"Atom": np.zeros(5, int)}, 2, np.random.default_rng(0))
    assert packing.table.shape == (3, 2)


@pytest.mark.parametrize("counts", [{}, cells(50)], ids=["rows", "sets"])
def test_a_step_is_the_same_wherever_a_run_resumes(counts):
    sampler = Sampler(counts, 50, 7, seed=3)
    steps = range(sampler.steps(epochs=7))
    members, shapes = sampler.members(steps), sampler.shape_numbers(steps)
    assert (np.bincount(members[members != EMPTY]) == 7).all()
    assert np.array_equal(Sampler(counts, 50, 7, seed=3).members(range(19, 31)), members[19:31])
    for name, sizes in counts.items():
        room = np.array([shape[name] for shape in sampler.shapes(1)])[shapes]
        assert (np.append(sizes, 0)[members].sum(1) <= room).all()
