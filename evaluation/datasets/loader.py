"""From a folder or a data.yaml to checked samples. Nothing is cached, so nothing goes stale."""

import logging
import os
from collections.abc import Iterable
from functools import cache
from pathlib import Path

import numpy as np

from edge.errors import UserError
from edge.images import list_images
from evaluation.datasets import coco, voc, yolo
from evaluation.datasets.layout import (
    TEST,
    TRAIN,
    UNSPLIT,
    VAL,
    Layout,
    falls_in_val,
    find_class_names,
    find_layout,
    split_named_in,
    without_spare_test,
)
from evaluation.datasets.samples import Dataset, Findings, Sample, make_sample

log = logging.getLogger("yolov7sd")

_IMAGE_FOLDERS = ("images", "jpegimages")
_LABEL_FOLDERS = ("labels", "Labels", "annotations", "Annotations")

Splits = dict[str, list[Sample]]


def load_dataset(location: str | Path) -> Dataset:
    """Read every label, and raise one error that lists the mistakes. Pictures are not opened."""
    layout = find_layout(Path(os.path.abspath(location)))
    findings = Findings()
    read = _read_label_files(layout, findings) or _read_coco(layout, findings)
    if read is None:
        raise UserError(
            f"no labels found for the pictures in {location}: expected NAME.txt or NAME.xml beside each "
            "picture or in a `labels` or `Annotations` folder next to `images`, or a COCO .json file"
        )
    findings.raise_problems()
    class_names, splits = read
    train, val = _train_and_val(splits, findings)
    if not any(len(sample.boxes) for sample in train + val):
        raise UserError(f"the label files in {location} hold no boxes")
    for what, count in findings.mended.items():
        log.info("%s: %d", what, count)
    return Dataset(class_names, train, val)


def _train_and_val(splits: Splits, findings: Findings) -> tuple[list[Sample], list[Sample]]:
    train = splits.get(TRAIN) or splits.get(UNSPLIT, [])
    val = splits.get(VAL) or splits.get(TEST, [])
    if train and not splits.get(VAL) and not any(len(sample.boxes) for sample in val):
        val = []  # a competition's test pictures come without labels
    if splits.get(TRAIN) and splits.get(UNSPLIT):
        findings.mended["pictures in neither train nor val, left out"] = len(splits[UNSPLIT])
    held_out = {sample.path for sample in val}
    if train and (not val or held_out == {sample.path for sample in train}):
        val = [sample for sample in train if falls_in_val(sample.path)] or train[-1:]
        held_out = {sample.path for sample in val}
        log.info("no separate val split was given: holding out %d of %d pictures", len(val), len(train))
    elif shared := sum(sample.path in held_out for sample in train):
        findings.mended["val pictures left out of train"] = shared
    return [sample for sample in train if sample.path not in held_out], val


def _read_label_files(layout: Layout, findings: Findings) -> tuple[list[str], Splits] | None:
    """YOLO text or VOC XML, one file for each picture. A picture with no file is a background."""
    images = [image for files in layout.splits.values() for image in files]
    text_files = _match_label_files(images, ".txt")
    text_folders = {os.path.dirname(file) for file in text_files.values()}
    names = layout.class_names or find_class_names(layout.root, map(Path, text_folders))
    if text_files and names:
        # labelImg leaves both kinds in one folder when its format is switched part of the way through.
        xml_files = _match_label_files((image for image in images if image not in text_files), ".xml")
        xml_files = {
            image: file for image, file in xml_files.items() if os.path.dirname(file) in text_folders
        }
    else:
        xml_files = _match_label_files(images, ".xml")
        if text_files and not xml_files:
            raise UserError(
                f"{layout.root} has YOLO labels but no class names: add a classes.txt or data.yaml"
            )
        text_files = {}
    if not text_files and not xml_files:
        return None
    class_ids = {name: index for index, name in enumerate(names or [])}
    class_count = len(class_ids)

    def read(image: Path) -> Sample:
        if image in text_files:
            return yolo.read_sample(image, text_files[image], class_count, findings)
        if image in xml_files:
            return voc.read_sample(image, xml_files[image], class_ids, findings)
        findings.mended["pictures with no label file, taken as backgrounds"] += 1
        return make_sample(image, [])

    for split in (TRAIN, VAL):
        files = layout.splits.get(split)
        if files and not any(image in text_files or image in xml_files for image in files):
            findings.problems.append(f"no labels found for any {split} picture, such as {files[0]}")
    splits = {split: [read(image) for image in files] for split, files in layout.splits.items()}
    return _in_class_order(splits, list(class_ids), names or sorted(class_ids))


