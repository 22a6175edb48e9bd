import pytest

from emlpc.ir import checking

checking.ENABLED = True


@pytest.fixture(autouse=True, scope="session")
def own_cache(tmp_path_factory):
    """No test reads or writes the user's cache of solves."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("EMLPC_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        yield
