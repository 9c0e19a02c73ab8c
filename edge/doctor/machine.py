"""The board, its speed settings and its resources."""

import platform
import tempfile
from typing import Iterator

from edge import __version__
from edge.board import telemetry
from edge.board.identity import in_container, read_board
from edge.board.speed import PIN_CLOCKS_COMMAND, read_speed
from edge.cache import cache_folder
from edge.doctor.finding import FAIL, NOTE, OK, Finding

OLDEST_L4T = (32, 7)  # the first with TensorRT 8.2
LOW_MEMORY_MB = 1024

_USE_THE_SCRIPT = "start the container with docker/jetson.sh, which shares the host's files"


def identity() -> Iterator[Finding]:
    place = "in a container" if in_container() else "outside a container"
    yield Finding(OK, "yolov7sd", "{} on Python {}, {}".format(__version__, platform.python_version(), place))
    board = read_board()
    system = "{} {} on {}".format(platform.system(), platform.release(), platform.machine())
    yield Finding(OK, "Board", "{}; {}".format(board.model if board else "not a Jetson", system))
    if board and board.l4t:
        release = "{} (L4T {})".format(board.jetpack or "unknown", board.l4t)
        if tuple(map(int, board.l4t.split("."))) < OLDEST_L4T:
            yield Finding(
                FAIL, "JetPack", release + " is too old", "flash 4.6.1 or later: see docs/jetson.md"
            )
        else:
            yield Finding(OK, "JetPack", release)
    elif board:
        yield _unreadable("JetPack", "/etc/nv_tegra_release")


def speed() -> Iterator[Finding]:
    if not read_board():
        return
    state = read_speed()
    if state.mode is None:
        yield _unreadable("Power mode", "/etc/nvpmodel.conf and /var/lib/nvpmodel")
    elif state.mode_command:
        detail = "{}; the fastest is {}".format(state.mode, state.fastest_mode)
        yield Finding(NOTE, "Power mode", detail, "run `{}` on the host".format(state.mode_command))
    else:
        yield Finding(OK, "Power mode", str(state.mode))

    if state.gpu is None:
        yield Finding(NOTE, "Clocks", "unknown: /sys/class/devfreq shows no GPU")
    else:
        detail = "GPU {0.current:.0f} of {0.highest:.0f} MHz".format(state.gpu)
        if state.cpus:
            detail += ", {0} CPU cores at {1.current:.0f} of {1.highest:.0f} MHz".format(
                len(state.cpus), max(state.cpus)
            )
        if state.clocks_pinned:
            yield Finding(OK, "Clocks", detail + ", pinned")
        else:
            cure = "run `{}` on the host, after each boot and change of mode".format(PIN_CLOCKS_COMMAND)
            yield Finding(NOTE, "Clocks", detail + ", not pinned", cure)

    celsius, throttles = telemetry.hottest_celsius(), telemetry.active_throttles()
    detail = "unknown" if celsius is None else "{:.1f} C at the hottest sensor".format(celsius)
    if throttles:
        detail += "; slowed by " + ", ".join(throttles)
        yield Finding(NOTE, "Temperature", detail, "check the fan and the airflow, or use a lower power mode")
    else:
        yield Finding(NOTE if celsius is None else OK, "Temperature", detail)


def cache() -> Iterator[Finding]:
    folder = cache_folder()
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=str(folder)).close()
    except OSError as error:
        detail = "cannot write to {}: {}".format(folder, error.strerror)
        yield Finding(FAIL, "Engine cache", detail, "set XDG_CACHE_HOME to a folder that you can write to")
    else:
        yield Finding(OK, "Engine cache", str(folder))


def memory() -> Iterator[Finding]:
    import psutil

    ram = psutil.virtual_memory()
    detail = "{} of {} MB free".format(ram.available >> 20, ram.total >> 20)
    if ram.available >> 20 < LOW_MEMORY_MB:
        yield Finding(
            NOTE, "Memory", detail, "an engine build may run out: stop the desktop or other programs"
        )
    else:
        yield Finding(OK, "Memory", detail)


def _unreadable(subject: str, files: str) -> Finding:
    return Finding(
        NOTE, subject, "unknown: cannot read " + files, _USE_THE_SCRIPT if in_container() else None
    )
