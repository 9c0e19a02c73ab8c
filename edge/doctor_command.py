"""Check this machine, and say how to fix each problem. Paste the report into a bug report as it is.

With a GPU, this runs the kernels and a small engine against the reference, which takes minutes the first
time on a board. The exit status is 1 if anything fails.
"""

import argparse
import logging
import sys
from typing import Callable, Iterator

from edge.command import log
from edge.doctor import capture, machine, software
from edge.doctor.finding import FAIL, Finding

CHECKS = (
    ("Board", machine.identity),
    ("Power mode", machine.speed),
    ("Memory", machine.memory),
    ("Engine cache", machine.cache),
    ("Libraries", software.libraries),
    ("OpenCV", capture.opencv),
    ("GStreamer", capture.pipelines),
    ("Camera", capture.cameras),
    ("ONNX Runtime", software.reference),
    ("GPU test", software.gpu),
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """There are no options: a bug report should always hold everything."""


def run(args: argparse.Namespace) -> int:
    log.setLevel(logging.WARNING)
    failures = 0
    for subject, check in CHECKS:
        for finding in _findings(subject, check):
            failures += finding.status == FAIL
            _print(str(finding))
    _print("\n{} failed.".format({0: "Nothing", 1: "1 check"}.get(failures, "{} checks".format(failures))))
    return int(failures > 0)


def _findings(subject: str, check: Callable[[], Iterator[Finding]]) -> Iterator[Finding]:
    try:
        yield from check()
    except ImportError as error:
        yield Finding(FAIL, subject, "not checked: {}".format(error), software.install_cure())
    except Exception as error:  # whatever is broken here, the other checks still have something to say
        yield Finding(FAIL, subject, "the check failed: {!r}".format(error), "file this report as a bug")


def _print(text: str) -> None:
    """At once, so that a library that crashes the process leaves the report up to that point."""
    sys.stdout.buffer.write(text.encode("utf-8", "replace") + b"\n")
    sys.stdout.flush()
