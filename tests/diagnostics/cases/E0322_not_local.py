import emlpc
from emlpc import pipeline

model = emlpc.compile_source("""model M over O(3) {
  set Atom
  input position: Point(V) per Atom
  set Bond = neighbours(position, 3.0)
  let density = sum(exp(-norm(offsets(Bond))), Bond)
  output energy: Scalar = tanh(sum(density, Atom))
}""")
pipeline.emit(model.network.graph, "lammps")
