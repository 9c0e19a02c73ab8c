import pytest

from tests.support.datasets import write_yolo


@pytest.fixture(scope="session")
def blocks(tmp_path_factory):
    """A dataset of red and green blocks that a network learns in seconds."""
    return write_yolo(tmp_path_factory.mktemp("blocks"), train=32, val=8)
