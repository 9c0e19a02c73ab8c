import os
import subprocess
import sys

import pytest

from tests.support.needs import ROOT

VERB = """
import sys, types
from edge.command import run_command

def run(args):
    {}

sys.exit(run_command(types.SimpleNamespace(add_arguments=id, run=run, __doc__=""), "verb", []))
"""


def test_a_reader_that_left_ends_the_command_quietly():
    reading, writing = os.pipe()
    os.close(reading)
    command = [sys.executable, "-c", VERB.format("print('result')")]
    done = subprocess.run(command, cwd=str(ROOT), stdout=writing, stderr=subprocess.PIPE)
    os.close(writing)
    assert (done.returncode, done.stderr) == (0, b"")


def test_any_other_broken_pipe_is_a_failure():
    command = [sys.executable, "-c", VERB.format("raise BrokenPipeError('a worker died')")]
    done = subprocess.run(command, cwd=str(ROOT), stdout=subprocess.PIPE, stderr=subprocess.PIPE)
    assert (done.returncode, done.stderr) == (1, b"error: a worker died\n")


@pytest.mark.parametrize("verb", ["run", "build", "bench", "doctor"])
def test_help_loads_no_heavy_library(verb):
    check = "import sys, atexit; atexit.register(lambda: print(sorted({'cv2', 'onnx'} & set(sys.modules))))"
    command = [sys.executable, "-c", check + "; import yolov7sd; yolov7sd.main()", verb, "--help"]
    assert subprocess.check_output(command, cwd=str(ROOT)).splitlines()[-1] == b"[]"
