"""What `--source` means. Nothing here opens a camera or loads a large library."""

import glob
import os
import re
from pathlib import Path
from typing import Iterable, List, NamedTuple, Optional, Set, Tuple, Union
from urllib.parse import unquote

from edge.addresses import parse_url, redact, scheme_of
from edge.errors import UserError

CSI, DEVICE, STREAM, PIPELINE, FILES = "csi", "device", "stream", "pipeline", "files"

FLIPS = ("none", "horizontal", "vertical", "180", "clockwise", "anticlockwise")
VIDEO_SUFFIXES = frozenset(
    {".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi", ".ts", ".mts", ".mpg", ".mpeg", ".wmv", ".flv"}
)
_STREAM_SCHEMES = ("rtsp", "rtsps", "http", "https", "rtmp", "udp", "tcp", "srt")
_DOWNLOAD = re.compile(r"https?://[^?]*\.(mp4|m4v|mov|mkv|avi)", re.IGNORECASE)
_FINITE_PIPELINE = re.compile(r"\b(multi|split)?filesrc\b|\bnum-buffers\s*=\s*\d|\buri\s*=\s*[\"']?file:")


class Settings(NamedTuple):
    """Width, height and rate are asked of a camera, and reached by scaling and skipping anywhere else."""

    width: Optional[int] = None  # before the flip
    height: Optional[int] = None
    fps: Optional[float] = None
    flip: str = "none"
    timeout: float = 3.0  # seconds of silence after which a live source is opened again

    @property
    def outage_seconds(self) -> float:
        """A pause in results that is too long to be the rate or a hiccup."""
        return max(5.0, self.timeout, 2 / (self.fps or 30))


class Request(NamedTuple):
    """One source as the user gave it."""

    text: str
    settings: Settings = Settings()
    name: Optional[str] = None


class Source(NamedTuple):
    kind: str
    locations: Tuple[str, ...]  # several only for FILES; may hold a password, so never print one
    live: bool
    name: str  # safe to print, and unique in a run
    settings: Settings = Settings()
    position: int = 0  # among the run's sources
    slug: str = "source0"  # for file names and topics

    def __repr__(self) -> str:
        return "Source({!r})".format(self.name)

    @property
    def stills_only(self) -> bool:
        return self.kind == FILES and all(map(is_image, self.locations))


def parse_sources(requests: Iterable[Union[str, Request]]) -> List[Source]:
    """With no requests, the board's camera. Images named one after another make one source."""
    sources: List[Source] = []
    stills: List[str] = []
    given = [Request(request) if isinstance(request, str) else request for request in requests]
    given = given or [Request(default_camera())]
    for request, following in zip(given, [*given[1:], None]):
        source = _parse(request.text)._replace(settings=request.settings)
        if _is_plain_image(request):
            stills.append(source.locations[0])
            if following and _is_plain_image(following) and following.settings == request.settings:
                continue
            name = source.name if len(stills) == 1 else "{} images".format(len(stills))
            source, stills = source._replace(locations=tuple(stills), name=name), []
        position = len(sources)
        slug = re.sub(r"[^\w-]+", "_", request.name) if request.name else "source{}".format(position)
        name = _unique(request.name or source.name, "#", {other.name for other in sources})
        slug = _unique(slug, "-", {other.slug for other in sources})
        sources.append(source._replace(name=name, position=position, slug=slug))
    return sources


def default_camera() -> str:
    from edge.board.identity import read_board
    from edge.sources.cameras import list_cameras

    cameras = list_cameras()
    if cameras:
        return cameras[0].device
    if read_board():  # Argus needs no device node
        return "csi://0"
    raise UserError("no camera found: connect one, or give --source a video, a folder or an rtsp:// address")


def is_image(location: str) -> bool:
    from edge.images import IMAGE_SUFFIXES

    return os.path.splitext(location)[1].lower() in IMAGE_SUFFIXES


def printable(path: str) -> str:
    """A file's name as text, whatever bytes it holds and whatever the locale."""
    return os.fsencode(path).decode("utf-8", "replace")


def _parse(text: str) -> Source:
    scheme = scheme_of(text)
    if scheme == "file":
        return _parse_files(unquote(text[len("file://") :]))
    if scheme == "csi":
        if not re.fullmatch("[0-9]{1,2}", text[len("csi://") :]):
            raise UserError("a CSI camera is csi://0, csi://1 and so on, not {}".format(redact(text)))
        return Source(CSI, (text[len("csi://") :],), True, text)
    if scheme in _STREAM_SCHEMES:
        url = parse_url(text.strip())
        if not url.host and scheme != "udp":
            raise UserError("{} names no host".format(redact(text)))
        if _DOWNLOAD.fullmatch(text):
            return Source(FILES, (url.text(with_login=True),), False, redact(text))
        return Source(STREAM, (text.strip(),), True, redact(text.strip()))
    if scheme:
        known = ", ".join(name + "://" for name in ("csi", *_STREAM_SCHEMES))
        raise UserError("cannot read from {}:// addresses; there are {}".format(scheme, known))
    if re.fullmatch("[0-9]{1,3}", text):
        text = "/dev/video{}".format(int(text))
    if text.startswith(("/dev/video", "/dev/v4l/")):
        return Source(DEVICE, (text,), True, text)
    if re.match(r"\s*[a-z][\w-]*(\s+[\w-]+\s*=|\s*!\s*[a-z])", text) and not os.path.exists(text):
        return Source(PIPELINE, (text,), not _FINITE_PIPELINE.search(text), redact(" ".join(text.split())))
    return _parse_files(text)


def _parse_files(text: str) -> Source:
    from edge.images import in_natural_order, list_images

    def videos(paths: Iterable[Path]) -> List[Path]:
        return [path for path in paths if path.suffix.lower() in VIDEO_SUFFIXES and path.name[0] != "."]

    location = os.path.expanduser(text)
    if os.path.isdir(location):
        paths = list_images(location, recursive=False) or videos(Path(location).iterdir())
        cure = "for its subfolders, give '{}'".format(os.path.join(text, "**", "*"))
    elif os.path.exists(location):
        return Source(FILES, (location,), False, printable(text))
    elif re.search(r"[*?[]", text):
        matches = [Path(match) for match in glob.glob(location, recursive=True) if os.path.isfile(match)]
        paths = [path for path in matches if is_image(path.name)] + videos(matches)
        cure = "check the pattern"
    else:
        hint = "; a stream's address starts with rtsp:// or http://" if re.search(r"@|:\d", text) else ""
        shown = redact("x://" + text)[len("x://") :]  # it may be a URL without its scheme
        raise UserError("no such file or folder: {!r}{}".format(shown, hint))
    if not paths:
        raise UserError("no images or videos in {}: {}".format(text, cure))
    return Source(FILES, tuple(map(str, sorted(paths, key=in_natural_order))), False, printable(text))


def _is_plain_image(request: Request) -> bool:
    return not request.name and is_image(request.text) and os.path.isfile(request.text)


def _unique(name: str, separator: str, taken: Set[str]) -> str:
    numbered = ("{}{}{}".format(name, separator, number) for number in range(2, len(taken) + 2))
    return next(candidate for candidate in (name, *numbered) if candidate not in taken)
