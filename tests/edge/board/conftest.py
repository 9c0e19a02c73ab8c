import functools

import pytest

from tests.support.boards import pretend


@pytest.fixture
def machine(monkeypatch, tmp_path):
    """Call with a board's files to be on that board."""
    return functools.partial(pretend, monkeypatch, tmp_path / "root")
