"""What `--output` means, and what happens without one."""

import argparse
import itertools
import logging
import os
from pathlib import Path
from typing import List, Optional, Sequence, Set, Tuple

from edge.addresses import parse_url, redact, scheme_of
from edge.errors import UserError
from edge.images import IMAGE_SUFFIXES
from edge.outputs import encoders
from edge.outputs.image_files import ImageFiles
from edge.outputs.json_lines import JsonLines
from edge.outputs.output import Output
from edge.outputs.recording import Recording
from edge.outputs.status import Heartbeat, StatusLine
from edge.sources.source import FILES, Source

log = logging.getLogger("yolov7sd")

_KINDS = (
    "window, web, none, -, a folder/, http://host:port, mqtt://host, or a .jsonl, .mp4, .mkv or .jpg file"
)


def choose_outputs(options: argparse.Namespace, sources: Sequence[Source]) -> List[Output]:
    """Check every output and make it ready to open. Nothing is written yet."""
    shares_terminal = "-" in options.output and os.isatty(1)
    inputs = _Inputs(sources, [options.config, options.model])
    outputs: List[Output] = []
    for text in options.output or _default_outputs(sources):
        outputs += _parse(text, options, sources, inputs)
    if (options.segment_seconds or options.max_disk) and not any(isinstance(o, Recording) for o in outputs):
        raise UserError("--segment-seconds and --max-disk apply to video: add one, such as --output out.mp4")
    if options.heartbeat:
        outputs.append(Heartbeat(inputs.claim(options.heartbeat)))
    names = [output.name for output in outputs]
    for name in names:
        if names.count(name) > 1:
            raise UserError("{} is given as an output twice".format(name))
    if not options.quiet:
        outputs.append(StatusLine(in_place=os.isatty(2) and not shares_terminal))
    return outputs


def _default_outputs(sources: Sequence[Source]) -> List[str]:
    """Nothing listens, and nothing grows without end, unless the user asks."""
    from edge.outputs.window import why_no_window

    stills = [source.stills_only for source in sources]
    if not all(stills) and why_no_window() is None:
        return ["window"]
    if any(source.live for source in sources):
        log.info("there is no display: add `--output web` for a live page, or `--output -` for JSON Lines")
        return []
    names = ("detect-{}".format(number) for number in itertools.count(1))
    folder = next(os.path.join("runs", name, "") for name in names if not os.path.lexists("runs/" + name))
    return [folder + "detections.jsonl", folder if all(stills) else folder + "annotated.mp4"]


def _parse(
    text: str, options: argparse.Namespace, sources: Sequence[Source], inputs: "_Inputs"
) -> List[Output]:
    scheme = scheme_of(text)
    if text == "none":
        return []
    if text == "-":
        return [JsonLines(None)]
    if text == "window":
        from edge.outputs.window import Window

        return [Window()]
    if text == "web" or scheme == "http":
        from edge.outputs.web import Web

        return [Web(parse_url(text if scheme else "http://"), options.token)]
    if scheme in ("mqtt", "mqtts"):
        from edge.outputs.mqtt import Mqtt

        return [Mqtt(parse_url(text))]
    suffix = os.path.splitext(text)[1].lower()
    if text and not scheme:
        if not suffix or os.path.isdir(os.path.expanduser(text)):
            return [ImageFiles(inputs.claim_folder(text))]
        if suffix == ".jsonl":
            return [JsonLines(inputs.claim(text))]
        if suffix in IMAGE_SUFFIXES:
            path = inputs.claim(text)
            return [ImageFiles(path.parent, path.name)]
        if suffix in encoders.SUFFIXES:
            return _recordings(inputs.claim(text), options, sources, inputs)
    raise UserError("cannot write to {!r}: an output is {}".format(redact(text), _KINDS))


def _recordings(
    path: Path, options: argparse.Namespace, sources: Sequence[Source], inputs: "_Inputs"
) -> List[Output]:
    """One for each source, with an equal share of the cap."""
    outputs: List[Output] = []
    for source in sources:
        own_path = (
            path.with_name("{}-{}{}".format(path.stem, source.slug, path.suffix)) if sources[1:] else path
        )
        share = options.max_disk and options.max_disk // len(sources)
        recording = Recording(own_path, source, options.segment_seconds, share)
        if share and any(recording.segments.owns(file.resolve()) for file in inputs.files):
            raise UserError(
                "--max-disk could delete an input, which is part of {}: rename the output".format(path)
            )
        outputs.append(recording)
    return outputs


class _Inputs:
    """Keeps outputs off the inputs, also through links and other spellings, and off each other."""

    def __init__(self, sources: Sequence[Source], others: Sequence[Optional[str]]) -> None:
        self.files = [
            Path(location) for source in sources if source.kind == FILES for location in source.locations
        ]
        self._others = [Path(other) for other in others if other]
        self._claimed: Set[str] = set()

    def claim(self, text: str) -> Path:
        path = self._writable(text)
        if path.exists() and _identity(path) in map(_identity, self.files + self._others):
            raise UserError("{} is an input, so it cannot be an output: choose another name".format(text))
        return path

    def claim_folder(self, text: str) -> Path:
        path = self._writable(text)
        if path.exists() and not path.is_dir():
            raise UserError("{} is a file, not a folder for pictures: an output is {}".format(text, _KINDS))
        images = (file for file in self.files if file.suffix.lower() in IMAGE_SUFFIXES)
        if path.exists() and _identity(path) in map(_identity, {file.parent for file in images}):
            raise UserError(
                "{} holds the input, so it cannot be an output: choose another folder".format(text)
            )
        return path

    def _writable(self, text: str) -> Path:
        path = Path(os.path.expanduser(text))
        real = os.path.realpath(str(path))
        if real in self._claimed:
            raise UserError("{} is given as an output twice".format(text))
        self._claimed.add(real)
        nearest = next(place for place in (Path(real), *Path(real).parents) if os.path.exists(str(place)))
        if str(nearest) != real and not nearest.is_dir():
            raise UserError("cannot write {}: {} is not a folder".format(text, nearest))
        if not os.access(str(nearest), os.W_OK):
            raise UserError("cannot write {}: {} is read-only; choose another --output".format(text, nearest))
        return path


def _identity(path: Path) -> Optional[Tuple[int, int]]:
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_dev, status.st_ino
