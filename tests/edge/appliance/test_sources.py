import shutil

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edge import gstreamer
from edge.errors import UserError
from edge.picture import BGR, NV12, Picture
from edge.sources import pipelines
from edge.sources.adjust import RateLimit, adjusted
from edge.sources.intake import Intake, read_frames
from edge.sources.source import FLIPS, Request, Settings, parse_sources
from tests.support.appliance import require_gstreamer
from tests.support.servers import RtspServer, rtsp_python, wait_until

TURNS = {
    "none": lambda pixels: pixels,
    "horizontal": np.fliplr,
    "vertical": np.flipud,
    "180": lambda pixels: np.rot90(pixels, 2),
    "clockwise": lambda pixels: np.rot90(pixels, -1),
    "anticlockwise": np.rot90,
}
# NVIDIA's elements run only on a Jetson. Ordinary ones under their names let the rest of the path run.
PRETEND_JETSON = """
from edge import gstreamer
from edge.board import identity
from edge.picture import Picture
identity.read_board = lambda: identity.Board("NVIDIA Jetson TX2", None, None)
gst = gstreamer.load()
for name, real in [("nvvidconv", "videoconvert"), ("nvv4l2decoder", "avdec_h264")]:
    gst.Element.register(None, name, 0, type(gst.ElementFactory.make(real, None)).__gtype__)
from edge.detector import Detector
detect = Detector.detect_burst
def checked(self, pictures):
    assert all(picture.pixel_format == "NV12" for picture in pictures)
    return detect(self, pictures)
Detector.detect_burst = checked
"""


@given(st.integers(1, 9), st.integers(1, 9), st.sampled_from(FLIPS))
def test_flips_agree_with_numpy_in_bgr_and_nv12(half_width, half_height, flip):
    random = np.random.RandomState(0)
    luma = random.randint(0, 256, (2 * half_height, 2 * half_width)).astype(np.uint8)
    chroma = random.randint(0, 256, (half_height, half_width, 2)).astype(np.uint8)
    nv12 = Picture(NV12, (luma, chroma))
    for picture in (nv12, Picture(BGR, (nv12.to_bgr(),))):
        np.testing.assert_array_equal(
            adjusted(picture, Settings(flip=flip)).to_bgr(), TURNS[flip](nv12.to_bgr())
        )


@given(st.integers(1, 40), st.integers(1, 40))
def test_nv12_scales_to_any_size(width, height):
    picture = Picture(NV12, (np.full((8, 12), 126, np.uint8), np.full((4, 6, 2), 128, np.uint8)))
    np.testing.assert_array_equal(
        adjusted(picture, Settings(width, height)).to_bgr(), np.full((height, width, 3), 128)
    )


@given(st.integers(1, 60), st.integers(1, 60), st.floats(0, 0.3))
def test_a_rate_limit_keeps_the_asked_rate_through_jitter(camera_fps, wanted_fps, jitter):
    limit = RateLimit(wanted_fps)
    times = (
        np.arange(10 * camera_fps) + np.random.RandomState(0).uniform(0, jitter, 10 * camera_fps)
    ) / camera_fps
    assert sum(map(limit.admits, times.tolist())) == pytest.approx(10 * min(camera_fps, wanted_fps), abs=2)


def test_size_and_rate_apply_to_a_video(clip):
    frames = list(read_frames(Request(str(clip), Settings(width=48, fps=5))))
    assert [frame.number for frame, _ in frames] == [0, 2, 4, 6, 8, 10]
    assert {(frame.fps, picture.size_wh) for frame, picture in frames} == {(5, (48, 32))}


@pytest.mark.parametrize("name", ["12:30 at 100%d.avi", "vidéo 猫.avi", "\udcff.avi"])
def test_a_video_may_have_any_name(clip, monkeypatch, name):
    monkeypatch.chdir(clip.parent)
    clip.rename(clip.with_name(name))
    assert len(list(read_frames(name))) == 12


def test_a_glob_plays_its_videos_one_after_another(clip):
    shutil.copy(str(clip), str(clip.with_name("second.avi")))
    names = [frame.name for frame, _ in read_frames(str(clip.with_name("*.avi")))]
    assert names == [str(clip)] * 12 + [str(clip.with_name("second.avi"))] * 12


@pytest.mark.parametrize("pixel_format", ["BGR", "BGRx", "NV12", "YUY2", "GRAY8"])
def test_a_pipeline_gives_every_frame_with_true_strides(pixel_format):
    require_gstreamer()
    text = (
        "videotestsrc num-buffers=7 pattern=white ! video/x-raw,format={},width=50,height=31 ! appsink drop=1"
    )
    frames = list(read_frames(text.format(pixel_format)))
    assert [frame.time for frame, _ in frames] == pytest.approx([number / 30 for number in range(7)])
    for _, picture in frames:
        assert picture.size_wh == (50, 30 if pixel_format == "NV12" else 31)
        assert picture.to_bgr().min() >= 230


