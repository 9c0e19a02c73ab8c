"""What `--images` and `--data` name: pictures to take ranges from, and labelled ones to score on."""

import logging
import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple, TypeVar

import numpy as np

from edge.errors import UserError
from edge.images import in_natural_order, list_images, read_image
from edge.sources.opencv_capture import OpenCvCapture, configure_ffmpeg
from edge.sources.source import FILES, VIDEO_SUFFIXES, Settings, Source, is_image
from evaluation.datasets import Dataset, load_dataset
from evaluation.datasets.layout import find_layout
from evaluation.scoring import match_classes

log = logging.getLogger("yolov7sd")

_DATASET_SIGNS = {"data.yaml", "data.yml", "dataset.yaml", "classes.txt", "labels", "annotations", "train"}

Location = str | os.PathLike[str]
Item = TypeVar("Item")


class Sources(NamedTuple):
    stills: list[Path]
    videos: list[Path]  # only if there are no stills
    dataset: Dataset | None = None


def find_sources(
    images: Location | None, data: Location | None = None, class_names: Sequence[str] | None = None
) -> Sources:
    """List the files without opening a picture. `class_names` are the model's, if it is known yet."""
    dataset = None if data is None else _labelled(Path(data).expanduser(), class_names)
    if images is None:
        if dataset is None:
            raise UserError("INT8 needs sample pictures: give --images (a folder or a video) or --data")
        return _from_dataset(dataset)
    path = Path(images).expanduser()
    if not path.exists():
        raise UserError(f"there is no folder, dataset or video at {path}")
    is_yaml = path.suffix.lower() in (".yaml", ".yml")
    names = {name.lower() for name in os.listdir(path)} if path.is_dir() else set()
    if dataset is None and (is_yaml or names & _DATASET_SIGNS):
        try:
            return _from_dataset(_labelled(path, class_names))
        except UserError as error:
            log.warning("going on without labels: %s", error)
    if is_yaml:
        listed = [file for files in find_layout(path).splits.values() for file in files]
        return Sources(
            [file for file in listed if is_image(file.name)] or list_images(path.parent), [], dataset
        )
    if not path.is_dir():
        if is_image(path.name):
            raise UserError(f"{path} is one picture: give a folder of them, a dataset or a video")
        return Sources([], [path], dataset)
    if stills := list_images(path):
        return Sources(stills, [], dataset)
    videos = [
        file for file in path.iterdir() if file.suffix.lower() in VIDEO_SUFFIXES and file.name[0] != "."
    ]
    if not videos:
        raise UserError(f"there are no pictures or videos in {path}")
    return Sources([], sorted(videos, key=in_natural_order), dataset)


def evenly(items: Sequence[Item], most: int) -> list[Item]:
    """At most `most` of the items, spread from the first to the last."""
    count = min(len(items), most)
    return [items[index * len(items) // count] for index in range(count)]


def read_stills(paths: Iterable[Path]) -> Iterator[np.ndarray]:
    for path in paths:
        try:
            yield read_image(path)
        except UserError as error:
            log.warning("skipped: %s", error)


def read_videos(paths: Sequence[Path]) -> Iterator[np.ndarray]:
    configure_ffmpeg(Settings().timeout, has_streams=False)
    for path in paths:
        capture = OpenCvCapture(Source(FILES, (str(path),), False, str(path)), str(path))
        try:
            capture.open()
            yield from (picture.to_bgr() for picture, _ in iter(capture.read, None))
        except UserError as error:
            if len(paths) == 1:
                raise UserError(f"cannot read {path}: {error}") from error
            log.warning("skipped: cannot read %s: %s", path, error)
        finally:
            capture.close()


def _labelled(location: Path, class_names: Sequence[str] | None) -> Dataset:
    dataset = load_dataset(location)
    if class_names is not None:
        match_classes(class_names, dataset.class_names)
    return dataset


def _from_dataset(dataset: Dataset) -> Sources:
    return Sources([sample.path for sample in dataset.train or dataset.val], [], dataset)
