from pathlib import Path

import emlpc

Path("notes.pth").write_text("Trained on Tuesday.\n", "utf-8")
emlpc.import_model("notes.pth")
