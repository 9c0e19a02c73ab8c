"""The program, run as a user runs it."""

import json
import os
import pty
import signal
import subprocess
import sys

import cv2
import numpy as np
import pytest

from edge.detector import Detector
from edge.images import read_image, write_image
from tests.support.appliance import SCRIPT, fake_camera_prelude, read_video, write_clip
from tests.support.models import scene
from tests.support.needs import ROOT
from tests.support.servers import wait_until


def test_a_video_gives_the_detectors_own_boxes_as_json_lines(start, clip, model):
    app = start("--source", clip.name, "--output", "-")
    assert app.wait() == 0
    with Detector(model, backend="onnxruntime", frame_wh=(96, 64)) as detector:
        expected = [detector.detect(bgr) for bgr in read_video(clip)]
    assert len(app.records) == len(expected) == 12
    for number, (record, found) in enumerate(zip(app.records, expected)):
        rows = record.pop("detections")
        assert record == {
            "source": "clip.avi",
            "frame": number,
            "time": number / 10,
            "width": 96,
            "height": 64,
        }
        assert list(rows[0]) == ["box", "score", "class_id", "label"] and rows[0]["label"] == "röd"
        np.testing.assert_allclose([row["box"] for row in rows], found.boxes, atol=0.01)
        np.testing.assert_allclose([row["score"] for row in rows], found.scores, atol=1e-4)
    assert "12 frames in" in app.log and "FPS | read" in app.log


def test_with_no_display_and_no_output_files_are_annotated_into_a_new_folder(start, clip, tmp_path):
    (tmp_path / "runs" / "detect-1").mkdir(parents=True)
    assert start("--source", clip).wait() == 0
    folder = tmp_path / "runs" / "detect-2"
    assert len(read_video(folder / "annotated.mp4")) == 12
    assert (folder / "detections.jsonl").read_bytes().count(b"\n") == 12


def test_a_damaged_image_is_reported_and_skipped_and_nothing_is_overwritten(start, tmp_path):
    sizes = {"1x1.png": (1, 1), "odd 2.png": (97, 61), "odd 10 ü.png": (33, 201)}
    for name, size_wh in sizes.items():
        write_image(tmp_path / "bilder" / name, scene(*size_wh))
    (tmp_path / "bilder" / "broken.jpg").write_bytes(b"\xff\xd8\xff")
    write_image(tmp_path / "out" / "1x1.png", scene(5, 5))
    (tmp_path / "log.jsonl").write_bytes(b'{"torn')
    app = start("--source", "bilder", "--output", "out", "log.jsonl", "slides.mkv")
    assert app.wait() == 3
    assert "skipped: " in app.log and "broken.jpg" in app.log
    torn, *lines = (tmp_path / "log.jsonl").read_text("utf-8").splitlines()
    found = [(record["source"], (record["width"], record["height"])) for record in map(json.loads, lines)]
    assert torn == '{"torn' and found == [("bilder/" + name, size) for name, size in sizes.items()]
    assert read_image(tmp_path / "out" / "1x1.png").shape == (5, 5, 3)
    assert read_image(tmp_path / "out" / "1x1-2.png").shape == (1, 1, 3)
    assert (read_image(tmp_path / "out" / "odd 2.png") != scene(97, 61)).any()
    assert len(read_video(tmp_path / "slides.mkv")) == 3


