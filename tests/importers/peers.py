"""Run under an interpreter that has another program: makes its files, and stores its own results for them.

python tests/importers/peers.py FAMILY FOLDER CASES
"""

import json
import sys
from importlib import import_module
from pathlib import Path

import numpy as np
from ase import Atoms
from ase.build import add_adsorbate, bulk, fcc111, molecule

SUFFIXES = {"nequix": ".nqx", "sevennet": ".pth", "mace": ".model"}


def structures():
    """A molecule, a slab, a crystal of many elements, a cell thinner than the cutoff, and a lone atom."""
    slab = fcc111("Pt", (2, 2, 2), vacuum=7.0, periodic=True)
    add_adsorbate(slab, "O", 1.3, "fcc")
    alloy = bulk("Fe", a=3.2, cubic=True).repeat((2, 2, 2))
    alloy.symbols = "HLiCOMgAlSiTiFeCuZrMoAgLaWU"
    alloy.set_cell(alloy.cell @ [[1, 0.1, 0], [0, 0.95, 0.05], [0, 0, 1.05]], scale_atoms=True)
    found = [molecule("CH3CH2OH"), slab, alloy, bulk("NaCl", "rocksalt", a=5.2), Atoms("N")]
    for atoms in found:
        atoms.rattle(0.08, seed=1)
        atoms.info.clear()
    return found


def _in_float64(calculator):
    """In float32, Nequix's own rounding moves some forces by 1e-4 eV/Å. One padding saves compilations."""
    import jax
    import jraph

    def widened(tree):
        return jax.tree.map(lambda x: np.asarray(x, float) if x.dtype == np.float32 else x, tree)

    calculator.model = widened(calculator.model)
    calculator._pad_graph_jax = lambda graph, _: widened(jraph.pad_with_graphs(graph, 24, 1200, 2))
    calculator.calculate = jax.enable_x64(True)(calculator.calculate)
    return calculator


def main(family, folder, cases):
    sys.path.insert(0, str(Path(__file__).parents[2]))
    peer = import_module(f"benchmarks.peers.foundation_{family}")
    for name, settings in json.loads(cases).items():
        path, heads = str(Path(folder, name + SUFFIXES[family])), settings.pop("ask", [None])
        peer.make(path, **settings)
        for head in heads:
            calculator, results = peer.calculator(path, head), {}
            calculator = _in_float64(calculator) if family == "nequix" else calculator
            for k, atoms in enumerate(structures()):
                if not atoms.pbc.any():
                    atoms.set_cell([30, 30, 30])
                    atoms.pbc = True
                atoms.calc = calculator
                results |= {f"energy{k}": atoms.get_potential_energy(), f"forces{k}": atoms.get_forces()}
                results[f"stress{k}"] = atoms.get_stress()
            np.savez(Path(folder, f"{name}.{head}.npz"), **results)


if __name__ == "__main__":
    main(*sys.argv[1:])
