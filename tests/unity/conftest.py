import pytest

from tests.unity.builds import Build


@pytest.fixture
def build(tmp_path):
    return Build(tmp_path / "my build")
