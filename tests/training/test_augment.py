import dataclasses

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edge.errors import UserError
from evaluation.datasets import load_dataset
from tests.support.datasets import COLOURS, write_yolo
from training.augment import GUIDE_STRIDE, SceneMaker
from training.batches import Epoch
from training.pictures import Pictures
from training.settings import Augmentation

SIZE = 128
SQUARE, WIDE = (SIZE, SIZE), (SIZE, 96)
GEOMETRY_ONLY = Augmentation(brightness=0, contrast=0, saturation=0, hue_degrees=0, noise=0, cutmix=0)
seeds = st.integers(0, 10**6)


@pytest.fixture(scope="module")
def maker(tmp_path_factory):
    """Its teacher's features are the pixels themselves."""
    pictures = Pictures(load_dataset(write_yolo(tmp_path_factory.mktemp("set"), train=10)).train, SIZE)
    return SceneMaker(pictures, [pictures[index] for index in range(len(pictures))])


def painted(pixels, class_id):
    return np.abs(pixels.astype(int) - COLOURS[class_id]).max(-1) < 60


@given(seeds)
def test_a_box_is_the_extent_of_its_pixels(maker, seed):
    scene = maker.make(
        seed % 10, SQUARE, dataclasses.replace(GEOMETRY_ONLY, mosaic=0), np.random.default_rng(seed)
    )
    (box,), (class_id,) = scene.boxes, scene.class_ids
    rows, columns = np.nonzero(painted(scene.pixels, class_id))
    np.testing.assert_allclose(box, [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1], atol=1)


@given(seeds, st.booleans(), st.sampled_from([SQUARE, WIDE]))
def test_boxes_follow_the_pixels_through_mosaic_and_cutmix(maker, seed, cutmix, size_wh):
    amounts = dataclasses.replace(GEOMETRY_ONLY, mosaic=1, cutmix=cutmix)
    scene = maker.make(0, size_wh, amounts, np.random.default_rng(seed))
    assert scene.pixels.shape[1::-1] == size_wh and len(scene.boxes) >= (2 if size_wh == SQUARE else 1)
    assert (scene.boxes >= 0).all() and (scene.boxes <= size_wh * 2).all()
    for (left, top, right, bottom), class_id in zip(
        scene.boxes.round().astype(int), scene.class_ids, strict=True
    ):
        assert painted(scene.pixels[top:bottom, left:right], class_id).mean() > (0.2 if cutmix else 0.8)


def test_the_teachers_features_follow_the_pixels(maker):
    scenes = [maker.make(0, SQUARE, GEOMETRY_ONLY, np.random.default_rng(seed)) for seed in range(30)]
    centres = slice(GUIDE_STRIDE // 2, None, GUIDE_STRIDE)
    shown = np.stack([painted(scene.pixels[centres, centres], 0) for scene in scenes])
    taught = np.stack([painted(scene.guide, 0) for scene in scenes])
    assert (shown & taught).sum() / (shown | taught).sum() > 0.85


@pytest.mark.parametrize(
    "change", ["brightness", "contrast", "saturation", "hue_degrees", "noise", "gamma", "refocus"]
)
def test_each_colour_change_alters_pixels_and_no_boxes(maker, change):
    single = dataclasses.replace(GEOMETRY_ONLY, mosaic=0)
    amounts = dataclasses.replace(single, **{change: 12 if change == "hue_degrees" else 1})
    plain, changed = (maker.make(0, SQUARE, each, np.random.default_rng(2)) for each in (single, amounts))
    assert (plain.pixels != changed.pixels).any()
    np.testing.assert_array_equal(plain.boxes, changed.boxes)


def test_processes_share_out_every_picture_and_epochs_differ(maker):
    def share(epoch, rank):
        return Epoch(maker, GEOMETRY_ONLY, SIZE, 32, 2, (0, epoch), rank, processes=2).indices

    assert set(share(0, 0).ravel()) | set(share(0, 1).ravel()) == set(range(10))
    assert share(0, 0).shape == share(0, 1).shape == (3, 2)
    assert (share(0, 0) != share(1, 0)).any()


def test_wide_batches_are_shaped_like_cameras_and_alike_in_every_process(maker):
    amounts = dataclasses.replace(GEOMETRY_ONLY, wide=0.7)
    shapes = [
        [
            tuple(batch.pixels.shape[1:3])
            for epoch in range(4)
            for batch in Epoch(maker, amounts, 320, 32, 1, (0, epoch), rank, processes=2)
        ]
        for rank in (0, 1)
    ]
    assert shapes[0] == shapes[1] and set(shapes[0]) == {(192, 320), (256, 320), (320, 320)}


def test_every_damaged_picture_is_named_at_once(tmp_path):
    samples = load_dataset(write_yolo(tmp_path)).train
    for sample in samples[1:3]:
        sample.path.write_bytes(sample.path.read_bytes()[:900])
    with pytest.raises(UserError, match=r"(?s)2 problems.*1\.png.*2\.png"):
        Pictures(samples, SIZE)
