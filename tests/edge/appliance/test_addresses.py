import os
from urllib.parse import quote

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from edge.addresses import parse_url, redact
from edge.errors import UserError
from edge.sources.cameras import list_cameras
from edge.sources.source import Request, parse_sources
from tests.support import boards

PASSWORDS = st.text(st.characters(min_codepoint=32, max_codepoint=0x24F), max_size=8).map("Q{}Q".format)


@given(PASSWORDS)
def test_any_password_is_hidden_typed_raw_or_escaped(password):
    for typed in (password, quote(password, safe="")):
        assert "Q" not in redact("rtsp://admin:{}@camera:554/main".format(typed))


@given(PASSWORDS)
def test_any_password_reaches_the_camera_typed_raw_or_escaped(password):
    assume("%" not in password and not ("@" in password and "?" in password))
    for typed in (password, quote(password, safe="")):
        url = parse_url("rtsp://admin:{}@camera:554/main?a=1".format(typed))
        assert url == ("rtsp", "admin", password, "camera", 554, "/main?a=1")
        assert parse_url(url.text(with_login=True)) == url


@pytest.mark.parametrize(
    "text, shown",
    [
        ("http://cam/v.cgi?user=a&pwd=hunter2&x=1", "http://cam/v.cgi?user=a&pwd=***&x=1"),
        ("rtsp://cam/user=admin_password=hunter2_channel=1", "rtsp://cam/user=admin_password=***"),
        ('rtspsrc user-pw="hunter 2" ! decodebin', "rtspsrc user-pw=*** ! decodebin"),
        ("rtspsrc location=rtsp://a:hunter2@cam/1 ! queue", "rtspsrc location=rtsp://a:***@cam/1 ! queue"),
        ("rtsp://cam:554/main", "rtsp://cam:554/main"),
    ],
)
def test_other_places_for_a_password(text, shown):
    assert redact(text) == shown


@pytest.mark.parametrize(
    "text, kind, live, name",
    [
        ("csi://1", "csi", True, "csi://1"),
        ("2", "device", True, "/dev/video2"),
        ("/dev/v4l/by-id/usb-x", "device", True, "/dev/v4l/by-id/usb-x"),
        ("RTSP://a:b@[::1]:554/x", "stream", True, "RTSP://a:***@[::1]:554/x"),
        ("http://cam/video.mjpg", "stream", True, "http://cam/video.mjpg"),
        ("https://server/clip.mp4", "files", False, "https://server/clip.mp4"),
        ("videotestsrc ! queue", "pipeline", True, "videotestsrc ! queue"),
        ("filesrc location=a.mp4 ! decodebin", "pipeline", False, "filesrc location=a.mp4 ! decodebin"),
    ],
)
def test_kinds_of_source(text, kind, live, name):
    (source,) = parse_sources([text])
    assert (source.kind, source.live, source.name) == (kind, live, name)


@pytest.mark.parametrize(
    "text, message",
    [
        ("missing.mp4", "no such file or folder: 'missing.mp4'"),
        ("admin:hunter2@10.0.0.2/main", "starts with rtsp://"),
        ("rtps://a:hunter2@cam", "cannot read from rtps://"),
        ("rtsp://admin:hunter2/main", "write it as rtsp://user:password@host"),
        ("rtsp:/admin:hunter2@cam/main", "starts with rtsp://"),
        ("csi://left", "csi://0"),
        ("*.jpg", "no images or videos"),
        (".", "no images or videos"),
        ("", "no such file"),
    ],
)
def test_mistakes_are_named_without_the_password(tmp_path, monkeypatch, text, message):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(UserError, match=message) as error:
        parse_sources([text])
    assert "hunter2" not in str(error.value)


def test_files_are_taken_literally_before_any_other_reading(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = ["wow ! nice.mp4", "take[1].mp4", "a.jpg", "b.jpg", "c.jpg"]
    for name in names:
        (tmp_path / name).touch()
    sources = parse_sources([*names, Request("*.jpg", name="hall/#1")])
    assert [source.locations for source in sources] == [(names[0],), (names[1],), *[tuple(names[2:])] * 2]
    assert [source.slug for source in sources] == ["source0", "source1", "source2", "hall_1"]


def test_the_default_source_is_the_first_real_camera(tmp_path, monkeypatch):
    files = {}
    for number, name, index in [(0, "vi-output, ov5693 2-0036", 0), (1, "C920", 0), (2, "C920", 1)]:
        node = "sys/class/video4linux/video{}".format(number)
        files.update({os.path.join(node, "name"): name, os.path.join(node, "index"): str(index)})
        files["dev/video{}".format(number)] = ""
    boards.pretend(monkeypatch, tmp_path / "board", files)
    assert [(camera.device, camera.csi_sensor) for camera in list_cameras()] == [
        ("/dev/video0", 0),
        ("/dev/video1", None),
    ]
    assert parse_sources([])[0].name == "/dev/video0"
    boards.pretend(monkeypatch, tmp_path / "laptop", {})
    with pytest.raises(UserError, match="no camera found"):
        parse_sources([])
