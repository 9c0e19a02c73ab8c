"""A dataset in memory, whatever its format was, and the checks that every format shares."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatch
from pathlib import Path
from typing import NamedTuple

import numpy as np

from edge.errors import UserError
from edge.images import read_image

EDGE_TOLERANCE = 0.1  # how far a box may overhang, as a share of the picture, and still be clipped
PROBLEMS_SHOWN = 10

ORDINARY, DIFFICULT, CROWD = range(3)


class Sample(NamedTuple):
    path: Path
    boxes: np.ndarray  # float32 [n, 4] corners, as fractions of the upright picture's width and height
    class_ids: np.ndarray  # int64 [n]
    kinds: np.ndarray  # int8 [n]; scoring neither demands nor punishes DIFFICULT and CROWD boxes
    labelled_wh: tuple[float, float] | None = None  # the picture's size according to its labels

    def read(self) -> np.ndarray:
        """uint8 BGR [height, width, 3]."""
        bgr = read_image(self.path)
        if self.labelled_wh is not None and len(self.boxes):
            height, width = bgr.shape[:2]
            if not math.isclose(width / height, self.labelled_wh[0] / self.labelled_wh[1], rel_tol=0.05):
                raise UserError(
                    f"{self.path} is {width}x{height} upright, but was labelled as "
                    f"{self.labelled_wh[0]:g}x{self.labelled_wh[1]:g}: it was cropped or turned since, "
                    "or the labelling tool ignored its EXIF rotation"
                )
        return bgr


class Dataset(NamedTuple):
    class_names: list[str]
    train: list[Sample]
    val: list[Sample]

    def val_named(self, pattern: str) -> list[Sample]:
        """The val samples whose file name fits a shell pattern."""
        samples = [sample for sample in self.val if fnmatch(sample.path.name, pattern)]
        if not samples:
            raise UserError(f"no val picture is named like {pattern}")
        return samples


class Label(NamedTuple):
    corners: Sequence[float]  # as in Sample.boxes
    class_id: int
    kind: int = ORDINARY


@dataclass
class Findings:
    """Mistakes, gathered so that they are all reported at once, and a count of what was mended."""

    problems: list[str] = field(default_factory=list)
    mended: Counter[str] = field(default_factory=Counter)

    def raise_problems(self) -> None:
        if not self.problems:
            return
        lines = self.problems[:PROBLEMS_SHOWN]
        if len(self.problems) == 1:
            raise UserError(lines[0])
        if len(self.problems) > PROBLEMS_SHOWN:
            lines.append(f"... and {len(self.problems) - PROBLEMS_SHOWN} more")
        raise UserError("\n  ".join([f"the dataset has {len(self.problems)} problems:", *lines]))

    def mend(self, label: Label, where: str, likely_cause: str) -> Label | None:
        """Clip a box to its picture, or drop it if it has no area. One far outside is a problem."""
        left, top, right, bottom = label.corners
        if 0 <= left < right <= 1 and 0 <= top < bottom <= 1:
            return label
        if not all(-EDGE_TOLERANCE <= value <= 1 + EDGE_TOLERANCE for value in label.corners):
            self.problems.append(f"{where}: the box lies far outside the picture; {likely_cause}")
            return None
        if right < left or bottom < top:
            self.problems.append(f"{where}: the box has a negative width or height")
            return None
        clipped = [min(max(value, 0.0), 1.0) for value in label.corners]
        if clipped[0] == clipped[2] or clipped[1] == clipped[3]:
            self.mended["boxes of no size dropped"] += 1
            return None
        if math.dist(clipped, label.corners) > 1e-4:  # less is only the rounding of printed digits
            self.mended["boxes clipped to the picture"] += 1
        return label._replace(corners=clipped)


def make_sample(
    path: Path, labels: Sequence[Label | None], labelled_wh: tuple[float, float] | None = None
) -> Sample:
    kept = [label for label in labels if label is not None]
    return Sample(
        path,
        np.array([label.corners for label in kept], np.float32).reshape(-1, 4),
        np.array([label.class_id for label in kept], np.int64),
        np.array([label.kind for label in kept], np.int8),
        labelled_wh,
    )


def read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise UserError(f"{path} is not UTF-8 text: save it again as UTF-8") from error


def read_lines(path: Path) -> list[str]:
    """The lines that are not blank, without the spaces around them."""
    return [line.strip() for line in read_text(path).splitlines() if line.strip()]
