import argparse
import shutil
from collections import namedtuple

import cv2
import numpy as np
import pytest

from edge.drawing import class_colour, draw_detections
from edge.errors import UserError
from edge.frames import Frame, Result
from edge.outputs import encoders
from edge.outputs.choose import choose_outputs
from edge.outputs.recording import Recording
from edge.picture import BGR, Picture
from edge.sources.intake import read_frames
from edge.sources.source import parse_sources
from tests.support.appliance import FakeDetector, read_video
from tests.support.servers import wait_until

(CAMERA,) = parse_sources(["0"])
FILE = CAMERA._replace(live=False)


def result_at(seconds, source, size_wh=(160, 120), noisy=False):
    bgr = np.full((size_wh[1], size_wh[0], 3), (40, 80, 120), np.uint8)
    if noisy:
        bgr = np.random.RandomState(int(seconds * 10)).randint(0, 256, bgr.shape).astype(np.uint8)
    picture = Picture(BGR, (bgr,))
    frame = Frame(source, source.name, 0, seconds, 1000 + seconds, 10.0, None)
    return Result(frame, picture, FakeDetector().detect_timed(picture)[0], ["thing"], {}, 0.0)


def record(path, source, times, *settings, **looks):
    recording = Recording(path, source, *settings)
    for seconds in times:
        recording.write(result_at(seconds, source, **looks))
    recording.close()


@pytest.mark.parametrize("suffix, width", list(zip(encoders.SUFFIXES, [160, 161, 161, 160])))
def test_a_file_keeps_its_frames_rate_colours_and_boxes(tmp_path, library, suffix, width):
    path = tmp_path / ("50% a ! b: 猫" + suffix)
    record(path, FILE, np.arange(15) / 10, size_wh=(width, 121))
    shutil.copy(str(path), str(tmp_path / "copy"))
    frames = read_video(tmp_path / "copy")
    assert len(frames) == 15 and frames[0].shape == (122, width + width % 2, 3)
    assert cv2.VideoCapture(str(tmp_path / "copy")).get(cv2.CAP_PROP_FPS) == pytest.approx(10, rel=0.1)
    np.testing.assert_allclose(frames[-1][8, 8], (40, 80, 120), atol=10)
    assert frames[-1][97, 80, 1] > 170  # the box's lower edge


def test_a_live_recording_keeps_to_the_clock_when_frames_are_dropped(tmp_path, library):
    record(tmp_path / "out.mkv", CAMERA, np.arange(11) * 0.4)
    assert [frame.time for frame, _ in read_frames(str(tmp_path / "out.mkv"))][-1] == pytest.approx(
        4, abs=0.15
    )


def test_time_an_outage_a_new_size_and_a_restart_each_begin_a_segment(tmp_path, library):
    (tmp_path / "out.mp4").write_text("earlier")
    recording = Recording(tmp_path / "out.mp4", CAMERA, 1.0)
    for seconds in [*np.arange(15) / 10, 60.0, 60.1]:
        recording.write(result_at(seconds, CAMERA))
    recording.write(result_at(60.2, CAMERA, (64, 48)))
    recording.close()
    record(tmp_path / "out.mp4", CAMERA, [0.0, 0.1, 0.2])
    assert [len(read_video(path)) for path in sorted(tmp_path.glob("out-0*.mp4"))] == [10, 5, 2, 1, 3]
    assert (tmp_path / "out.mp4").read_text() == "earlier"


def test_the_cap_deletes_only_the_oldest_segments_of_this_recording(tmp_path, library):
    others = ["out.mp4", "out-1.mp4", "other-000001-20200101T000000Z.mp4"]
    for name in [*others, "out-000007-20990101T000000Z.mp4"]:
        (tmp_path / name).write_bytes(bytes(900000))
    record(tmp_path / "out.mp4", CAMERA, np.arange(250) / 10, None, 10**6, noisy=True)
    segments = sorted(tmp_path.glob("out-0*"))
    assert 400000 < sum(path.stat().st_size for path in segments) <= 10**6
    assert segments[0].name > "out-000008" and all(map(read_video, segments))
    assert all((tmp_path / name).exists() for name in others)


