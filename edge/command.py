"""What every command shares: parsing, logging to standard error, and exit status."""

import argparse
import logging
import os
import select
import sys
from types import ModuleType
from typing import Optional, Sequence

from edge.errors import UserError

log = logging.getLogger("yolov7sd")

INTERRUPTED = 130


def run_command(verb: ModuleType, prog: str, argv: Optional[Sequence[str]] = None) -> int:
    """Run a module that has `add_arguments(parser)` and `run(args) -> int`; return the exit status.

    The module's docstring is the command's description.
    """
    parser = argparse.ArgumentParser(prog=prog, description=verb.__doc__, allow_abbrev=False)
    verb.add_arguments(parser)
    args = parser.parse_args(argv)
    logging.basicConfig(format="%(message)s")
    log.setLevel(logging.INFO)
    try:
        status: int = verb.run(args)
        sys.stdout.flush()
        return status
    except (UserError, OSError) as error:
        if isinstance(error, BrokenPipeError) and _reader_has_left():
            # Python flushes standard output again at exit, and would complain there.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            return 0
        log.error("error: %s", error)
        return 1
    except KeyboardInterrupt:
        return INTERRUPTED


def _reader_has_left() -> bool:
    """Of standard output. Any other broken pipe, such as a worker's, is a failure."""
    watch = select.poll()
    watch.register(1, 0)  # errors and hang-ups are always reported
    return bool(watch.poll(0))
