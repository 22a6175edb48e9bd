from argparse import Namespace
from pathlib import Path

from emlpc.cli import verify

Path("m.emlp").write_text("model M over O(3) {\n  input x: V\n  output y: Scalar = log(-1 - 0*norm(x))\n}")
verify.run(Namespace(file="m.emlp", model=None, defines=[], include=[], dtype="float64"))
