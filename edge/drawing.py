"""Boxes and labels on a picture."""

import colorsys
import logging
from functools import lru_cache
from typing import TYPE_CHECKING, Optional, Sequence, Tuple

import cv2
import numpy as np

if TYPE_CHECKING:
    from edge.decode import Detections

log = logging.getLogger("yolov7sd")

Colour = Tuple[int, int, int]  # BGR

# For names that OpenCV's ASCII font cannot show. Pillow looks for these in the system's font folders.
_FONT_FILES = (
    "DejaVuSans.ttf",
    "NotoSans-Regular.ttf",
    "NotoSansCJK-Regular.ttc",
    "wqy-microhei.ttc",
    "DroidSansFallbackFull.ttf",
    "Arial Unicode.ttf",
)
_GOLDEN_RATIO = 0.618034  # as a step in hue, it keeps neighbouring classes far apart


def draw_detections(bgr: np.ndarray, detections: "Detections", class_names: Sequence[str]) -> None:
    """Draw in place on uint8 [height, width, 3]. The best score is drawn last, so it stays readable."""
    height, width = bgr.shape[:2]
    thickness = max(1, round(max(height, width) / 400))
    label_height = max(16, 8 * thickness)
    corners = np.rint(detections.boxes).astype(int).tolist()
    rows = list(zip(corners, detections.scores.tolist(), detections.class_ids.tolist()))
    for (left, top, right, bottom), score, class_id in reversed(rows):
        colour = class_colour(class_id)
        cv2.rectangle(bgr, (left, top), (min(right, width - 1), min(bottom, height - 1)), colour, thickness)
        name = _text_tile(_showable(class_names[class_id], class_id), label_height, colour)
        label = np.hstack([name, _text_tile("{:.2f}".format(score), label_height, colour)])
        x = max(0, min(left, width - label.shape[1]))
        y = max(0, top - label_height if top >= label_height else top)
        target = bgr[y : y + label_height, x : x + label.shape[1]]
        target[...] = label[: target.shape[0], : target.shape[1]]


@lru_cache(maxsize=None)
def class_colour(class_id: int) -> Colour:
    red, green, blue = colorsys.hsv_to_rgb((0.33 + class_id * _GOLDEN_RATIO) % 1, 0.62, 1.0)
    return round(255 * blue), round(255 * green), round(255 * red)


@lru_cache(maxsize=512)
def _text_tile(text: str, height: int, colour: Colour) -> np.ndarray:
    """Black text on `colour`: uint8 BGR [height, width, 3]."""
    ink = np.zeros((height, height * (len(text) + 1)), np.uint8)
    margin = height // 6
    if _is_ascii(text):
        origin = (margin, round(height * 0.75))
        weight = max(1, height // 20)
        cv2.putText(ink, text, origin, cv2.FONT_HERSHEY_SIMPLEX, height / 38, (255,), weight, cv2.LINE_AA)
    else:
        from PIL import Image, ImageDraw, ImageFont

        canvas = Image.fromarray(ink).copy()
        font = ImageFont.truetype(str(_font_for(text)), round(height * 0.78))
        ImageDraw.Draw(canvas).text((margin, height // 2), text, fill=255, font=font, anchor="lm")
        ink = np.asarray(canvas)
    width = int(np.flatnonzero(ink.any(axis=0)).max(initial=0)) + 1 + margin
    return ((1 - ink[:, :width, None] / 255) * colour).astype(np.uint8)


@lru_cache(maxsize=None)
def _showable(name: str, class_id: int) -> str:
    if _is_ascii(name) or _font_for(name):
        return name
    log.warning(
        "no installed font can show %r, so its boxes read 'class %d': "
        "install fonts-dejavu-core, or fonts-wqy-microhei for Chinese, Japanese and Korean",
        name,
        class_id,
    )
    return "class {}".format(class_id)


@lru_cache(maxsize=None)
def _font_for(text: str) -> Optional[str]:
    """The path of a font that has every character of `text`."""
    from PIL import ImageFont

    for name in _FONT_FILES:
        try:
            font = ImageFont.truetype(name, 16)
        except OSError:
            continue
        missing = list(font.getmask("\U0010ffff"))
        if all(character.isspace() or list(font.getmask(character)) != missing for character in text):
            return str(font.path)
    return None


def _is_ascii(text: str) -> bool:
    return all(" " <= character <= "~" for character in text)
