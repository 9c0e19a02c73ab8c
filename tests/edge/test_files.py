import json
import os

import pytest

from edge.files import atomic_path, write_json


def test_a_failure_leaves_the_old_file_and_nothing_else(tmp_path):
    path = tmp_path / "scores.json"
    write_json(path, "old")
    with pytest.raises(KeyboardInterrupt), atomic_path(path) as scratch:
        scratch.write_text("half")
        raise KeyboardInterrupt
    assert json.loads(path.read_text()) == "old"
    assert list(tmp_path.iterdir()) == [path]


def test_a_link_is_written_through(tmp_path):
    link = tmp_path / "link"
    link.symlink_to(tmp_path / "real")
    write_json(link, 1)
    assert link.is_symlink() and (tmp_path / "real").read_text() == "1\n"


def test_a_pipe_is_written_to(tmp_path):
    pipe = tmp_path / "pipe"
    os.mkfifo(str(pipe))
    with open(os.open(str(pipe), os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        write_json(pipe, 1)
        assert reader.read() == b"1\n"
    assert pipe.is_fifo()
