import pytest


@pytest.fixture(autouse=True)
def own_home(tmp_path, monkeypatch):
    """Ports are reused, so no test may meet the links that another has bound."""
    monkeypatch.setenv("FARSEEK_HOME", str(tmp_path / "home"))


@pytest.fixture
def public(monkeypatch):
    """Made-up names pass as public, with no look-up. Only the stand-in is ever connected to."""

    async def permitted(*_):
        return []

    monkeypatch.setattr("farseek.sources.web.guard.permitted", permitted)
