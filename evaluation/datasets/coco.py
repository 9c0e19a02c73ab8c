"""COCO JSON labels: one file for many pictures, with boxes as `[left, top, w, h]` in pixels."""

import json
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import takewhile
from operator import eq
from pathlib import Path, PureWindowsPath
from typing import Any

from edge.errors import UserError
from edge.images import read_image
from evaluation.datasets.samples import CROWD, ORDINARY, Findings, Label, Sample, make_sample, read_text

Index = dict[tuple[str, ...], list[Path]]
_TAIL_LENGTHS = (3, 2, 1)  # as in MOT17-02/img1/000001.jpg


def index_images(images: Iterable[Path]) -> Index:
    """Pictures by the ends of their paths, because the frames of many videos can share one name."""
    index: Index = {}
    for image in images:
        for tail in {image.parts[-length:] for length in _TAIL_LENGTHS}:
            index.setdefault(tail, []).append(image)
    return index


def read_document(path: Path) -> dict[str, Any] | None:
    """The file's content, or None if it is JSON of some other kind."""
    try:
        document = json.loads(read_text(path))
    except json.JSONDecodeError as error:
        raise UserError(f"{path}:{error.lineno}: not valid JSON: {error.msg}") from error
    is_coco = isinstance(document, dict) and {"images", "annotations", "categories"} <= document.keys()
    return document if is_coco else None


def read_samples(
    path: Path,
    document: dict[str, Any],
    images: Index,
    class_ids: dict[str, int],
    findings: Findings,
) -> tuple[list[Sample], list[str]]:
    """The samples, and the file names that `images` lacks. Names that `class_ids` lacks are added to it."""
    try:
        categories = _categories(document, class_ids)
        annotations = defaultdict(list)
        for annotation in document["annotations"]:
            annotations[annotation["image_id"]].append(annotation)
        samples, missing = [], []
        for entry in document["images"]:
            own = annotations.pop(entry["id"], [])
            written = PureWindowsPath(entry["file_name"])  # takes either kind of slash
            namesakes = next(filter(None, (images.get(written.parts[-n:]) for n in _TAIL_LENGTHS)), None)
            if not namesakes:
                missing.append(entry["file_name"])
                continue
            image = _closest(namesakes, written, path)
            size_wh = float(entry.get("width") or 0), float(entry.get("height") or 0)
            if own and not all(size_wh):  # some tools leave the size out
                size_wh = read_image(image).shape[1::-1]
            labels = [_label(annotation, size_wh, categories, path, findings) for annotation in own]
            samples.append(make_sample(image, labels, size_wh))
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        raise UserError(f"{path}: a COCO field is missing or malformed: {error!r}") from error
    findings.problems += [
        f"{path}: annotations refer to the unlisted image id {key!r}" for key in annotations
    ]
    return samples, missing


def _categories(document: dict[str, Any], class_ids: dict[str, int]) -> dict[Any, int]:
    used = {annotation["category_id"] for annotation in document["annotations"]}
    groups = {category.get("supercategory") for category in document["categories"]}
    return {
        category["id"]: class_ids.setdefault(str(category["name"]).strip(), len(class_ids))
        for category in sorted(document["categories"], key=lambda category: category["id"])
        # Roboflow lists the project itself as an unused category that is the parent of the others.
        if category["id"] in used or category["name"] not in groups or category.get("supercategory") != "none"
    }


def _label(
    annotation: dict[str, Any],
    size_wh: tuple[float, float],
    categories: dict[Any, int],
    path: Path,
    findings: Findings,
) -> Label | None:
    where = f"{path}: annotation {annotation.get('id', '')}"
    if annotation["category_id"] not in categories:
        findings.problems.append(f"{where}: category {annotation['category_id']!r} is not listed")
        return None
    (left, top, w, h), (width, height) = map(float, annotation["bbox"]), size_wh
    if w > 0 and h > 0 and max(left + w, top + h) <= 1:
        findings.problems.append(f"{where}: the box looks like fractions, but COCO counts pixels")
        return None
    corners = left / width, top / height, (left + w) / width, (top + h) / height
    label = Label(
        corners, categories[annotation["category_id"]], CROWD if annotation.get("iscrowd") else ORDINARY
    )
    return findings.mend(label, where, "are these corners, not left, top, width, height?")


def _closest(namesakes: list[Path], written: PureWindowsPath, path: Path) -> Path:
    """Of pictures with one name: the one with the written folders, named in the file's name, or nearest."""

    def fit(image: Path) -> tuple[int, bool, int]:
        shared_tail = _shared_start(image.parts[::-1], written.parts[::-1])
        return shared_tail, image.parent.name in path.stem, _shared_start(image.parts, path.parts)

    if len(namesakes) == 1:
        return namesakes[0]
    best, runner_up = sorted(namesakes, key=fit, reverse=True)[:2]
    if fit(best) == fit(runner_up):
        raise UserError(
            f"{path}: {written.name} could be {best} or {runner_up}; give its folder in file_name"
        )
    return best


def _shared_start(first: Sequence[str], second: Sequence[str]) -> int:
    return len(list(takewhile(bool, map(eq, first, second))))
