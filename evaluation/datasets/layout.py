"""Which pictures a dataset has, and which split each belongs to."""

import os
import re
import zlib
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from edge.errors import UserError
from edge.images import list_images
from evaluation.datasets.samples import read_lines, read_text

TRAIN, VAL, TEST, UNSPLIT = "train", "val", "test", "unsplit"
YAML_SUFFIXES = (".yaml", ".yml")
VAL_SHARE = 0.2  # when no split is given

_SPLIT_WORDS = {"train": TRAIN, "training": TRAIN, "val": VAL, "valid": VAL, "validation": VAL, "test": TEST}
_NAME_FILES = ("classes.txt", "*.names", "_darknet.labels")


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
    return Layout(location, _listed_splits(location, images) or _folder_splits(location, images), None)


def find_class_names(root: Path, label_folders: Iterable[Path]) -> list[str] | None:
    """From labelImg's `classes.txt` or Darknet's `.names`, beside the labels or above them."""
    found = {}
    for folder in {above for labels in label_folders for above in (labels, labels.parent)} | {root}:
        for path in (path for pattern in _NAME_FILES for path in folder.glob(pattern)):
            if folder.is_relative_to(root) and not path.name.startswith("."):
                found[tuple(read_class_names(path))] = path
    if len(found) > 1:
        raise UserError(f"{' and '.join(sorted(map(str, found.values())))} list different classes")
    return next(map(list, found), None)


def _folder_splits(root: Path, images: list[Path]) -> dict[str, list[Path]]:
    splits: dict[str, list[Path]] = {}
    depth = len(root.parts)
    for image in images:
        splits.setdefault(split_named_in(image.parts[depth:-1]), []).append(image)
    return splits


def _listed_splits(root: Path, images: list[Path]) -> dict[str, list[Path]]:
    """VOC's ImageSets, or `train.txt` and `val.txt` at the top."""
    voc_sets = root / "ImageSets" / "Main"
    lists = {
        split: path
        for word, split in {"trainval": TRAIN, **_SPLIT_WORDS}.items()
        if (path := (voc_sets if voc_sets.is_dir() else root) / f"{word}.txt").is_file()
    }
    if not voc_sets.is_dir():
        return {split: _listed_images(path, [root]) for split, path in lists.items()}
    by_stem = {image.stem: image for image in images if not image.parent.name.startswith("Segmentation")}
    try:
        return {split: [by_stem[stem] for stem in read_lines(path)] for split, path in lists.items()}
    except KeyError as error:
        raise UserError(f"{voc_sets} lists {error}, but there is no such picture") from None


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
    return fields if isinstance(fields, dict) else {}


def _from_yaml(path: Path) -> Layout:
    fields = _read_yaml(path)
    if not any(fields.get(word) for word in _SPLIT_WORDS):
        raise UserError(f"{path} needs `train:` or `val:`, naming a folder of pictures or a list of them")
    bases = [path.parent]
    if fields.get("path"):
        bases.insert(0, _resolve(str(fields["path"]), bases) or path.parent)
    splits = {}
    for word, split in _SPLIT_WORDS.items():
        entries = fields.get(word, "")
        # Exports name a test set whether or not they have one, and it only ever stands in for val.
        if entries in ("", "null", "~") or (split == TEST and VAL in splits):
            continue
        splits[split] = [
            file
            for entry in (entries if isinstance(entries, list) else [entries])
            for file in _entry_files(str(entry), bases, f"{path}: `{word}`")
        ]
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
    for number, line in enumerate(read_text(path).splitlines(), start=1):
        if line.strip():
            image = _resolve(line.strip(), [path.parent, *bases])
            if image is None:
                raise UserError(f"{path}:{number}: there is no picture {line.strip()[:200]}")
            images.append(image)
    return images


def _resolve(written: str, bases: list[Path]) -> Path | None:
    """Find a path that was written for another working folder or machine.

    Roboflow's `../train/images` means `train/images`, and upstream's paths start at its own checkout.
    """
    path = Path(written.replace("\\", "/")).expanduser()
    inside = Path(*[part for part in path.parts if part != ".."])
    attempts = [base / form for form in (inside, path) for base in bases] + [path]
    # Keep a folder in front of a file's name, or a missing val/1.jpg could find another split's.
    tails = [Path(*path.parts[start:]) for start in range(1, len(path.parts))]
    attempts += [
        base / tail for tail in tails for base in bases if len(tail.parts) > 1 or tail.suffix == ".txt"
    ]
    return next((Path(os.path.abspath(attempt)) for attempt in attempts if attempt.exists()), None)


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
