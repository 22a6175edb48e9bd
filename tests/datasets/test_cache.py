"""Converted data is mapped from disk, is converted once, and is never stale."""

import os
from pathlib import Path

import numpy as np
import pytest

import emlpc
from emlpc.data import cache, conversion, formats, storage
from emlpc.data.reading import Reading, read
from tests.training.samples import PULLS, compiled, molecules, save_molecules


@pytest.fixture(autouse=True)
def conversions(tmp_path, monkeypatch):
    """The files that have been parsed. Every limit is low, so that a little data takes the way of a lot."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("EMLPC_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(cache, "_LEAST_BYTES", 0)
    monkeypatch.setattr(storage, "_MOST_HELD", 500)
    monkeypatch.setattr(conversion, "_MOST_EDGES", 64)
    save_molecules("d.npz", molecules(40))
    parsed, parse = [], formats.read
    monkeypatch.setattr(formats, "read", lambda data, request: parsed.append(data) or parse(data, request))
    return parsed


def contents(source=PULLS, data="d.npz", **options):
    samples = read(data, compiled(source), Reading(**options)).whole
    return {name: values.tolist() for name, values in {**samples.columns, **samples.offsets}.items()}


def test_a_second_run_maps_what_one_sample_at_a_time_gives(conversions):
    first, second = contents(), contents()
    assert conversions == ["d.npz"] and first == second
    assert not read("d.npz", compiled(PULLS)).whole.columns["x"].flags.writeable
    alone = [contents(data=[sample]) for sample in molecules(40)]
    for name in "kind", "x", "forces", "Bond.source", "Bond.target":
        assert first[name] == [row for sample in alone for row in sample[name]]
    assert np.diff(first["Bond"]).tolist() == [sample["Bond"][1] for sample in alone]


def test_a_changed_file_model_or_option_is_converted_again():
    first, before = contents(), os.stat("d.npz")
    assert contents(scale={"energy": 2})["energy"] == (2 * np.array(first["energy"])).tolist()
    assert contents(PULLS.replace("2.0", "1.0"))["Bond"][-1] < first["Bond"][-1]
    save_molecules("d.npz", [sample | {"energy": 7.0} for sample in molecules(40)])
    os.utime("d.npz", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert os.path.getsize("d.npz") == before.st_size and contents()["energy"] == [[7]] * 40


@pytest.mark.parametrize(
    "damage", [lambda x: x[: len(x) // 2], lambda x: x[:-99] + b"?" + x[-98:], lambda _: b""]
)
def test_a_damaged_entry_is_made_again(damage, conversions):
    first = contents()
    [entry] = Path("cache/data").iterdir()
    entry.write_bytes(damage(entry.read_bytes()))
    assert contents() == contents() == first and len(conversions) == 2


def test_an_interrupted_conversion_leaves_nothing(monkeypatch):
    def interrupted(self, file, notes):
        file.write(b"half")
        raise KeyboardInterrupt

    monkeypatch.setattr(storage.Collector, "write", interrupted)
    with pytest.raises(KeyboardInterrupt):
        contents()
    assert not list(Path("cache/data").iterdir())


def test_a_file_that_changes_while_it_is_read_is_not_kept(monkeypatch):
    add = storage.Collector.add
    monkeypatch.setattr(storage.Collector, "add", lambda *args: os.utime("d.npz", (1, 1)) or add(*args))
    contents()
    assert not list(Path("cache/data").iterdir())


def test_a_cache_that_cannot_be_written_is_no_error(monkeypatch):
    wanted = contents()
    monkeypatch.setenv("EMLPC_CACHE_DIR", "d.npz/cache")
    assert contents() == wanted


def test_the_limit_on_edges_is_for_a_sample(monkeypatch):
    counts = np.diff(contents()["Bond"])
    monkeypatch.setattr(conversion.Limit, "current", property(lambda _: limit))
    limit = int(counts.max())
    assert sum(counts) > limit and np.array_equal(np.diff(contents()["Bond"]), counts)
    limit -= 1
    with pytest.raises(emlpc.CompileError, match=f"sample {counts.argmax()} .*the limit is"):
        contents()


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="there is no device that is always full")
def test_a_full_disk_is_no_error(monkeypatch):
    wanted = contents()
    monkeypatch.setattr(storage, "TemporaryFile", lambda buffering, **_: open("/dev/full", "r+b", buffering))  # noqa: SIM115
    assert contents(data=molecules(40)) == wanted
