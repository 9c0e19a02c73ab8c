import pytest

from networks.checkpoint import save_checkpoint
from tests.networks.helpers import lively_network
from tests.support.stand_ins import cpu_kernels, pretend_gpu  # noqa: F401


@pytest.fixture(scope="session")
def tiny_network():
    return lively_network("yolov7-tiny")


@pytest.fixture
def checkpoint(tiny_network, tmp_path):
    save_checkpoint(tiny_network, tmp_path / "best.safetensors")
    return tmp_path / "best.safetensors"