@pytest.mark.parametrize("pixel_format", ["NV12", "I420", "YUY2"])
@pytest.mark.parametrize("colorimetry", ["bt601", "bt709", "1:4:0:0", "1:3:0:0"])  # 1: is full range
def test_a_pipeline_keeps_its_colours(pixel_format, colorimetry):
    require_gstreamer()
    text = (
        "videotestsrc num-buffers=1 pattern=solid-color foreground-color=0xff28c850 ! "
        "video/x-raw,format=RGB,width=1280,height=720 ! videoconvert ! video/x-raw,format={},colorimetry={}"
    )
    ((_, picture),) = read_frames(text.format(pixel_format, colorimetry))
    # videoconvert rounds by up to 6 levels. The wrong matrix or range costs 13 or more.
    assert picture.to_bgr()[5, 5].tolist() == pytest.approx([0x50, 0xC8, 0x28], abs=8)
    if (pixel_format, colorimetry) == (NV12, "bt601"):
        assert picture.pixel_format == NV12


@pytest.mark.parametrize(
    "text, message",
    [
        ("videotestsrc ! nosuchelement", 'cannot use the pipeline .*no element "nosuchelement"'),
        ("filesrc location=missing.mp4 ! decodebin", "tried GStreamer with your pipeline: .*missing.mp4"),
        ("/dev/video99", "cannot open /dev/video99: no such device"),
        ("csi://0", "needs a Jetson"),
    ],
)
def test_a_source_that_cannot_open_says_why(text, message):
    require_gstreamer()
    if text == "csi://0" and gstreamer.has_elements("nvarguscamerasrc"):
        pytest.skip("this is a Jetson")
    with pytest.raises(UserError, match=message):
        next(read_frames(text))


def test_a_device_that_is_no_camera_lists_every_way_that_was_tried(library):
    (source,) = parse_sources(["/dev/video0"])
    with Intake([source._replace(locations=("/dev/null",))]) as intake, pytest.raises(UserError) as error:
        intake.picture_size()
    ways = {"GStreamer": ["MJPEG", "raw video", "any mode"], "OpenCV": ["V4L2"]}[library]
    assert all("tried {} with {}: ".format(library, way) in str(error.value) for way in ways)
    assert "syntax" not in str(error.value) and "could not link" not in str(error.value)


def test_a_jetsons_pipelines_use_its_hardware_and_keep_text_out_of_their_syntax(monkeypatch, tmp_path):
    monkeypatch.setattr(gstreamer, "has_elements", lambda *_: True)
    monkeypatch.setattr(pipelines, "csi_sensor_of", lambda device: 1 if device.endswith("csi") else None)

    def recipes(text, location=None):
        (source,) = parse_sources([Request(text, Settings(1920, 1080, 29.97, "180"))])
        return pipelines.recipes_for(source, location or source.locations[0])

    for name in ("csi", "usb ! fakesink"):
        (tmp_path / name).touch()
    csi = recipes("0", str(tmp_path / "csi"))[0]
    usb = recipes("0", str(tmp_path / "usb ! fakesink"))[0]
    rtsp = recipes('rtsp://a:b" ! fakesink@cam/x ! fakesink')[0]
    assert csi.description.startswith(
        "nvarguscamerasrc sensor-id=1 ! video/x-raw(memory:NVMM),format=NV12,"
        "width=1920,height=1080,framerate=2997/100 !"
    )
    assert "nvv4l2decoder mjpeg=1" in usb.description
    assert rtsp.properties["source"] == {
        "location": "rtsp://cam/x ! fakesink",
        "user-id": "a",
        "user-pw": 'b" ! fakesink',
    }
    for recipe in (csi, usb, rtsp):
        assert "nvvidconv flip-method=2 ! video/x-raw,format=NV12 ! appsink" in recipe.description
        assert "videoconvert" not in recipe.description and "fakesink" not in recipe.description


def test_on_a_pretend_jetson_a_file_and_a_stream_reach_the_detector_as_nv12(start, clip):
    require_gstreamer()
    assert rtsp_python()
    with RtspServer().start() as server:
        app = start("--source", server.url(), clip, "--output", "-", "out.mkv", prelude=PRETEND_JETSON)
        app.wait_for_record(source=server.url())
        wait_until(
            lambda: sum(record["source"] == str(clip) for record in app.records) == 12, "the whole file"
        )
        assert app.stop() == 0, app.log
    from_file = [record for record in app.records if record["source"] == str(clip)]
    assert [record["frame"] for record in from_file] == list(range(12))
    assert {record["detections"][0]["label"] for record in from_file} == {"röd"}
    assert "the hardware decoder" in app.log
