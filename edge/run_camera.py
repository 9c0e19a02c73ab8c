#!/usr/bin/env python3
"""Detect objects in cameras, streams, videos and images."""

import argparse
import logging
import os
import sys
import traceback

if not __package__:  # run as a script, from a checkout that is not on the path
    sys.path.insert(0, os.path.dirname(os.path.dirname(os.path.realpath(__file__))))

from edge.addresses import RedactingFilter, redact
from edge.command import run_command
from edge.detector_options import detector_settings
from edge.errors import UserError
from edge.run_options import add_run_arguments, resolve_options
from edge.stopping import Stop, stop_on_signals

log = logging.getLogger("yolov7sd")

FAILED = 1
SOME_INPUT_DAMAGED = 3

add_arguments = add_run_arguments


def run(args: argparse.Namespace) -> int:
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # numpy's pool has no work here, and spins at start
    log.addFilter(RedactingFilter())
    stop = Stop()
    with stop_on_signals(stop):
        try:
            status = _detect(resolve_options(args), stop)
        except KeyboardInterrupt:
            status = 128 + (stop.signal_number or 2)
        except BrokenPipeError:
            status = 0
        except (UserError, OSError) as error:
            log.error("error: %s", error)
            status = FAILED
        except UnicodeEncodeError as error:  # Python 3.6, as a service starts it
            log.error("error: a name is not ASCII (%s): set LANG=C.UTF-8", error)
            status = FAILED
        except Exception:
            log.error("%s", redact(traceback.format_exc().rstrip()))
            status = FAILED
        if stop.running_threads or stop.signal_number:
            # The interpreter's own shutdown is slow on a board, and hangs or crashes on a stuck thread.
            os._exit(status)
    return status


def _detect(options: argparse.Namespace, stop: Stop) -> int:
    from edge.detector import Detector
    from edge.loop import run_loop
    from edge.outputs.choose import choose_outputs
    from edge.outputs.status import summary_text
    from edge.sources.intake import Intake
    from edge.sources.source import parse_sources

    if options.quiet:
        log.setLevel(logging.WARNING)
    sources = parse_sources(options.source)
    outputs = choose_outputs(options, sources)
    with Intake(sources, stop) as intake:
        detector = Detector(
            options.model,
            classes=options.classes or None,
            class_conf=dict(options.class_conf),
            frame_wh=None if isinstance(options.size, tuple) else intake.picture_size(),
            parallel=not intake.live,
            before_build=intake.release_cameras,
            **detector_settings(options),
        )
        stop.interrupts = False
        stats = run_loop(detector, intake, outputs, options.max_frames)
    if not stop.running_threads:  # closing waits for every call in progress
        detector.close()
    log.info("%s", summary_text(stats))
    if stop.signal_number and not intake.live:
        return 128 + stop.signal_number
    if stats.damaged:
        return SOME_INPUT_DAMAGED if stats.processed else FAILED
    return 0


if __name__ == "__main__":
    sys.exit(run_command(sys.modules[__name__], "run_camera.py"))
