"""The Detector's own behaviour, on ONNX Runtime."""

import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import onnx
import pytest

from edge.backends import onnx_runtime
from edge.backends.onnx_runtime import open_session, usable_cores
from edge.decode import Decoder
from edge.detector import Detector
from edge.errors import InferenceError, UserError
from edge.letterbox import letterbox
from edge.picture import NV12, Picture
from tests.edge.detector import samples
from tests.edge.detector.samples import FORMATS, assert_identical, assert_same_boxes, noise_picture
from tests.support.models import make_model, scene, write_model

open_detector = partial(Detector, backend="onnxruntime")


@pytest.mark.parametrize("quantize", [False, True], ids=["scale folded", "scale multiplied"])
def test_the_fast_path_equals_the_plain_one(tmp_path, quantize):
    graph = samples.quantized(make_model()) if quantize else make_model()
    onnx.save(graph, str(tmp_path / "model.onnx"))
    with open_detector(tmp_path / "model.onnx", size=(96, 64), iou=1) as detector:
        found = detector.detect(scene(200, 90))
    images, geometry = letterbox(scene(200, 90), (96, 64))
    maps = open_session(graph).run(None, {"images": images})
    assert_same_boxes(found, Decoder(detector.info, (96, 64), iou=1)(maps, geometry), pixels=0.01)
    assert detector.precision == ("int8" if quantize else "fp32")


def test_the_network_sees_the_reference_letterbox_as_sizes_and_formats_change(model, monkeypatch):
    fed, run = [], onnx_runtime.ort.InferenceSession.run
    spy = lambda session, names, feed: fed.append(feed["pixels"].copy()) or run(session, names, feed)  # noqa: E731
    monkeypatch.setattr(onnx_runtime.ort.InferenceSession, "run", spy)
    with open_detector(model) as detector:
        for size in [(64, 64), (200, 50), (50, 200), (1, 1), (999, 1), (1, 999), (64, 30), (30, 64), (7, 9)]:
            for pixel_format in FORMATS:
                picture = noise_picture(pixel_format, *size, row_padding=6)
                detector.detect(picture)
                np.testing.assert_array_equal(
                    fed.pop(), np.rint(letterbox(picture.to_bgr(), (64, 64))[0] * 255)
                )


def test_a_burst_gives_what_its_pictures_give_one_by_one(model):
    pictures = [scene(200, 90), scene(64, 64), noise_picture(NV12, 30, 64), scene(90, 200)]
    with open_detector(model) as detector:
        for burst in (pictures, pictures[:0:-1], []):
            found = [detections for detections, _ in detector.detect_burst(burst)]
            assert len(found) == len(burst)
            for detections, picture in zip(found, burst):
                assert_identical(detections, detector.detect(picture))


def test_a_box_wholly_in_the_padding_is_not_a_detection(model):
    with open_detector(model, size=256, conf=0, iou=1, max_det=4096) as detector:
        square, strip = (detector.detect(scene(256, height)).boxes for height in (256, 16))
    assert 0 < len(strip) < len(square) / 2
    assert (strip[:, 2:] > strip[:, :2]).all()


def test_it_finds_the_bright_rectangle_in_source_pixels(model):
    with open_detector(model, size=128, frame_wh=(640, 360)) as detector:
        found, seconds = detector.detect_timed(scene(640, 360))
        assert detector.time_network() > 0
    assert detector.network_wh == (128, 96)
    assert list(seconds) == ["letterbox", "network", "decode"] and min(seconds.values()) > 0
    centres = (found.boxes[:, :2] + found.boxes[:, 2:]) / 2
    assert len(centres) > 3 and set(found.class_ids) == {0}
    assert (centres > (160, 90)).all() and (centres < (480, 270)).all()


def test_arrays_as_people_have_them(model):
    bgr = scene()
    grey = bgr[..., 2]
    with open_detector(model) as detector:
        expected = detector.detect(bgr)
        read_only = np.frombuffer(bgr.tobytes(), np.uint8).reshape(bgr.shape)
        for same in (
            np.asfortranarray(bgr),
            bgr[..., ::-1].copy()[..., ::-1],
            np.dstack([bgr, grey]),
            read_only,
        ):
            assert_identical(detector.detect(same), expected)
        for same in (grey, grey[..., None]):
            assert_identical(detector.detect(same), detector.detect(np.dstack([grey] * 3)))


