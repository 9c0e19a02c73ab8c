"""Finding, reading and writing still pictures."""

import os
import re
import warnings
from pathlib import Path
from typing import List, Tuple, Union

import cv2
import numpy as np
from PIL import Image, UnidentifiedImageError

from edge.errors import UserError

IMAGE_SUFFIXES = frozenset(
    {".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".tif", ".tiff", ".webp", ".ppm", ".pgm"}
)
MAX_PIXELS = 8192 * 8192
_TOO_LARGE = "{} is too large: the limit is 67 megapixels (8192x8192), so scale it down"
_FORMATS = ("JPEG", "PNG", "BMP", "TIFF", "WEBP", "PPM")
_EXIF_ORIENTATION = 0x0112
# EXIF orientation: (mirror left to right first, quarter turns anticlockwise).
_UPRIGHT = {
    2: (True, 0),
    3: (False, 2),
    4: (True, 2),
    5: (True, 1),
    6: (False, 3),
    7: (True, 3),
    8: (False, 1),
}

# Pillow warns of large pictures, palettes and odd EXIF fields; we either cope or raise our own error.
warnings.filterwarnings("ignore", module=r"PIL\.")


def check_size(size_wh: Tuple[int, int], what: str) -> None:
    if size_wh[0] * size_wh[1] > MAX_PIXELS:
        raise UserError(_TOO_LARGE.format("{} ({}x{})".format(what, *size_wh)))


def in_natural_order(path: Path) -> List[Union[str, int]]:
    """A sort key that puts frame2 before frame10."""
    parts = re.split("([0-9]+)", str(path))
    return [int(part) if index % 2 else part for index, part in enumerate(parts)]


def list_images(folder: Union[str, Path], recursive: bool = True) -> List[Path]:
    """The pictures in a folder, in natural order, without hidden files such as macOS's `._name.jpg`."""
    found = []
    for parent, subfolders, names in os.walk(str(folder), onerror=_raise, followlinks=True):
        if parent != str(folder) and _leads_back(Path(os.path.abspath(parent))):
            subfolders.clear()
            continue
        subfolders[:] = [name for name in subfolders if recursive and not name.startswith(".")]
        found += [
            Path(parent, name)
            for name in names
            if os.path.splitext(name)[1].lower() in IMAGE_SUFFIXES and not name.startswith(".")
        ]
    return sorted(sorted(found, key=str), key=in_natural_order)


def read_image(path: Union[str, Path]) -> np.ndarray:
    """uint8 BGR [height, width, 3], turned upright. Alpha is dropped, and 16 bits become their high 8.

    Pillow decodes because it reads the size before the pixels and reports a truncated file, where
    OpenCV fills the rest with grey.
    """
    try:
        with Image.open(str(path), formats=_FORMATS) as image:
            check_size(image.size, str(path))
            if image.mode == "F":
                raise UserError("{} holds floating-point pixels: save it with 8 or 16 bits".format(path))
            bgr = _decode(image)
            # Pillow turns a TIFF upright as it decodes.
            orientation = 1 if image.format == "TIFF" else image.getexif().get(_EXIF_ORIENTATION, 1)
    except Image.DecompressionBombError as error:
        raise UserError(_TOO_LARGE.format(path)) from error
    except UnidentifiedImageError as error:
        raise UserError(
            "{} is damaged, or not a JPEG, PNG, BMP, TIFF or WebP picture".format(path)
        ) from error
    except (OSError, SyntaxError, ValueError, EOFError) as error:
        raise UserError(
            "cannot read {}: {}".format(path, getattr(error, "strerror", None) or error)
        ) from error
    if orientation not in _UPRIGHT:
        return bgr
    mirror, turns = _UPRIGHT[orientation]
    return np.ascontiguousarray(np.rot90(bgr[:, ::-1] if mirror else bgr, turns))


def encode_image(bgr: np.ndarray, suffix: str, jpeg_quality: int = 92) -> bytes:
    """The content of a picture file of the type that `suffix` names."""
    suffix = suffix.lower()
    if suffix not in IMAGE_SUFFIXES:
        raise UserError("cannot write pictures of type {!r}: use .jpg or .png".format(suffix))
    if suffix in (".jpg", ".jpeg", ".jfif"):
        done, content = cv2.imencode(".jpg", bgr, [cv2.IMWRITE_JPEG_QUALITY, jpeg_quality])
    else:
        done, content = cv2.imencode(".ppm" if suffix == ".pgm" else suffix, bgr)
    if not done:
        raise UserError("cannot encode a {1}x{0} picture as {2}: use .png".format(*bgr.shape[:2], suffix))
    return content.tobytes()


def write_image(path: Union[str, Path], bgr: np.ndarray) -> None:
    """Write uint8 BGR [height, width, 3], in the type that the name's suffix gives."""
    path = Path(path)
    content = encode_image(bgr, path.suffix)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)


def _decode(image: Image.Image) -> np.ndarray:
    if image.mode.startswith("I"):  # 16-bit grey, which Pillow's own conversion would clip to white
        grey = (np.asarray(image) >> 8).clip(0, 255).astype(np.uint8)
        return cv2.cvtColor(grey, cv2.COLOR_GRAY2BGR)
    return cv2.cvtColor(np.asarray(image if image.mode == "RGB" else image.convert("RGB")), cv2.COLOR_RGB2BGR)


def _leads_back(folder: Path) -> bool:
    """Whether this is a link to a folder that it lies in, which would be walked for ever."""
    return folder.is_symlink() and any(folder.samefile(above) for above in folder.parents)


def _raise(error: OSError) -> None:
    raise error
