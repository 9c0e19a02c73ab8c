"""What a test may need beyond pip. A missing need skips on a user's machine and fails in CI."""

import os
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]


def require(available, reason):
    if available:
        return
    if os.environ.get("YOLOV7SD_TEST_STRICT"):
        pytest.fail("required in CI: " + reason)
    pytest.skip(reason)


def path_from_environment(variable, what):
    location = os.environ.get(variable)
    require(location and Path(location).exists(), "set {} to {}".format(variable, what))
    return Path(location)
