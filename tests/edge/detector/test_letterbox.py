import argparse

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edge.detector_options import parse_size
from edge.errors import UserError
from edge.letterbox import fit, letterbox, network_shape

sizes = st.tuples(st.integers(1, 5000), st.integers(1, 5000))


@pytest.mark.parametrize(
    "size, stride, frame_wh, expected",
    [
        (640, 32, (1280, 720), (640, 384)),
        (640, 32, (720, 1280), (384, 640)),
        (640, 32, (768, 576), (640, 480)),
        (320, 32, (768, 576), (320, 256)),
        (640, 64, (768, 576), (640, 512)),
        (640, 32, None, (640, 640)),
        (300, 32, None, (320, 320)),
        (640, 32, (4000, 1), (640, 32)),
        ((416, 256), 32, (100, 900), (416, 256)),
    ],
)
def test_network_shape(size, stride, frame_wh, expected):
    assert network_shape(size, stride, frame_wh) == expected


@pytest.mark.parametrize(
    "size, message", [((640, 360), "try 640x384"), (0, "out of range"), ((32, 9600), "1 to 4096")]
)
def test_unusable_sizes_are_refused(size, message):
    with pytest.raises(UserError, match=message):
        network_shape(size, 32)


def test_sizes_as_people_type_them():
    assert parse_size("640") == 640
    assert {parse_size(text) for text in ("640x384", "640X384", " 640 x 384 ", "640\u00d7384")} == {
        (640, 384)
    }
    for text in ("", "640x", "-640", "640x384x3", "6.5"):
        with pytest.raises(argparse.ArgumentTypeError, match="640x384"):
            parse_size(text)


@given(sizes, st.integers(1, 40), st.integers(1, 40))
def test_the_picture_fills_one_side_and_maps_back_onto_itself(source_wh, columns, rows):
    network = np.array([columns, rows]) * 32
    geometry = fit(source_wh, tuple(network))
    slack = network - geometry.resized_wh
    assert slack.min() == 0
    assert tuple(slack // 2) == geometry.pad_xy
    corners = np.array([[*geometry.pad_xy, *(slack // 2 + geometry.resized_wh)]], np.float32)
    np.testing.assert_allclose(geometry.to_source(corners), [[0, 0, *source_wh]], atol=1e-3)


@given(sizes, st.integers(1, 40))
def test_the_rectangle_loses_no_pixels_to_the_square_and_wastes_no_stride(frame_wh, cells):
    network_wh = network_shape(cells * 32, 32, frame_wh)
    resized = fit(frame_wh, network_wh).resized_wh
    assert max(network_wh) == cells * 32
    assert max(np.subtract(network_wh, resized)) < 32 or min(frame_wh) * cells < max(frame_wh)
    assert min(resized) == min(fit(frame_wh, (cells * 32,) * 2).resized_wh)


def test_letterbox_gives_rgb_fractions_with_the_odd_padding_row_below():
    bgr = np.full((29, 32, 3), (0, 51, 255), np.uint8)
    out = np.full((1, 3, 32, 32), np.nan, np.float32)
    images, geometry = letterbox(bgr, (32, 32), out)
    assert images is out and geometry.pad_xy == (0, 1)
    np.testing.assert_allclose(images[0, :, 1:30].mean(axis=(1, 2)), [1, 0.2, 0], rtol=1e-6)
    np.testing.assert_allclose(images[0][:, [0, 30, 31]], 114 / 255, rtol=1e-6)
