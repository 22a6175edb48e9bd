"""A potential's results through the NumPy interpreter, which compiles nothing and so is quick."""

from ase.stress import full_3x3_to_voigt_6_stress

from emlpc.data.reading import Reading, read
from emlpc.inference.running import Runner
from emlpc.ir.interpreter import interpret
from emlpc.lower.program import lower


def interpreted(model, params, structures):
    """Each structure's energy, energies, forces and stress, in float64."""
    runner = Runner(model, params, "native")
    program, runner.dtype = lower(model.network.graph), "float64"
    runner._forward = lambda arrays: interpret(program, params, arrays, "float64")
    found = runner(read(structures, model, Reading(), "predicting"))
    results = [found.part(k, k + 1).columns for k in range(len(structures))]
    return [
        {**x, "energy": x["energy"].item(), "stress": full_3x3_to_voigt_6_stress(x["stress"].reshape(3, 3))}
        for x in results
    ]