@pytest.mark.parametrize(
    "image, message",
    [
        (None, "cv2.imread"),
        ("photo.jpg", "not str"),
        (np.zeros((8, 8, 3), np.float32), "got float32"),
        (np.zeros((3, 8, 8), np.uint8), r"\[3, 8, 8\]"),
        (np.zeros((1, 8, 8, 3), np.uint8), r"\[1, 8, 8, 3\]"),
        (np.zeros((0, 8, 3), np.uint8), r"\[0, 8, 3\]"),
        (np.zeros(8, np.uint8), r"\[8\]"),
        (Picture(NV12, (np.zeros((5, 5), np.uint8), np.zeros((2, 2, 2), np.uint8))), "even"),
        (np.broadcast_to(np.uint8(0), (20000, 20000, 3)), "too large"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_not_a_picture_is_refused(model, image, message):
    with open_detector(model) as detector, pytest.raises(UserError, match=message):
        detector.detect(image)


def test_class_filter_and_confidence_act_before_the_detection_limit(model):
    bgr = np.zeros((64, 64, 3), np.uint8)
    bgr[:32], bgr[32:] = (200, 200, 255), (235, 150, 150)

    def best(**settings):
        with open_detector(model, max_det=1, **settings) as detector:
            return [detector.info.class_names[index] for index in detector.detect(bgr).class_ids]

    assert best() == ["red"]
    assert (
        best(classes=["blue", "green"]) == best(classes="blue") == best(class_conf={"red": 0.999}) == ["blue"]
    )
    assert best(conf=0.999) == []
    assert best(conf=0.999, class_conf={"blue": 0.2}) == ["blue"]
    assert best(classes=["green"], class_conf={"red": 0.1}) == []


@pytest.mark.parametrize(
    "settings, message",
    [
        ({"classes": ["Gren"]}, "Did you mean 'green'"),
        ({"class_conf": {"zebra": 0.5}}, "It has: red, green, blue"),
        ({"classes": []}, "empty"),
        ({"precision": "int8"}, "yolov7sd calibrate"),
        ({"precision": "half"}, "one of fp32"),
        ({"backend": "trt"}, "one of auto"),
    ],
)
def test_mistaken_settings_are_explained(model, settings, message):
    with pytest.raises(UserError, match=message):
        open_detector(model, **settings)


def test_fp16_on_a_cpu_really_rounds_and_says_so(model, said):
    with open_detector(model, iou=1) as exact, open_detector(model, iou=1, precision="fp16") as half:
        expected, found = exact.detect(scene()), half.detect(scene())
    assert half.precision == "fp16" and (half.device == "CUDA" or "emulated" in said.text)
    assert_same_boxes(found, expected, pixels=0.2)
    assert np.abs(found.scores - expected.scores).max() > 1e-4


def test_damaged_weights_are_a_fault_not_an_empty_scene(tmp_path):
    graph = make_model()
    graph.graph.initializer[-1].raw_data = np.full(24, np.nan, np.float32).tobytes()
    onnx.save(graph, str(tmp_path / "nan.onnx"))
    with open_detector(tmp_path / "nan.onnx") as detector, pytest.raises(InferenceError, match="NaN"):
        detector.detect(scene())


@pytest.mark.parametrize("parallel", [False, True])
def test_threads_get_their_own_results(tmp_path, parallel):
    pictures = [scene(80 + seed, 60, seed) for seed in range(40)]
    with open_detector(
        write_model(tmp_path / "model.onnx", strides=(8, 16, 32, 64)), parallel=parallel
    ) as detector:
        assert detector.device != "CPU" or detector.concurrency == (usable_cores() if parallel else 1)
        with ThreadPoolExecutor(4) as pool:
            together = list(pool.map(detector.detect, pictures))
        for found, picture in zip(together, pictures):
            assert_identical(found, detector.detect(picture))


def test_close_waits_for_the_frame_in_progress_and_refuses_later_ones(model, monkeypatch):
    inside, proceed, run = threading.Event(), threading.Event(), onnx_runtime.ort.InferenceSession.run

    def held(*arguments):
        inside.set()
        assert proceed.wait(60)
        return run(*arguments)

    monkeypatch.setattr(onnx_runtime.ort.InferenceSession, "run", held)
    detector = open_detector(model)
    with ThreadPoolExecutor(2) as pool:
        frame = pool.submit(detector.detect, scene())
        assert inside.wait(60)
        closing = pool.submit(detector.close)
        assert not proceed.wait(0.1) and not closing.done()
        proceed.set()
        assert len(frame.result(60).boxes) and closing.result(60) is None
    detector.close()
    for _ in range(2):
        with pytest.raises(UserError, match="closed"):
            detector.detect(scene())
