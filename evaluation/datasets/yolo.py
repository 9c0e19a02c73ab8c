"""YOLO text labels: a row is `class cx cy w h`, or a class and a polygon's points, in fractions."""

from pathlib import Path

import numpy as np

from edge.errors import UserError
from evaluation.datasets.samples import Findings, Label, Sample, make_sample, read_text


def read_sample(image: Path, label_file: Path, class_count: int, findings: Findings) -> Sample:
    try:
        lines = read_text(label_file).splitlines()
    except UserError as error:
        findings.problems.append(str(error))
        lines = []
    labels = []
    for number, line in enumerate(lines, start=1):
        if not line.strip():
            continue
        where = f"{label_file}:{number}"
        try:
            label = _parse_row(line, class_count)
        except ValueError as error:
            findings.problems.append(f"{where}: {error}")
            continue
        in_pixels = max(label.corners) > 2
        cause = "these look like pixels, not fractions" if in_pixels else "are these corners, not cx cy w h?"
        labels.append(findings.mend(label, where, cause))
    return make_sample(image, labels)


def _parse_row(line: str, class_count: int) -> Label:
    try:
        class_id, *values = map(float, line.split())
    except ValueError:
        raise ValueError(
            f"expected numbers with decimal points, separated by spaces, but found {line.strip()[:60]!r}"
        ) from None
    if len(values) == 4:
        x, y, w, h = values
        corners = x - w / 2, y - h / 2, x + w / 2, y + h / 2
    elif len(values) >= 6 and len(values) % 2 == 0:
        points = np.reshape(values, (-1, 2))
        corners = (*points.min(0), *points.max(0))
    else:
        cause = " (a prediction with its confidence?)" if len(values) == 5 else ""
        raise ValueError(
            f"expected `class cx cy w h` or a polygon, but found {len(values) + 1} values{cause}"
        )
    if not (class_id.is_integer() and 0 <= class_id < class_count):
        cause = "classes count from 0" if class_id == class_count else "is a name missing from the list?"
        raise ValueError(f"class {class_id:g} is not one of 0 to {class_count - 1}; {cause}")
    return Label(corners, int(class_id))
