"""A built C library inside a program of its own. Each array is a heap block of exactly its size."""

import re
import shutil
import subprocess
from functools import cache

import numpy as np
import pytest

from emlpc import pipeline
from emlpc.backends.interface import interface_of
from emlpc.samples.joining import arrays_of, samples_of

STRICT = ("-std=c11", "-Wall", "-Wextra", "-pedantic", "-Werror")
SANITIZED = ("-fsanitize=address,undefined,float-cast-overflow", "-fno-sanitize-recover=all")

# The workspace starts at an odd address, and it and the outputs start full of NaN.
_START = """
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include "model.h"
static void *blocks[256];
static int block_count;
static char *fresh(size_t bytes) { return memset(blocks[block_count++] = malloc(bytes), 255, bytes); }
static long long number(void) { long long n; return fread(&n, sizeof n, 1, stdin) ? n : 0; }
static void *array(size_t *bytes) {
  const long long n = number();
  char *const data = n > 0 ? fresh(n) : NULL;
  *bytes = data ? fread(data, 1, n, stdin) : 0;
  return data;
}
int main(void) {
  size_t bytes;
"""
_FLAT = """
  const size_t rows = number();
  const void *x = array(&bytes);
  void *y = array(&bytes);
  if (model_workspace_bytes(1) != MODEL_WORKSPACE_BYTES) return 1;
  model_apply(x, y, rows, fresh(1 + model_workspace_bytes(rows)) + 1);
  if (y) fwrite(y, 1, bytes, stdout);
"""
_END = "while (block_count) free(blocks[--block_count]);\nreturn 0;\n}\n"


def tool(name):
    return shutil.which(name) or pytest.skip(f"{name} is not installed")


def any_compiler():
    return shutil.which("gcc") or tool("clang")


def run(*command, **options):
    """Anything on stderr is a failure."""
    done = subprocess.run([str(word) for word in command], capture_output=True, **options)
    assert (done.returncode, done.stderr.decode()[:3000]) == (0, "")
    return done.stdout


@cache
def has_sanitizers(compiler):
    command = [compiler, *SANITIZED, "-x", "c", "-", "-o", "/dev/null"]
    return subprocess.run(command, input=b"int main(void) { return 0; }", capture_output=True).returncode == 0


def sanitized(compiler):
    return SANITIZED if has_sanitizers(compiler) else pytest.skip(f"{compiler} has no sanitizers")


def write(folder, files):
    folder.mkdir(exist_ok=True)
    for name, content in files.items():
        (folder / name).write_bytes(content)


def _packed(value):
    if isinstance(value, int):
        return np.uint64(value).tobytes()
    return _packed(0) if value is None else _packed(value.nbytes) + value.tobytes()


class CProgram:
    def __init__(self, folder, model, params, dtype="float32", flags=("-O0",), compiler=None):
        self.graph, self.dtype, self.path = model.network.graph, np.dtype(dtype), folder / "program"
        self.interface = interface_of(self.graph)
        files = pipeline.package(self.graph, "c", model.network.scalers, params, dtype=dtype).files
        self.header = files["model.h"].decode()
        self.members = re.findall(r"^  (size_t|const \w+|float|double) \*?(\w+);$", self.header, re.M)
        main = _START + (self._batch_main() if self.members else _FLAT) + _END
        write(folder, files | {"main.c": main.encode()})
        sources = folder / "model.c", folder / "main.c"
        run(compiler or any_compiler(), *STRICT, *flags, *sources, "-o", self.path, "-lm")

    def _batch_main(self):
        reads, writes = [], []
        for kind, name in self.members:
            reads.append(f"batch.{name} = {'number()' if kind == 'size_t' else 'array(&bytes)'};")
            if name.startswith("out_"):
                reads.append(f"const size_t {name} = bytes;")
                writes.append(f"if ({name}) fwrite(batch.{name}, 1, {name}, stdout);")
        call = "putchar(model_apply(&batch, fresh(1 + model_workspace_bytes(&batch)) + 1));"
        return "\n".join(["model_batch batch;", *reads, call, *writes, ""])

    def __call__(self, x):
        """From flat rows to flat rows."""
        y = np.full((len(x), sum(port.size for port in self.interface.outputs.values())), np.nan, self.dtype)
        given = b"".join(map(_packed, [len(x), x.astype(self.dtype), y]))
        return np.frombuffer(run(self.path, input=given), self.dtype).reshape(y.shape)

    def batch(self, samples, count=None):
        """The struct's members by name, and the arrays that `split` needs, of the first `count` samples."""
        joined = samples_of(self.interface, samples).take(np.arange(len(samples))[:count])
        counts = {name: joined.rows(name) for name in self.interface.sets} | {"batch": joined.size}
        arrays = arrays_of(self.interface, joined)
        members = {"samples": joined.size} | {f"{name}_count": int(n) for name, n in counts.items()}
        members |= {name.replace(".", "_") if "." in name else f"in_{name}": x for name, x in arrays.items()}
        for name, port in self.interface.outputs.items():
            members[f"out_{name}"] = np.full((counts[port.per or "batch"], port.size), np.nan)
        return members, arrays

    def apply(self, members):
        """The name of the status, and the outputs."""
        given = []
        for kind, name in self.members:
            is_array = kind != "size_t" and members[name] is not None
            dtype = np.int32 if "int32_t" in kind else self.dtype
            given.append(_packed(np.asarray(members[name], dtype) if is_array else members[name]))
        printed = run(self.path, input=b"".join(given))
        numbers, outputs = np.frombuffer(printed[1:], self.dtype), {}
        for name in self.interface.outputs:
            shape = np.shape(members[f"out_{name}"]) or (0,)
            outputs[name], numbers = numbers[: np.prod(shape)].reshape(shape), numbers[np.prod(shape) :]
        return re.findall(r"^  MODEL_(\w+)", self.header, re.M)[printed[0]], outputs
