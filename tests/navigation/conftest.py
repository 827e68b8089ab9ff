import pytest
from theatre import Theatre


@pytest.fixture
def theatre(model, tmp_path):
    """A recording server without sockets, whose two balls are registered and trusted, with a plan and landmarks."""
    with Theatre(model, tmp_path / "cases", record=True) as own:
        own.prepare()
        yield own
