from pathlib import Path

import emlpc
from tests.importers.files import nequix

made = nequix()
made.contents[0]["hidden_irreps"] = "4x0e + 4x1e"
emlpc.import_model(made.write(Path("axial.nqx")))
