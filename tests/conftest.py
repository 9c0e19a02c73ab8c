import pytest
from hypothesis import HealthCheck, settings

from tests.support.needs import path_from_environment

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("seeded")


def pytest_configure(config):
    config.addinivalue_line("markers", "gpu: needs a real NVIDIA GPU")


@pytest.fixture(scope="session")
def shared_data():
    return path_from_environment("YOLOV7SD_TEST_DATA", "the folder of test datasets and videos")


@pytest.fixture(autouse=True)
def private_cache(tmp_path_factory, monkeypatch):
    """Keep engines and compiled kernels out of the user's own cache."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
