"""The ways to open a source, in the order in which to try them."""

from typing import List

from edge.sources.capture import Capture
from edge.sources.gst_capture import GstCapture
from edge.sources.opencv_capture import OpenCvCapture
from edge.sources.pipelines import recipes_for
from edge.sources.source import FILES, Source


def captures_for(source: Source, location: str) -> List[Capture]:
    captures: List[Capture] = [GstCapture(recipe) for recipe in recipes_for(source, location)]
    if source.kind == FILES or not captures:
        captures.append(OpenCvCapture(source, location))
    return captures


def describe_attempts(name: str, attempts: List[str]) -> str:
    return "cannot open {}: {}".format(name, "; ".join(attempts))
