import pytest


@pytest.fixture(autouse=True)
def cache_folder(tmp_path, monkeypatch):
    """No test reads what another run stored."""
    monkeypatch.setenv("EMLPC_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"
