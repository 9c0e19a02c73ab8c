"""GStreamer through `gi`, using only calls that JetPack 4 has: GStreamer 1.14 and PyGObject 3.26."""

import importlib
import os
import threading
from functools import lru_cache
from typing import Any, Mapping, Optional

from edge.errors import UserError

DISABLE_VARIABLE = "YOLOV7SD_NO_GSTREAMER"

Properties = Mapping[str, Mapping[str, Any]]  # element name: {property: value}

_loading = threading.Lock()


def load(namespace: str = "Gst") -> Any:
    """The initialised `Gst` or `GstVideo` module, or None where GStreamer or its bindings are missing."""
    if os.environ.get(DISABLE_VARIABLE):
        return None
    with _loading:
        return _import(namespace)


@lru_cache(maxsize=None)
def _import(namespace: str) -> Any:
    try:
        import gi

        for name in ("Gst", "GstVideo"):
            gi.require_version(name, "1.0")
        importlib.import_module("gi.repository.Gst").init([])
        return importlib.import_module("gi.repository." + namespace)
    except (ImportError, ValueError):
        return None


def has_elements(*names: str) -> bool:
    gst = load()
    return gst is not None and all(gst.ElementFactory.find(name) for name in names)


def parse(description: str, properties: Optional[Properties] = None) -> Any:
    """Build a pipeline. Users' paths and URLs go in `properties`, where no syntax can be read into them."""
    gst = load()
    from gi.repository import GLib

    try:
        pipeline = gst.parse_launch_full(description, None, gst.ParseFlags.FATAL_ERRORS)
    except GLib.Error as error:
        raise UserError(error.message) from None
    for element, values in (properties or {}).items():
        for name, value in values.items():
            pipeline.get_by_name(element).set_property(name, value)
    return pipeline


def describe_error(message: Any) -> str:
    """One line from an error on the bus. The last line of its debug text often holds the real cause."""
    error, debug = message.parse_error()
    lines = (debug or "").strip().splitlines()
    text = error.message.rstrip(".")
    return "{} ({})".format(text, lines[-1].strip().rstrip(".")) if len(lines) > 1 else text
