"""The options of `run`. The command line overrides the YAML file, which overrides the defaults."""

import argparse
import math
import os
import re
from typing import Any, Callable, Dict, List, NoReturn, Optional, Tuple, Union

from edge.addresses import redact
from edge.detector_options import add_detector_arguments
from edge.sources.source import FLIPS, Request, Settings, default_camera

TOKEN_VARIABLE = "YOLOV7SD_TOKEN"
MIN_DISK_BYTES = 10**6

_UNIT_POWERS = {"k": 1, "m": 2, "g": 3, "t": 4}


def positive(kind: Callable[[str], float], most: float = math.inf) -> Callable[[str], float]:
    def parse(text: str) -> float:
        try:
            value = kind(text)
        except ValueError:
            value = 0
        if not 0 < value < math.inf or value > most:
            wanted = "a whole number" if kind is int else "a number"
            limit = "" if most == math.inf else " and at most {}".format(most)
            raise argparse.ArgumentTypeError("expected {} above 0{}, not {!r}".format(wanted, limit, text))
        return value

    return parse


def parse_bytes(text: str) -> int:
    match = re.fullmatch(r"(\d{1,9}(?:\.\d+)?) ?([kmgt])(i?)b?", text.strip().lower())
    if not match:
        raise argparse.ArgumentTypeError("expected a size such as 500MB or 20GB, not {!r}".format(text))
    number, unit, binary = match.groups()
    size = int(float(number) * (1024 if binary else 1000) ** _UNIT_POWERS[unit])
    if size < MIN_DISK_BYTES:
        raise argparse.ArgumentTypeError("{} is too little for video: give at least 1MB".format(text))
    return size


def parse_names(text: str) -> List[str]:
    names = [name.strip() for name in text.split(",") if name.strip()]
    if not names:
        raise argparse.ArgumentTypeError("expected class names such as person,car")
    return names


def parse_class_conf(text: str) -> List[Tuple[str, float]]:
    try:
        pairs = [entry.rpartition("=") for entry in parse_names(text)]
        if all(name for name, _, _ in pairs):
            return [(name.strip(), float(value)) for name, _, value in pairs]
    except ValueError:
        pass
    raise argparse.ArgumentTypeError("expected pairs such as person=0.5,car=0.3, not {!r}".format(text))


class Extend(argparse.Action):
    """Gathers the values of an option that may be repeated, or given several at once, into one flat list."""

    def __call__(self, parser: Any, namespace: Any, values: Any, option_string: Optional[str] = None) -> None:
        gathered = list(getattr(namespace, self.dest, None) or [])
        for value in values:
            gathered += value if isinstance(value, list) else [value]
        setattr(namespace, self.dest, gathered)


def add_picture_arguments(group: "argparse._ActionsContainer") -> None:
    """What to ask of a source. `source_settings` reads them back."""
    side = positive(int, 8192)
    group.add_argument("--width", type=side, metavar="N", help="picture width; a camera's default is 1280")
    group.add_argument("--height", type=side, metavar="N", help="picture height; a camera's default is 720")
    group.add_argument("--fps", type=positive(float, 1000), metavar="N", help="most frames a second to take")
    group.add_argument(
        "--flip", type=str.lower, choices=FLIPS, default="none", help="mirror or turn pictures"
    )
    group.add_argument(
        "--timeout",
        type=positive(float, 3600),
        default=Settings().timeout,
        metavar="SECONDS",
        help="open a live source again after this much silence (default: %(default)s)",
    )


def source_settings(args: argparse.Namespace) -> Settings:
    return Settings(*(getattr(args, name) for name in Settings._fields))


def _declare(parser: argparse.ArgumentParser) -> None:
    several: Dict[str, Any] = {"action": Extend, "nargs": "+", "default": []}
    parser.add_argument("--config", metavar="FILE", help="a YAML file with any of these options")
    parser.add_argument(
        "--model", default="voc", help="a model file, an engine, or voc (default) or airplanes"
    )
    parser.add_argument("--max-frames", type=positive(int), metavar="N", help="stop after N frames in all")
    parser.add_argument("--quiet", action="store_true", help="print only warnings and errors")

    group = parser.add_argument_group("sources")
    group.add_argument(
        "--source",
        metavar="S",
        help="csi://0, /dev/video0 or 0, rtsp:// or http://, a video, an image, a folder, a glob or a "
        "GStreamer pipeline; repeat for several (default: the board's camera)",
        **several,
    )
    add_picture_arguments(group)

    group = parser.add_argument_group("outputs")
    group.add_argument(
        "--output",
        metavar="O",
        help="window, web or http://HOST:PORT, mqtt://HOST/TOPIC, a .jsonl file or - for standard output, "
        "a video, an image, a folder/, or none; repeat for several (default: a window; with no display, "
        "files are annotated into runs/)",
        **several,
    )
    group.add_argument("--token", help="the secret that the live page asks for (default: $YOLOV7SD_TOKEN)")
    group.add_argument(
        "--segment-seconds",
        type=positive(float),
        metavar="N",
        help="start a new video file this often (default: 300 for live sources, never for files)",
    )
    group.add_argument(
        "--max-disk",
        type=parse_bytes,
        metavar="SIZE",
        help="delete the oldest segments beyond this, e.g. 20GB",
    )
    group.add_argument(
        "--heartbeat", metavar="FILE", help="touch FILE each second while frames are processed"
    )

    add_detector_arguments(parser)
    group = parser.add_argument_group("classes")
    group.add_argument("--classes", type=parse_names, metavar="NAME,...", help="keep only these", **several)
    group.add_argument(
        "--class-conf",
        type=parse_class_conf,
        metavar="NAME=CONF,...",
        help="--conf for single classes",
        **several,
    )


def add_run_arguments(parser: argparse.ArgumentParser) -> None:
    """The parsed namespace holds only what was typed, so `resolve_options` can tell that from a default."""

    def refuse(message: str) -> NoReturn:
        parser.exit(2, "error: {} (see --help)\n".format(redact(message)))

    _declare(parser)
    parser.error = refuse  # type: ignore[method-assign]
    for action in parser._actions:
        action.help = (action.help or "").replace("%(default)s", str(action.default))
        action.default = argparse.SUPPRESS


def resolve_options(typed: argparse.Namespace) -> argparse.Namespace:
    """Every option, with `source` as a list of Requests."""
    parser = argparse.ArgumentParser(add_help=False)
    _declare(parser)
    values = dict(vars(parser.parse_args([])), token=os.environ.get(TOKEN_VARIABLE))
    if hasattr(typed, "config"):
        from edge.run_config import read_config

        values.update(read_config(typed.config, parser._actions))
    options = argparse.Namespace(**dict(values, **vars(typed)))

    def request(entry: Union[str, Dict[str, Any]]) -> Request:
        fields: Dict[str, Any] = {"source": entry} if isinstance(entry, str) else entry
        own = {name: fields[name] for name in Settings._fields if name in fields and not hasattr(typed, name)}
        return Request(fields["source"], source_settings(options)._replace(**own), fields.get("name"))

    options.source = [request(entry) for entry in options.source or [default_camera()]]
    return options