@pytest.mark.parametrize("suffix", [".mp4", ".mkv"])
def test_a_quiet_scene_is_playable_although_the_file_was_never_closed(tmp_path, library, suffix):
    recording = Recording(tmp_path / ("out" + suffix), CAMERA)
    for seconds in np.arange(150) / 10:
        recording.write(result_at(seconds, CAMERA))

    def frames_after_a_power_cut():
        shutil.copy(str(tmp_path / ("out" + suffix)), str(tmp_path / "cut"))
        return len(read_video(tmp_path / "cut"))

    try:
        wait_until(lambda: frames_after_a_power_cut() >= 90, "most frames to be on the disk", 10)
    finally:
        recording.close()


@pytest.mark.parametrize("crash_safe", [False, True])
def test_a_full_disk_is_an_error(tmp_path, library, monkeypatch, crash_safe):
    (tmp_path / "out.mp4").symlink_to("/dev/full")
    monkeypatch.setattr(shutil, "disk_usage", lambda _: namedtuple("usage", "free")(0))
    with pytest.raises(OSError, match="No space left"):
        encoder = encoders.open_encoder(
            tmp_path / "out.mp4", encoders.Format((64, 48), 10, False, crash_safe)
        )
        try:
            encoder.write(np.zeros((48, 64, 3), np.uint8), 0)
        finally:
            encoder.close()


def test_a_jetson_encodes_in_hardware():
    text = encoders.describe_pipeline(".mp4", encoders.Format((1280, 720), 30, True, True), "nvv4l2h264enc")
    assert "format=BGRx" in text and "videoconvert" not in text
    assert "! nvv4l2h264enc bitrate=3317760 " in text and "mp4mux fragment-duration=1000" in text


@pytest.mark.parametrize(
    "source, output, extra, message",
    [
        ("in", ["in/"], {}, "holds the input"),
        ("in/a.jpg", ["./in/../in/a.jpg"], {}, "is an input"),
        ("out-000001-20200101T000000Z.mp4", ["out.mp4"], {"max_disk": 10**6}, "could delete an input"),
        ("in", ["a.jsonl", "./a.jsonl"], {}, "twice"),
        ("in", ["in/a.jpg/b.jsonl"], {}, "is not a folder"),
        ("in", ["out.json"], {}, "an output is window, web"),
        ("in", ["-"], {"max_disk": 10**6}, "apply to video"),
        ("in", ["http://0.0.0.0:8080"], {}, "YOLOV7SD_TOKEN"),
        ("in", ["mqtt://broker/a/#"], {}, "cannot hold"),
    ],
)
def test_outputs_that_would_do_harm_or_nothing_are_refused(
    tmp_path, monkeypatch, source, output, extra, message
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "in").mkdir()
    for name in ("in/a.jpg", "out-000001-20200101T000000Z.mp4"):
        (tmp_path / name).touch()
    unset = dict.fromkeys(["config", "model", "token", "segment_seconds", "max_disk", "heartbeat", "quiet"])
    with pytest.raises(UserError, match=message):
        choose_outputs(argparse.Namespace(**dict(unset, output=output, **extra)), parse_sources([source]))


@pytest.mark.parametrize("name", ["person", "Straßenbahn", "猫", "", "x" * 300])
@pytest.mark.parametrize("size_wh", [(1, 1), (7, 300), (320, 240)])
def test_any_name_is_drawn_on_any_picture(name, size_wh):
    bgr = np.zeros((size_wh[1], size_wh[0], 3), np.uint8)
    draw_detections(bgr, FakeDetector().detect_timed(Picture(BGR, (bgr,)))[0], [name])
    assert (bgr == class_colour(0)).all(axis=2).any()
