import shutil

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from calibration import pictures
from calibration.pictures import chosen_pictures, most_varied
from calibration.sources import evenly, find_sources
from edge.errors import UserError
from edge.images import write_image
from edge.letterbox import fit, letterbox, resize
from tests.support.datasets import NAMES, shapes, write_yolo


def write_folder(folder, seeds):
    for number, seed in enumerate(seeds):
        write_image(folder / f"{number}.png", shapes(seed)[0])
    return folder


def write_fade(path, frames):
    """Frame N is grey of about level 20 + 2 N."""
    writer = cv2.VideoWriter(str(path), cv2.VideoWriter.fourcc(*"MJPG"), 10, (128, 64))
    for number in range(frames):
        writer.write(np.full((64, 128, 3), 20 + 2 * number, np.uint8))
    writer.release()
    return path


def choose(images, data=None, count=100):
    return chosen_pictures(find_sources(images, data, NAMES), 64, 32, count)


def contents(picture_set):
    return {tensor.tobytes() for tensor in picture_set}


def expected(seeds):
    return {letterbox(shapes(seed)[0], (64, 64))[0].tobytes() for seed in seeds}


def test_a_folder_is_shared_out_through_the_runtimes_letterbox(tmp_path):
    with choose(write_folder(tmp_path, range(20))) as (for_ranges, held_out):
        assert len(for_ranges) == len(held_out) == 10
        assert contents(for_ranges) | contents(held_out) == expected(range(20))
    assert not for_ranges.stored[0].path.parent.exists()


@given(st.integers(1, 5000), st.integers(1, 5000), st.integers(1, 20), st.integers(1, 20))
def test_a_stored_picture_is_not_scaled_again(width, height, columns, rows):
    network_wh = (32 * columns, 32 * rows)
    first = fit((width, height), network_wh)
    second = fit(first.resized_wh, network_wh)
    assert (second.resized_wh, second.pad_xy) == (first.resized_wh, first.pad_xy)
    stored = np.zeros((*first.resized_wh[::-1], 3), np.uint8)
    assert resize(stored, second) is stored


def test_the_rare_scenes_are_chosen_before_near_repeats():
    thumbnails = [bytes([100 + number % 3] * 4) for number in range(50)] + [bytes([0] * 4), bytes([255] * 4)]
    assert set(most_varied(thumbnails, 3)) == {0, 50, 51}
    assert len(most_varied(thumbnails, 100)) == 5


@given(st.integers(0, 200), st.integers(1, 50))
def test_an_even_sample_has_no_repeats_or_long_gaps(total, most):
    picked = evenly(range(total), most)
    assert len(set(picked)) == min(total, most)
    assert all(0 < gap <= -(-total // most) for gap in np.diff([*picked, total]))


def test_copies_of_a_picture_are_never_on_both_sides(tmp_path):
    with choose(write_folder(tmp_path, [*range(20), *range(2, 20)]), count=6) as (for_ranges, held_out):
        assert contents(for_ranges).isdisjoint(contents(held_out))


@pytest.mark.parametrize("given_as", ["folder", "yaml", "data", "both"])
def test_a_dataset_gives_train_for_the_ranges_and_val_for_the_loss(tmp_path, given_as):
    yaml = write_yolo(tmp_path, train=6, val=5)
    ways = {"folder": (tmp_path,), "yaml": (yaml,), "data": (None, yaml), "both": (tmp_path / "images", yaml)}
    with choose(*ways[given_as]) as (for_ranges, held_out):
        assert contents(for_ranges) == expected(range(6))
        assert contents(held_out) == expected(range(6, 11))
        assert [sample.path.stem for sample in held_out.samples] == ["6", "7", "8", "9", "10"]


def test_val_pictures_used_for_the_ranges_are_not_scored(tmp_path):
    yaml = write_yolo(tmp_path / "set", train=1, val=10)
    with choose(shutil.copytree(tmp_path / "set/images/val", tmp_path / "copy"), yaml) as (
        for_ranges,
        held_out,
    ):
        assert len(for_ranges) == len(held_out.samples) == 5
        assert contents(for_ranges).isdisjoint(contents(held_out))


def test_labels_of_other_classes_are_optional_as_images_and_an_error_as_data(tmp_path, caplog):
    yaml = write_yolo(tmp_path)
    for images in (yaml, tmp_path):
        sources = find_sources(images, None, ["cat"])
        assert sources.dataset is None and len(sources.stills) == 6
    assert "going on without labels" in caplog.text
    with pytest.raises(UserError, match="share no name"):
        find_sources(None, yaml, ["cat"])


def test_a_long_video_is_sampled_to_its_end_and_split_in_runs(tmp_path, monkeypatch):
    monkeypatch.setattr(pictures, "MOST_CANDIDATES", 60)
    video = write_fade(tmp_path / "clip.avi", 100)
    for images in (video, tmp_path):
        with choose(images, count=30) as (for_ranges, held_out):
            assert for_ranges.network_wh == held_out.network_wh == (64, 32)
            assert len(list(held_out.stored[0].path.parent.iterdir())) == 50
            frames = [round((255 * float(tensor.mean()) - 20) / 4) * 2 for tensor in held_out]
            assert frames == [number for number in range(0, 100, 2) if number // 10 % 2]


def test_a_damaged_picture_is_named_and_skipped(tmp_path, caplog):
    write_folder(tmp_path, range(8)).joinpath("broken.jpg").write_bytes(b"not a picture")
    with choose(tmp_path) as (for_ranges, held_out):
        assert len(for_ranges) + len(held_out) == 8
    assert "broken.jpg is damaged" in caplog.text


@pytest.mark.parametrize(
    ("images", "message"),
    [
        ("missing", "there is no folder, dataset or video at"),
        ("empty", "no pictures or videos in"),
        ("few", "too few different pictures: 2 for the ranges and 1 for the loss"),
        ("alike", "too few different pictures: 1 for the ranges and 0 for the loss"),
        ("damaged", "too few different pictures: 0 for the ranges and 0 for the loss"),
        ("few/0.png", "is one picture"),
        ("clip.mp4", "cannot read .*clip.mp4: damaged, or not a video"),
    ],
)
def test_unusable_pictures_are_explained(tmp_path, images, message):
    write_folder(tmp_path / "few", range(3))
    write_folder(tmp_path / "alike", [0] * 12)
    for folder in ("empty", "damaged"):
        (tmp_path / folder).mkdir()
    for file in ("clip.mp4", "damaged/0.jpg"):
        (tmp_path / file).write_bytes(b"text")
    with pytest.raises(UserError, match=message), choose(tmp_path / images):
        pass
