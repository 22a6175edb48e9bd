"""Compiling each kernel only once, though a model's programs have most of theirs in common.

A compiler takes too long to start for each kernel to be a file of its own. So those that are new are compiled
together as a few *packs*, and an index in the cache lists the kernels of the latest packs.
"""

import json
from collections.abc import Mapping

from emlpc.system.cache import Cache
from emlpc.system.cores import cores

_LENGTH = 60_000  # characters of kernels that are worth a compiler of their own
_LEAST_USE = 0.05  # of a pack's characters; the rest is linked too, and never runs
_MOST_LISTED = 20_000  # kernels


class Packs:
    """The index under `key`. Two processes that write it at once may lose a pack, which is compiled again."""

    def __init__(self, cache: Cache, key: bytes) -> None:
        self._cache, self._key = cache, key

    def split(self, kernels: Mapping[str, str]) -> tuple[list[bytes], list[dict[str, str]]]:
        """Return the objects that have some of these definitions, and the rest as packs for the cores."""
        missing, objects = dict(kernels), []
        for key, length, names in self._listed():
            found = missing.keys() & names
            is_useful = sum(len(missing[name]) for name in found) >= _LEAST_USE * length
            if is_useful and (content := self._cache.get(bytes.fromhex(key))):
                objects.append(content)
                missing = {name: text for name, text in missing.items() if name not in found}
        lengths = [0] * min(cores(), 1 + sum(map(len, missing.values())) // _LENGTH)
        packs: list[dict[str, str]] = [{} for _ in lengths]
        for name, text in sorted(missing.items(), key=lambda kernel: -len(kernel[1])):
            shortest = lengths.index(min(lengths))
            packs[shortest][name] = text
            lengths[shortest] += len(text)
        return objects, [pack for pack in packs if pack]

    def add(self, packs: Mapping[bytes, Mapping[str, str]]) -> None:
        """List these packs, whose objects are in the cache under their keys."""
        new = [(key.hex(), sum(map(len, pack.values())), list(pack)) for key, pack in packs.items()]
        kept, room = [], _MOST_LISTED
        for entry in (*new, *self._listed()):
            kept += [entry] * (room > 0)
            room -= len(entry[2])
        if new:
            self._cache.put(self._key, json.dumps(kept).encode())

    def _listed(self) -> list[tuple[str, int, list[str]]]:
        return json.loads(self._cache.get(self._key) or "[]")
