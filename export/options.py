"""Reading the options that supply what a foreign file lacks."""

import re
from pathlib import Path

import numpy as np

from edge.errors import UserError
from evaluation.datasets.layout import YAML_SUFFIXES, checked_names, read_class_names

_P6_ANCHORS = "19,27 44,40 38,94 96,68 86,152 180,137 140,301 303,264 238,542 436,615 739,380 925,792"
# Those of upstream's configurations. Its training replaces them when they suit a dataset badly.
STOCK_ANCHORS = {
    "yolov7-tiny": "10,13 16,30 33,23 30,61 62,45 59,119 116,90 156,198 373,326",
    **dict.fromkeys(["yolov7", "yolov7-x"], "12,16 19,36 40,28 36,75 76,55 72,146 142,110 192,243 459,401"),
    **dict.fromkeys(["yolov7-w6", "yolov7-e6", "yolov7-d6", "yolov7-e6e"], _P6_ANCHORS),
}


def parse_anchors(text: str) -> np.ndarray:
    """[n, 2] in pixels, from a stock model's name or from numbers, bracketed or not."""
    numbers = STOCK_ANCHORS.get(text.strip().lower(), text)
    # People paste them from a YAML file, with its dashes and comments.
    words = re.findall(r"[^\s,;\[\]()]+", re.sub(r"#.*|- ", "", numbers))
    try:
        anchors = np.array(words, np.float32).reshape(-1, 2)
    except ValueError:
        anchors = np.empty((0, 2), np.float32)
    if not (anchors.size and np.isfinite(anchors).all() and (anchors > 0).all()):
        raise UserError(
            f"--anchors takes pairs of positive numbers, as in 12,16,19,36,... or the name of a stock model "
            f"({', '.join(STOCK_ANCHORS)}), not {text!r}"
        )
    return anchors


def parse_names(text: str) -> list[str]:
    """From `a,b,c`, a dataset's YAML file, or a text file with one name on each line."""
    if Path(text).suffix.lower() in (*YAML_SUFFIXES, ".txt", ".names"):
        return read_class_names(Path(text).expanduser())
    names = text.strip().removesuffix(",").split(",")
    return checked_names([name.strip() for name in names], f"--names {text}")
