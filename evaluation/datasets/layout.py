"""Which pictures a dataset has, and which split each belongs to."""

import os
import posixpath
import re
import zlib
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

import yaml

from edge.errors import UserError
from edge.images import IMAGE_SUFFIXES, list_images
from evaluation.datasets.samples import read_lines, read_text

TRAIN, VAL, TEST, UNSPLIT = "train", "val", "test", "unsplit"
YAML_SUFFIXES = (".yaml", ".yml")
VAL_SHARE = 0.2  # when no split is given

_SPLIT_WORDS = {"train": TRAIN, "training": TRAIN, "val": VAL, "valid": VAL, "validation": VAL, "test": TEST}
_NOTHING: tuple[object, ...] = ("", "null", "~", [])
_NAME_FILES = ("classes.txt", "*.names", "_darknet.labels")
_MASK_FOLDERS = ("SegmentationClass", "SegmentationObject")  # VOC's, which reuse the pictures' names

Content = TypeVar("Content")


@dataclass
class Layout:
    root: Path
    splits: dict[str, list[Path]]  # pictures, or COCO files
    class_names: list[str] | None


def split_named_in(parts: Iterable[str]) -> str:
    """The split that the last telling one of these names gives: `train2017`, `instances_val.json`."""
    words = [word for part in parts for word in re.findall("[a-z]+", part.lower()) if word in _SPLIT_WORDS]
    return _SPLIT_WORDS[words[-1]] if words else UNSPLIT


def falls_in_val(image: Path) -> bool:
    """Depends on the name alone, so that adding pictures or moving the folder moves none across."""
    return zlib.crc32(os.fsencode(image.stem)) % 100 < VAL_SHARE * 100


def without_spare_test(splits: dict[str, Content]) -> dict[str, Content]:
    """A test split only ever stands in for val. Otherwise it may be absent or faulty, and is not read."""
    return {split: content for split, content in splits.items() if split != TEST or VAL not in splits}


def find_layout(location: Path) -> Layout:
    if location.is_file():
        if location.suffix.lower() not in YAML_SUFFIXES:
            raise UserError(f"{location} is not a data.yaml: give that file, or the dataset's folder")
        return _from_yaml(location)
    if not location.is_dir():
        raise UserError(f"there is no dataset at {location}")
    for name in ("data.yaml", "data.yml", "dataset.yaml"):
        if (location / name).is_file():
            return _from_yaml(location / name)
    images = list_images(location)
    if not images:
        raise UserError(f"there are no pictures in {location}")
    return Layout(location, without_spare_test(_found_splits(location, images)), None)


def find_class_names(root: Path, label_folders: Iterable[Path]) -> list[str] | None:
    """From labelImg's `classes.txt` or Darknet's `.names`, beside the labels or above them."""
    found = {}
    for folder in {above for labels in label_folders for above in (labels, labels.parent)} | {root}:
        for path in (path for pattern in _NAME_FILES for path in folder.glob(pattern)):
            if folder.is_relative_to(root) and not path.name.startswith("."):
                found[tuple(read_class_names(path))] = path
    # labelImg appends to its list, so a folder that was labelled earlier has the start of a later one's.
    longest = max(found, key=len, default=())
    if any(names != longest[: len(names)] for names in found):
        raise UserError(f"{' and '.join(sorted(map(str, found.values())))} list different classes")
    return list(longest) or None


def _found_splits(root: Path, images: list[Path]) -> dict[str, list[Path]]:
    """From `train.txt` and `val.txt` at the top, from VOC's ImageSets, or from the folders' names."""

    @cache
    def place(folder: str) -> tuple[Path | None, str] | None:
        """The VOC set, such as VOCdevkit/VOC2007, and the split that a folder is in. None for masks."""
        parts = Path(folder).parts[len(root.parts) :]
        if any(part.startswith(_MASK_FOLDERS) for part in parts):
            return None
        above = (root.joinpath(*parts[:depth]) for depth in range(len(parts), -1, -1))
        return next((path for path in above if voc_lists(path)), None), split_named_in(parts)

    @cache
    def voc_lists(folder: Path) -> dict[str, Path]:
        return _split_lists(folder / "ImageSets" / "Main")

    splits: dict[str, list[Path]] = defaultdict(list)
    voc_sets: dict[Path, list[Path]] = defaultdict(list)
    for image in images:
        if found := place(os.path.dirname(image)):
            voc_set, split = found
            (voc_sets[voc_set] if voc_set else splits[split]).append(image)
    if not voc_sets and (lists := _split_lists(root)):
        return {split: _listed_images(path, [root]) for split, path in lists.items()}
    for voc_set, pictures in voc_sets.items():
        for split, listed in _voc_splits(voc_lists(voc_set), pictures).items():
            splits[split] += listed
    return dict(splits)


def _split_lists(folder: Path) -> dict[str, Path]:
    names = os.listdir(folder) if folder.is_dir() else []
    lists = {name.lower(): folder / name for name in names if name.lower().endswith(".txt")}
    # Beside test.jpg, test.txt holds its labels.
    for stem, suffix in map(os.path.splitext, map(str.lower, names)):
        if suffix in IMAGE_SUFFIXES:
            lists.pop(f"{stem}.txt", None)
    words = {"trainval": TRAIN, **_SPLIT_WORDS}
    return without_spare_test(
        {
            split: path
            for word, split in words.items()
            if (path := lists.get(f"{word}.txt")) and read_lines(path)
        }
    )


