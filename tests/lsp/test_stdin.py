import subprocess
import sys

import pytest

pytest.importorskip("pygls")

# In place of serving, start a Python that reads all the standard input that it inherits.
SCRIPT = """
import subprocess, sys
from emlpc.lsp import server
def start_io(self, stdin, stdout):
    subprocess.run([sys.executable, "-c", "import sys; print('child', repr(sys.stdin.read()))"], check=True)
    print("server", stdin.read())
server.Server.start_io = start_io
server.serve(server.Settings({}, []))
"""


def test_a_child_of_the_server_does_not_inherit_the_editors_pipe():
    """On Windows it would hang as it starts, while the server waits to read that pipe."""
    done = subprocess.run([sys.executable, "-c", SCRIPT], input="hello", capture_output=True, text=True)
    assert (done.stdout.splitlines(), done.stderr) == (["child ''", "server b'hello'"], "")
