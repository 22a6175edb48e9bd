"""Settings for every test. They are environment variables, so that subprocesses have them too."""

import os
from importlib.metadata import version
from tempfile import TemporaryDirectory

import pytest

from emlpc.ir import checking

checking.ENABLED = True

OLDER_EMITTER = "--xla_cpu_use_fusion_emitters=false --xla_cpu_parallel_codegen_split_count=1"


def pytest_configure(config):
    """The quick tests compile much and run little. `-m slow` leaves XLA as users have it."""
    if config.option.markexpr != "not slow":
        return
    os.environ["JAX_DISABLE_MOST_OPTIMIZATIONS"] = "1"  # LLVM's; XLA still rewrites and fuses
    if version("jaxlib").startswith(("0.8.", "0.9.", "0.10.")):  # XLA aborts on a flag that it lacks
        os.environ.setdefault("XLA_FLAGS", OLDER_EMITTER)
    os.environ["JAX_TRACEBACK_IN_LOCATIONS_LIMIT"] = "0"  # pytest's deep stack, on every op
    os.environ.setdefault("OMP_NUM_THREADS", "1")  # there is a worker for each core already

    # JAX does not write its cache atomically, so each worker has its own, which lasts for one run.
    cache = TemporaryDirectory(prefix="emlpc-xla-")
    config.add_cleanup(cache.cleanup)
    os.environ["JAX_COMPILATION_CACHE_DIR"] = cache.name
    os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"


@pytest.fixture(autouse=True, scope="session")
def own_cache(tmp_path_factory):
    """No test reads or writes the user's cache of solves."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("EMLPC_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        yield
