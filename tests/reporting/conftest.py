import pytest

from tests.training.quick import skip_slow_parts


@pytest.fixture(autouse=True)
def _quick(monkeypatch):
    skip_slow_parts(monkeypatch)
