"""Whole frames through the unchanged TensorRT backend."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import onnx
import pytest

from edge.cuda.device import open_device
from edge.detector import Detector
from edge.errors import InferenceError, UserError
from edge.self_test import self_test
from tests.edge.detector.conftest import need_real_gpu
from tests.edge.detector.samples import FORMATS, assert_identical, assert_same_boxes, converted, quantized
from tests.support.models import make_model, scene
from tests.support.needs import ROOT

SETTINGS = {"size": (96, 64), "conf": 0.4}
on_gpu = partial(Detector, backend="tensorrt", **SETTINGS)
on_cpu = partial(Detector, backend="onnxruntime", **SETTINGS)


def test_fp32_gives_onnx_runtimes_boxes_in_its_order(any_tensorrt, model):
    with on_gpu(model, precision="fp32") as detector, on_cpu(model) as reference:
        assert (detector.backend, detector.precision) == ("tensorrt", "fp32")
        for size, pixel_format in zip([(200, 120), (640, 480), (50, 90)], FORMATS):
            picture = converted(scene(*size), pixel_format)
            found, expected = detector.detect(picture), reference.detect(picture)
            assert len(expected.boxes) and found.class_ids.tolist() == expected.class_ids.tolist()
            np.testing.assert_allclose(found.boxes, expected.boxes, atol=0.01)
            np.testing.assert_allclose(found.scores, expected.scores, atol=1e-4)
            assert_identical(detector.detect(picture), found)
        assert len(detector.detect(np.zeros((9, 9, 3), np.uint8)).boxes) == 0
    if any_tensorrt:
        assert [(build["flags"], build["half_weights"]) for build in any_tensorrt.notes("builds")] == [
            ([], False)
        ]


def test_the_default_is_fp16_by_flag_or_by_graph(any_tensorrt, model):
    with on_gpu(model, iou=1) as detector, on_cpu(model, iou=1) as reference:
        assert detector.precision == "fp16"
        assert_same_boxes(detector.detect(scene()), reference.detect(scene()), pixels=0.5)
    if any_tensorrt:
        (build,) = any_tensorrt.notes("builds")
        by_graph = sys.modules["tensorrt"].__version__.startswith("11.")
        assert ("FP16" in build["flags"], build["half_weights"]) == (not by_graph, by_graph)


def test_an_int8_file_runs_as_int8_or_says_why_not(any_tensorrt, model, said):
    onnx.save(quantized(make_model()), str(model))
    with on_gpu(model, iou=1) as detector:
        found = detector.detect(scene())
    has_int8 = open_device().gpu.has_int8
    assert detector.precision == ("int8" if has_int8 else "fp16")
    assert ("no INT8 hardware" in said.text) == (not has_int8)
    with on_cpu(model, iou=1, precision=detector.precision) as reference:
        assert_same_boxes(found, reference.detect(scene()), pixels=1.5)
    if any_tensorrt:
        assert [build["quantized"] for build in any_tensorrt.notes("builds")] == [has_int8]


def test_int8_asked_of_a_float_model(pretend_gpu, model, said):
    with on_gpu(model, precision="int8") as detector:
        assert detector.precision == "fp16" and "slower" in said.text and "(fp16, 96x64)" in said.text
    pretend_gpu.become("10.3")
    with pytest.raises(UserError, match="yolov7sd calibrate"):
        on_gpu(model, precision="int8")


@pytest.mark.parametrize("release", ["8.2", "10.3"])
def test_a_frame_is_one_upload_one_graph_launch_and_one_wait(pretend_gpu, model, release):
    pretend_gpu.become(release)
    with on_gpu(model) as detector:
        detector.detect(scene(640, 480))
        for picture in (scene(640, 480, seed=1), converted(scene(320, 200), "NV12")):
            pretend_gpu.calls.clear()
            found, seconds = detector.detect_timed(picture)
            assert len(found.boxes) and list(seconds) == ["upload", "gpu"]
            assert pretend_gpu.calls.pop("bytes downloaded") < 10000
            assert pretend_gpu.calls == {"uploads": 1, "graph launches": 1, "waits": 1, "kernels run": 3}


def test_where_capture_fails_kernels_are_launched_one_by_one(pretend_gpu, model, said):
    with on_gpu(model) as detector:
        expected = detector.detect(scene())
    pretend_gpu.set(no_capture=True)
    with on_gpu(model) as detector:
        pretend_gpu.calls.clear()
        assert_identical(detector.detect(scene()), expected)
        assert [pretend_gpu.calls[kind] for kind in ("graph launches", "kernel launches")] == [0, 3]
        assert detector.time_network() > 0
    assert "capture failed" in said.text


def test_tensor_types_come_from_the_engine(pretend_gpu, model):
    pretend_gpu.set(tensor_type="HALF")
    with on_gpu(model, iou=1) as detector, on_cpu(model, iou=1) as reference:
        assert_same_boxes(detector.detect(scene()), reference.detect(scene()), pixels=0.5)
    pretend_gpu.set(tensor_type="INT8")
    with pytest.raises(UserError, match="expected FP32 or FP16"):
        on_gpu(model)


def test_faults_are_errors_and_leave_nothing_behind(pretend_gpu, model):
    with on_gpu(model) as detector:
        expected = detector.detect(scene())
        pretend_gpu.set(free_bytes=100000)
        with pytest.raises(InferenceError, match="out of memory"):
            detector.detect(scene(640, 480))
        assert_identical(detector.detect(scene()), expected)
    pretend_gpu.set(free_bytes=50000)
    with pytest.raises(InferenceError, match="out of memory"):
        on_gpu(model)
    pretend_gpu.set(free_bytes=1 << 30, output_damage="nan")
    with on_gpu(model) as detector, pytest.raises(InferenceError, match="NaN"):
        detector.detect(scene())


@pytest.fixture(params=["8.2", pytest.param("real", marks=pytest.mark.gpu)])
def one_tensorrt(request):
    return (
        need_real_gpu(with_tensorrt=True)
        if request.param == "real"
        else request.getfixturevalue("pretend_gpu")
    )


def test_any_thread_may_open_call_and_close_it(one_tensorrt, model):
    pictures = [scene(90 + 10 * seed, 60, seed) for seed in range(12)]
    with ThreadPoolExecutor(4) as pool:
        detector = pool.submit(on_gpu, model, parallel=True).result()
        assert detector.concurrency == 2
        for found, picture in zip(list(pool.map(detector.detect, pictures)), pictures):
            assert_identical(found, detector.detect(picture))
        stages = pool.submit(detector.profile, scene()).result()
        assert list(stages) == ["copy", "upload", "letterbox", "network", "decode", "nms", "download"]
        assert min(stages.values()) >= 0 and detector.time_network() > 0
        pool.submit(detector.close).result()


def test_a_program_that_never_closes_it_exits_cleanly(one_tensorrt, model):
    program = "import sys; from yolov7sd import Detector; from edge.synthetic import scene\n"
    program += "kept = Detector(sys.argv[1]); print(kept.backend, len(kept.detect(scene()).boxes) > 0)"
    assert (
        subprocess.check_output(
            [sys.executable, "-c", program, str(model)], stderr=subprocess.STDOUT, cwd=str(ROOT)
        )
        == b"tensorrt True\n"
    )


def test_the_self_test_passes(one_tensorrt):
    checks = self_test()
    assert len(checks) == 4 and all(check.passed for check in checks), checks


def test_the_self_test_reports_a_wrong_engine(pretend_gpu):
    pretend_gpu.set(output_damage=3)
    checks = self_test()
    assert [check.passed for check in checks] == [True, True, False, False]
    assert "disagrees" in checks[-1].detail


def test_the_stand_in_lacks_what_the_real_release_lacks(pretend_gpu):
    def config():
        import tensorrt

        return tensorrt.IBuilderConfig()

    with pytest.raises(AttributeError, match="set_memory_pool_limit"):
        config().set_memory_pool_limit(0, 1)
    pretend_gpu.become("10.3")
    with pytest.raises(AttributeError, match="max_workspace_size"):
        config().max_workspace_size = 1
