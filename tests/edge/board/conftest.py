import functools
import logging

import pytest

from tests.support.boards import pretend
from tests.support.stand_ins import cpu_kernels, pretend_cuda, pretend_gpu  # noqa: F401


@pytest.fixture
def machine(monkeypatch, tmp_path):
    """Call with a board's files to be on that board."""
    return functools.partial(pretend, monkeypatch, tmp_path / "root")


@pytest.fixture(autouse=True)
def logger_left_as_it_was(monkeypatch):
    log = logging.getLogger("yolov7sd")
    level = log.level
    monkeypatch.setattr(log, "filters", [])
    yield
    log.setLevel(level)
