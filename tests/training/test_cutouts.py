"""Cutouts of coloured triangles, with the pixels themselves standing in for a teacher's features."""

import dataclasses

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from evaluation.datasets import load_dataset
from tests.support.datasets import COLOURS, write
from tests.training.test_augment import GEOMETRY_ONLY, painted
from training.augment import GUIDE_STRIDE, SceneMaker
from training.cutouts import Cutouts
from training.pictures import Pictures

SIDE = 160
IN_THE_CLEAR = [[(0, 30, 20, 110, 120)], [(1, 60, 40, 140, 100)], [(0, 20, 50, 90, 140)]]
ONLY_CUTOUTS = dataclasses.replace(GEOMETRY_ONLY, backdrop=1)


def triangles(folder, layouts):
    """Each layout is a picture's (class, left, top, right, bottom). Returns pictures and guides."""
    for split in ("train", "val"):
        for number, layout in enumerate(layouts):
            pixels, lines = np.random.default_rng(number).integers(100, 130, (SIDE, SIDE, 3), np.uint8), []
            for class_id, left, top, right, bottom in layout:
                corners = np.array([(left, top), (right - 1, bottom - 1), (left, bottom - 1)])
                cv2.fillConvexPoly(pixels, corners, np.array(COLOURS[class_id]).tolist())
                box = np.array([(left + right) / 2, (top + bottom) / 2, right - left, bottom - top]) / SIDE
                lines.append(f"{class_id} {' '.join(map(str, box))}\n")
            write(folder / "labels" / split / f"{number}.txt", "".join(lines))
            (folder / "images" / split).mkdir(parents=True, exist_ok=True)
            cv2.imwrite(str(folder / "images" / split / f"{number}.png"), pixels)
    write(folder / "data.yaml", "train: images/train\nval: images/val\nnames: [a, b]\n")
    pictures = Pictures(load_dataset(folder).train, SIDE)
    coarse = [cv2.resize(pictures[i], (20, 20), interpolation=cv2.INTER_AREA) for i in range(len(pictures))]
    return pictures, [guide.astype(np.float16) for guide in coarse]


@pytest.fixture(scope="module")
def maker(tmp_path_factory):
    pictures, guides = triangles(tmp_path_factory.mktemp("set"), IN_THE_CLEAR)
    return SceneMaker(pictures, guides, Cutouts(pictures, guides))


@pytest.fixture
def on_grey(monkeypatch):
    """A backdrop takes its colours from the scene, so it could be a triangle's."""

    def grey(scene, _):
        return type(scene)(
            np.full_like(scene.pixels, 114), scene.boxes[:0], scene.class_ids[:0], scene.guide * 0
        )

    monkeypatch.setattr("training.augment._backdrop", grey)


def test_a_mask_is_the_object_and_not_its_box(maker):
    assert [(cutout.class_id, *cutout.box) for cutout in maker.cutouts.all] == [
        one for (one,) in IN_THE_CLEAR
    ]
    for index, class_id, (left, top, right, bottom), mask in maker.cutouts.all:
        truth, found = painted(maker.pictures[index][top:bottom, left:right], class_id), mask > 127
        assert (truth & found).sum() / (truth | found).sum() > 0.95


def test_masks_are_the_same_each_time_so_that_a_run_resumes_exactly(maker):
    for first, again in zip(maker.cutouts.all, Cutouts(maker.pictures, maker.guides).all, strict=True):
        np.testing.assert_array_equal(first.mask, again.mask)


def test_small_overlapped_and_cut_off_objects_are_left(tmp_path):
    small, cut_off = [(0, 50, 50, 70, 70)], [(0, 0, 30, 80, 120)]
    overlapped = [(0, 30, 30, 110, 110), (1, 45, 30, 125, 110)]
    cutouts = Cutouts(*triangles(tmp_path, [small, cut_off, overlapped, [], IN_THE_CLEAR[0]]))
    assert [cutout.picture for cutout in cutouts.all] == [4]


def test_an_object_that_the_teacher_cannot_tell_from_its_background_is_left(maker):
    assert not Cutouts(maker.pictures, [np.ones_like(guide) for guide in maker.guides])


def test_pasted_boxes_and_features_follow_the_pixels(maker, on_grey):
    scenes = [maker.make(0, (256, 160), ONLY_CUTOUTS, np.random.default_rng(seed)) for seed in range(30)]
    apart = [scene for scene in scenes if sorted(scene.class_ids) == [0, 1]]
    assert len(apart) > 5
    for scene in apart:
        rows, columns = np.nonzero(painted(scene.pixels, scene.class_ids[-1]))  # the one on top
        extent = [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]
        np.testing.assert_allclose(scene.boxes[-1], extent, atol=5)
    centres = slice(GUIDE_STRIDE // 2, None, GUIDE_STRIDE)
    shown = np.stack([painted(scene.pixels[centres, centres], 0) for scene in scenes])
    taught = np.stack([painted(scene.guide, 0) for scene in scenes])
    assert (shown & taught).sum() / (shown | taught).sum() > 0.75


@given(st.integers(0, 10**6), st.sampled_from([(64, 64), (64, 32), (320, 192)]))
def test_every_box_lies_in_the_scene_and_has_an_area(maker, seed, size_wh):
    amounts = dataclasses.replace(GEOMETRY_ONLY, cutouts=3, backdrop=0.5, cutmix=0.5)
    scene = maker.make(seed % 3, size_wh, amounts, np.random.default_rng(seed))
    assert scene.pixels.shape[1::-1] == size_wh and len(scene.boxes) == len(scene.class_ids)
    assert (scene.boxes >= 0).all() and (scene.boxes <= size_wh * 2).all()
    assert (scene.boxes[:, 2:] > scene.boxes[:, :2]).all()
