import io
import struct
import zlib

import cv2
import numpy as np
import pytest
from PIL import Image, ImageOps

from edge.errors import UserError
from edge.images import IMAGE_SUFFIXES, list_images, read_image, write_image

BGR = np.random.RandomState(0).randint(0, 256, (7, 11, 3)).astype(np.uint8)


@pytest.mark.parametrize("suffix", [".png", ".tif"])
@pytest.mark.parametrize(
    "stored, expected",
    [
        (BGR[..., 0], BGR[..., [0, 0, 0]]),
        (BGR[..., 0].astype(np.uint16) * 257, BGR[..., [0, 0, 0]]),
        (BGR.astype(np.uint16) * 257, BGR),
        (np.dstack([BGR, np.full((7, 11), 255, np.uint8)]), BGR),
        (BGR[:1, :1], BGR[:1, :1]),
    ],
    ids=["grey", "grey16", "colour16", "alpha", "1x1"],
)
def test_every_kind_of_pixel_becomes_8_bit_bgr(tmp_path, suffix, stored, expected):
    path = tmp_path / ("picture" + suffix)
    path.write_bytes(cv2.imencode(suffix, np.ascontiguousarray(stored))[1].tobytes())
    np.testing.assert_array_equal(read_image(path), expected)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_orientation_is_applied(tmp_path, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    path = tmp_path / "turned.jpg"
    Image.fromarray(BGR).save(str(path), exif=exif.tobytes())
    with Image.open(str(path)) as image:
        expected = np.asarray(ImageOps.exif_transpose(image))[..., ::-1]
    np.testing.assert_array_equal(read_image(path), expected)


@pytest.mark.parametrize("suffix", sorted(IMAGE_SUFFIXES))
def test_written_pictures_read_back_under_a_non_ascii_name(tmp_path, suffix):
    path = tmp_path / "straße" / ("猫" + suffix.upper())
    write_image(path, np.full((5, 9, 3), (200, 100, 30), np.uint8))
    np.testing.assert_allclose(read_image(path), np.full((5, 9, 3), (200, 100, 30)), atol=3)


@pytest.mark.parametrize("kept", [0, 0.02, 0.7])
@pytest.mark.parametrize("kind", ["JPEG", "PNG"])
def test_a_truncated_file_is_an_error_not_a_grey_picture(tmp_path, kind, kept):
    content = io.BytesIO()
    Image.fromarray(np.random.RandomState(0).randint(0, 256, (99, 99, 3)).astype(np.uint8)).save(
        content, kind
    )
    (tmp_path / "cut.jpg").write_bytes(content.getvalue()[: int(kept * content.tell())])
    with pytest.raises(UserError, match=r"cut\.jpg"):
        read_image(tmp_path / "cut.jpg")


@pytest.mark.filterwarnings("ignore:Image size")
@pytest.mark.parametrize("side", [8193, 11000, 60000])
def test_an_oversized_picture_is_refused_from_its_header(tmp_path, side):
    def chunk(body):
        return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))

    header = chunk(b"IHDR" + struct.pack(">IIBBBBB", side, side, 8, 2, 0, 0, 0))
    (tmp_path / "huge.png").write_bytes(b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT"))
    with pytest.raises(UserError, match="too large: the limit is 67 megapixels"):
        read_image(tmp_path / "huge.png")


def test_listing_is_in_natural_order_and_skips_hidden_files(tmp_path):
    for name in ["f10.jpg", "f2.PNG", "._f2.PNG", "notes.txt", "sub/a.jpg", ".cache/b.jpg"]:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    assert [path.name for path in list_images(tmp_path)] == ["f2.PNG", "f10.jpg", "a.jpg"]
    assert [path.name for path in list_images(tmp_path, recursive=False)] == ["f2.PNG", "f10.jpg"]


def test_linked_folders_are_listed_and_loops_end(tmp_path):
    for folder in ("store", "set"):
        (tmp_path / folder).mkdir()
    (tmp_path / "store" / "a.jpg").touch()
    (tmp_path / "set" / "train").symlink_to(tmp_path / "store")
    (tmp_path / "store" / "back").symlink_to(tmp_path / "set")
    assert list_images(tmp_path / "set") == [tmp_path / "set" / "train" / "a.jpg"]