def test_a_truncated_video_gives_what_it_holds_and_says_so(start, tmp_path):
    clip = write_clip(tmp_path / "cut.avi", frames=60)
    clip.write_bytes(clip.read_bytes()[: clip.stat().st_size // 2])
    app = start("--source", clip, "--output", "-")
    assert app.wait() == 3
    assert 20 < len(app.records) < 40 and "is cut short" in app.log


def test_damage_inside_a_video_is_passed_over_and_reported(start, clip):
    content = bytearray(clip.read_bytes())
    frame = content.index(b"\xff\xd8", len(content) // 2)
    end = content.index(b"\xff\xd9", frame)
    content[frame:end] = bytes(end - frame)
    clip.write_bytes(content)
    app = start("--source", clip, "--output", "-")
    status = app.wait()
    assert len(app.records) == 11
    if not cv2.__version__.startswith("4.1."):  # which passes over it without a sign
        assert status == 3 and "some frames could not be decoded" in app.log


def test_classes_and_their_confidences_come_from_yaml(start, tmp_path):
    picture = np.hstack([scene(), scene()[..., [0, 2, 1]], scene()[..., ::-1]])
    write_image(tmp_path / "three.png", picture)
    config = "source: three.png\noutput: '-'\nsize: 288\nquiet: true\n"
    config += "classes: [röd, green]\nclass_conf: {green: 1}"
    (tmp_path / "c.yaml").write_text(config, "utf-8")
    app = start("--config", "c.yaml")
    assert (app.wait(), app.log) == (0, "")
    assert {row["label"] for row in app.records[0]["detections"]} == {"röd"}


@pytest.mark.parametrize(
    "arguments, message",
    [
        (
            ["--source", "notes.mp4"],
            "cannot open notes.mp4: tried OpenCV with FFmpeg: damaged, or not a video",
        ),
        (["--source", "clip.avi", "--output", "link.avi"], "is an input"),
        (["--source", "clip.avi", "--output", "full.jsonl"], "full.jsonl: No space left on device"),
        (["--source", "clip.avi", "--output", "window"], "there is no display"),
        (["--config", "absent.yaml"], "absent.yaml"),
    ],
)
def test_a_mistake_is_one_line_and_harms_nothing(start, clip, tmp_path, arguments, message):
    content = clip.read_bytes()
    (tmp_path / "notes.mp4").write_text("not a video")
    (tmp_path / "link.avi").symlink_to(clip)
    (tmp_path / "full.jsonl").symlink_to("/dev/full")
    app = start("--quiet", *arguments)
    assert app.wait() == 1
    (line,) = [line for line in app.log.splitlines() if not line.startswith("[mov")]  # FFmpeg 4's own remark
    assert line.startswith("error: ") and message in line
    assert clip.read_bytes() == content and not (tmp_path / "runs").exists()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_finishes_the_files(start, tmp_path, number):
    outputs = ["--output", "-", "out.mp4", "out.jsonl", "--heartbeat", "beat"]
    app = start("--source", 0, *outputs, prelude=fake_camera_prelude())
    app.wait_for_log("recording to")
    wait_until(lambda: len(app.records) >= 5, "frames")
    assert app.stop(number) == 0, app.log
    assert len(read_video(tmp_path / "out.mp4")) >= 3
    assert list(map(json.loads, (tmp_path / "out.jsonl").read_text("utf-8").splitlines())) == app.records
    assert (tmp_path / "beat").exists() and "Traceback" not in app.log


def test_a_signal_ends_the_program_although_the_camera_and_an_output_are_stuck(start, tmp_path):
    os.mkfifo(str(tmp_path / "unread.jsonl"))
    app = start("--source", 0, "--output", "unread.jsonl", "-", prelude=fake_camera_prelude("block read"))
    wait_until(lambda: app.records, "a frame")
    assert app.stop() in (0, 128 + signal.SIGTERM)
    assert "unread.jsonl did not close in time" in app.log


def test_a_signal_interrupts_a_long_start(start, clip):
    slow_build = (
        "import sys, time, edge.detector\n"
        "edge.detector.Detector = lambda *a, **k: (print('building', file=sys.stderr), time.sleep(99))"
    )
    app = start("--source", clip, "--output", "-", prelude=slow_build)
    app.wait_for_log("building")
    assert (app.stop(), app.log) == (128 + signal.SIGTERM, "building\n")


def test_a_closed_pipe_ends_the_program_quietly(start):
    app = start("--source", 0, "--output", "-", "--quiet", prelude=fake_camera_prelude(), read_output=False)
    assert json.loads(app.process.stdout.readline().decode())["source"] == "/dev/video0"
    app.process.stdout.close()
    assert (app.wait(), app.log) == (0, "")


def test_what_a_library_prints_stays_out_of_the_json(start):
    noisy = "; import tests.support.appliance as a; a._FakeCapture.open = lambda _: os.write(1, b'ARGUS\\n')"
    app = start("--source", 0, "--output", "-", "--max-frames", 2, prelude=fake_camera_prelude() + noisy)
    assert app.wait() == 0
    assert len(app.records) == 2 and "ARGUS" in app.log


def test_a_terminal_gets_a_status_line(model, tmp_path):
    terminal, device = pty.openpty()
    code = fake_camera_prelude() + "; import yolov7sd; yolov7sd.main()"
    command = [sys.executable, "-c", code, "run", "--model", str(model), "--source", "0", "--output", "none"]
    with subprocess.Popen(command, stderr=device, cwd=str(ROOT)) as process:
        os.close(device)
        shown = b""
        while b"dropped" not in shown:
            shown += os.read(terminal, 4096)
        process.terminate()
    os.close(terminal)
    assert b"\x1b[K" in shown and b" FPS | letterbox " in shown


def test_help_loads_no_large_library():
    code = "import runpy, sys\ntry: runpy.run_path({!r}, run_name='__main__')\nfinally: print([*sys.modules])"
    printed = subprocess.check_output(
        [sys.executable, "-c", code.format(SCRIPT), "--help"],
        cwd=str(ROOT / "tests"),
        env=dict(os.environ, PYTHONPATH=""),
    )
    assert b"(default: 0.25)" in printed and b"'numpy'" not in printed and b"'cv2'" not in printed
