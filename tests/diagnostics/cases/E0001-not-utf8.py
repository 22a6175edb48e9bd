from pathlib import Path

from emlpc.syntax import read_source

Path("latin.emlp").write_bytes("# Schönflies symbols\n".encode("latin-1"))
read_source("latin.emlp")