def _match_label_files(images: Iterable[Path], suffix: str) -> dict[Path, Path]:
    @cache
    def names_in(folder: Path) -> dict[str, str]:
        names = os.listdir(folder) if folder.is_dir() else []
        return {name[: -len(suffix)]: name for name in names if name.lower().endswith(suffix)}

    @cache
    def places_for(image_folder: str) -> list[tuple[Path, dict[str, str]]]:
        return [
            (folder, names_in(folder)) for folder in _label_folders(Path(image_folder)) if names_in(folder)
        ]

    matches = {}
    for image in images:
        for folder, names in places_for(os.path.dirname(image)):
            if name := names.get(image.stem):
                matches[image] = folder / name
                break
    return matches


def _label_folders(image_folder: Path) -> list[Path]:
    parts = image_folder.parts
    positions = [index for index, part in enumerate(parts) if part.lower() in _IMAGE_FOLDERS]
    mirrored = [
        Path(*parts[:index], name, *parts[index + 1 :]) for index in positions[-1:] for name in _LABEL_FOLDERS
    ]
    nearby = [above / name for above in (image_folder, image_folder.parent) for name in _LABEL_FOLDERS]
    return [*mirrored, image_folder, *nearby]


def _read_coco(layout: Layout, findings: Findings) -> tuple[list[str], Splits] | None:
    named = {
        split: [file for file in files if file.suffix.lower() == ".json"]
        for split, files in layout.splits.items()
    }
    files = named if any(named.values()) else _find_json_files(layout.root)
    images = coco.index_images(list_images(layout.root) if files else [])
    class_ids: dict[str, int] = {}
    splits: Splits = {}
    absent = []
    for split, file in ((split, file) for split, paths in files.items() for file in paths):
        if document := coco.read_document(file):
            samples, missing = coco.read_samples(file, document, images, class_ids, findings)
            # COCO's archive of labels has every split's, whichever pictures were downloaded.
            if missing and not samples and files is not named:
                absent.append(file)
                continue
            findings.problems += [f"{file}: the picture {name} is not in the dataset" for name in missing]
            splits.setdefault(split, []).extend(samples)
    for file in absent:
        if not splits:
            raise UserError(f"none of the pictures that {file} lists is in {layout.root}")
        log.info("skipped %s: none of its pictures is in the dataset", file)
    return _in_class_order(splits, list(class_ids), layout.class_names or list(class_ids)) if splits else None


def _find_json_files(root: Path) -> dict[str, list[Path]]:
    found = sorted(file for pattern in ("[!.]*", "[!.]*/[!.]*") for file in root.glob(f"{pattern}.json"))
    files: dict[str, list[Path]] = {}
    # COCO itself ships keypoints and captions beside its instances.
    for file in [file for file in found if file.name.startswith("instances")] or found:
        files.setdefault(split_named_in(file.relative_to(root).parts), []).append(file)
    return without_spare_test(files)


def _in_class_order(splits: Splits, met: list[str], wanted: list[str]) -> tuple[list[str], Splits]:
    """Renumber classes from the order in which they were met."""
    if unknown := [name for name in met if name not in wanted]:
        raise UserError(f"the labels use classes that the list of names lacks: {', '.join(unknown)}")
    if met != wanted:
        new_ids = np.array([wanted.index(name) for name in met], np.int64)
        for samples in splits.values():
            samples[:] = [sample._replace(class_ids=new_ids[sample.class_ids]) for sample in samples]
    return wanted, splits
