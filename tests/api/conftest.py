import pytest

from gearstick.algorithms import Context
from gearstick.api import policies


@pytest.fixture
def uncompiled(monkeypatch):
    """Agents act in plain PyTorch, which is quicker where each acts only a few times."""
    monkeypatch.setattr(policies, "Context", lambda seed, device, compile: Context(seed, device, compile=False))