def _voc_splits(lists: dict[str, Path], images: list[Path]) -> dict[str, list[Path]]:
    by_name = {image.stem: image for image in images}
    by_name |= {
        os.path.splitext(image.as_posix().rpartition("/JPEGImages/")[2])[0]: image for image in images
    }
    splits = {}
    for split, path in lists.items():
        try:
            splits[split] = [by_name[name] for name in read_lines(path)]
        except KeyError as error:
            raise UserError(f"{path} lists {error}, but there is no such picture") from None
    return splits


def read_class_names(path: Path) -> list[str]:
    """From a data.yaml, or from a text file with one name on each line."""
    if path.suffix.lower() not in YAML_SUFFIXES:
        return checked_names(read_lines(path), path)
    names = _yaml_names(_read_yaml(path), path)
    if names is None:
        raise UserError(f"{path} needs a list such as `names: [cat, dog]`")
    return names


def _read_yaml(path: Path) -> dict[str, Any]:
    try:
        # Every value stays text, so a class called `no`, `on` or `07` keeps its name.
        fields = yaml.load(read_text(path), yaml.BaseLoader)
    except yaml.YAMLError as error:
        raise UserError(f"{path} is not valid YAML: {' '.join(str(error).split())}") from error
    # CVAT names the keys after its subsets, as in `Train:`.
    return {key.lower(): value for key, value in fields.items()} if isinstance(fields, dict) else {}


def _from_yaml(path: Path) -> Layout:
    fields = _read_yaml(path)
    if "kpt_shape" in fields:  # its rows could pass for polygons
        raise UserError(f"{path} describes keypoints: export the dataset again for object detection")
    words = {split: word for word, split in _SPLIT_WORDS.items() if fields.get(word, "") not in _NOTHING}
    if not words:
        raise UserError(f"{path} needs `train:` or `val:`, naming a folder of pictures or a list of them")
    bases = [path.parent]
    if fields.get("path"):
        bases.insert(0, _resolve(str(fields["path"]), bases) or path.parent)
    splits = {
        split: [
            file
            for entry in (fields[word] if isinstance(fields[word], list) else [fields[word]])
            for file in _entry_files(str(entry), bases, f"{path}: `{word}`")
        ]
        for split, word in without_spare_test(words).items()
    }
    return Layout(bases[0], splits, _yaml_names(fields, path))


def _entry_files(entry: str, bases: list[Path], where: str) -> list[Path]:
    location = _resolve(entry, bases)
    if location is None:
        raise UserError(f"{where} names {entry}, which is not in {bases[0]}")
    if location.suffix.lower() == ".json":
        return [location]
    files = list_images(location) if location.is_dir() else _listed_images(location, bases)
    if not files:
        raise UserError(f"{where} names {location}, which has no pictures")
    return files


def _listed_images(path: Path, bases: list[Path]) -> list[Path]:
    images = []
    folders: dict[str, Path] = {}  # searching once for each folder, not each line, keeps long lists quick
    for number, line in enumerate(read_text(path).splitlines(), start=1):
        if written := line.strip():
            folder, name = posixpath.split(written.replace("\\", "/"))
            image = folders[folder] / name if folder in folders else None
            if image is None or not os.path.exists(image):
                image = _resolve(written, [path.parent, *bases])
                if image is None:
                    raise UserError(f"{path}:{number}: there is no picture {written[:200]}")
                folders[folder] = image.parent
            images.append(image)
    return images


def _resolve(written: str, bases: list[Path]) -> Path | None:
    """Find a path that was written for another working folder or machine.

    Roboflow's `../train/images` means `train/images`, and upstream's paths start at its own checkout.
    """
    path = Path(os.path.expanduser(written.replace("\\", "/")))
    inside = Path(*[part for part in path.parts if part != ".."] or path.parts)
    attempts = [base / form for form in (inside, path) for base in bases] + [path]
    tails = [Path(*path.parts[start:]) for start in range(1, len(path.parts))]
    # Keep a folder in front of a picture's name, or a missing val/1.jpg could find another split's.
    if path.suffix not in (".txt", ".json") and (path.suffix or split_named_in([path.name]) == UNSPLIT):
        tails = tails[:-1]
    attempts += [base / tail for tail in tails for base in bases]
    # Unlike Path.exists, this passes over a folder that is closed to us, such as another machine's /root.
    return next((Path(os.path.abspath(attempt)) for attempt in attempts if os.path.exists(attempt)), None)


def _yaml_names(fields: dict[str, Any], path: Path) -> list[str] | None:
    names = fields.get("names")
    if not names:
        return None
    if isinstance(names, dict) and names.keys() == {str(index) for index in range(len(names))}:
        names = [names[str(index)] for index in range(len(names))]
    if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
        raise UserError(
            f"{path}: names must be a list, as in `names: [cat, dog]`, or numbered from 0 with no gaps"
        )
    if fields.get("nc") and fields["nc"] != str(len(names)):
        raise UserError(f"{path}: `nc` is {fields['nc']}, but there are {len(names)} names")
    return checked_names([name.strip() for name in names], path)


def checked_names(names: list[str], path: Path | str) -> list[str]:
    repeated = sorted({name for name in names if names.count(name) > 1})
    if repeated or not names or not all(names):
        raise UserError(
            f"{path}: every class needs a name of its own" + "".join(f", see {n!r}" for n in repeated)
        )
    return names
