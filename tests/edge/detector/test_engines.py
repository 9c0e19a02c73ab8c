"""Building, caching and carrying engines, on a pretend GPU."""

import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import cv2
import numpy as np
import onnx
import psutil
import pytest

import yolov7sd
from edge.cache import cache_folder
from edge.detector import Detector
from edge.engines import child
from edge.engines.build import build_engine
from edge.engines.check import LIMITS, disagreement
from edge.engines.engine_file import record_path
from edge.errors import UserError
from tests.edge.detector.samples import assert_identical, quantized
from tests.support.models import make_model, scene, write_model

NO_KERNEL = "Error Code 10: Internal Error (Could not find any implementation for node stem.)"


def cached_files():
    return sorted(cache_folder().glob("engines/*"))


def test_the_cache_is_keyed_by_content_size_precision_gpu_and_tensorrt(pretend_gpu, model, tmp_path):
    first = build_engine(model)
    assert build_engine(write_model(tmp_path / "renamed.onnx")) == first
    assert len(pretend_gpu.notes("builds")) == 1
    paths = [first, build_engine(model, size=96), build_engine(model, "fp32")]
    paths.append(build_engine(write_model(model, seed=1)))
    pretend_gpu.become("8.6")
    paths.append(build_engine(model))
    pretend_gpu.become("10.3")  # the same GPU
    paths.append(build_engine(model))
    assert cached_files() == sorted(paths + [record_path(path) for path in paths])
    # Each build adds a mark to the timings that it was given; another GPU or TensorRT starts afresh.
    assert [build["timings"] for build in pretend_gpu.notes("builds")] == ["", "+", "++", "+++", "", ""]


def test_a_truncated_orphaned_or_stale_engine_is_rebuilt(pretend_gpu, model, said):
    path, announced = build_engine(model), []
    damages = [
        lambda: None,
        lambda: path.write_bytes(path.read_bytes()[:-9]),
        lambda: record_path(path).write_text("{"),
        lambda: pretend_gpu.set(plan_format="after an update", refuse_timings=True),
    ]
    for rebuilds, damage in enumerate(damages):
        damage()
        with Detector(model, backend="tensorrt", before_build=lambda: announced.append(1)) as detector:
            assert len(detector.detect(scene()).boxes)
        assert (
            len(pretend_gpu.notes("builds")) - 1 == len(announced) == said.text.count("rebuilt") == rebuilds
        )


def test_two_at_once_build_once_and_show_signs_of_life(pretend_gpu, model, said, monkeypatch):
    monkeypatch.setattr(child, "PROGRESS_SECONDS", 0.05)
    build_engine(model, size=32)  # so that both threads find the modules imported
    with ThreadPoolExecutor(2) as pool:
        assert len(set(pool.map(build_engine, [model, model]))) == 1
    assert len(pretend_gpu.notes("builds")) == 2
    assert "Still building" in said.text


def test_the_workspace_follows_free_memory(pretend_gpu, model):
    pretend_gpu.set(free_bytes=600 << 20)
    build_engine(model)
    assert pretend_gpu.notes("builds")[0]["workspace"] == 150 << 20


@pytest.mark.parametrize(
    "settings, message",
    [
        ({"build_fault": "SIGKILL"}, "killed.*out of memory.*add swap"),
        ({"build_fault": "SIGTERM"}, "crashed with SIGTERM.*the builder's last line"),
        ({"build_fault": "Cuda Runtime (out of memory)"}, "could not build.*out of memory.*add swap"),
        ({"build_fault": NO_KERNEL}, "any implementation.*workspace.*Stop other programs"),
        ({"output_damage": 1}, "disagrees with ONNX Runtime.*stride32 is off by.*--precision fp32"),
        ({"output_damage": "nan"}, "disagrees with ONNX Runtime.*NaN"),
    ],
)
def test_a_failed_build_is_explained_and_leaves_no_engine(pretend_gpu, model, tmp_path, settings, message):
    out = tmp_path / "earlier.engine"
    out.write_text("earlier")
    pretend_gpu.set(**settings)
    with pytest.raises(UserError, match=message):
        build_engine(model, out=out)
    assert cached_files() == [] and out.read_text() == "earlier"


def test_an_int8_build_that_fails_points_to_fp16_which_works(pretend_gpu, model):
    onnx.save(quantized(make_model()), str(model))
    pretend_gpu.become("8.6")
    pretend_gpu.set(build_fault=NO_KERNEL)
    with pytest.raises(UserError, match=r"any implementation.*--precision fp16"):
        build_engine(model)
    pretend_gpu.set(build_fault=None)
    assert "fp16" in build_engine(model, "fp16").name


def test_an_unsupported_node_is_named(pretend_gpu, model):
    graph = make_model()
    graph.graph.node[1].op_type = "HardSwish"
    onnx.save(graph, str(model))
    with pytest.raises(UserError, match=r"8\.2.*node 'stem\.act/node' \(HardSwish\)"):
        build_engine(model)


def test_the_builder_dies_with_its_parent(pretend_gpu, model, tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    pretend_gpu.set(build_seconds=600)
    with subprocess.Popen([sys.executable, "-m", "yolov7sd", "build", str(model)]) as parent:
        deadline = time.monotonic() + 120
        while not pretend_gpu.notes("builds") and parent.poll() is None and time.monotonic() < deadline:
            time.sleep(0.05)
        builder = psutil.Process(pretend_gpu.notes("builds")[0]["pid"])
        parent.send_signal(signal.SIGKILL)
    with pytest.raises(psutil.NoSuchProcess):
        while builder.status() != psutil.STATUS_ZOMBIE:
            assert time.monotonic() < deadline
            time.sleep(0.05)
        raise psutil.NoSuchProcess(builder.pid)


def test_disagreement_sees_one_wrong_channel_but_not_rounding():
    expected = np.random.RandomState(0).normal(size=(1, 255, 8, 8)).astype(np.float32)
    assert disagreement({"map": expected.astype(np.float16)}, {"map": expected})["map"] < LIMITS["fp32"]
    wrong = expected.copy()
    wrong[0, 100] = 0
    assert disagreement({"map": wrong}, {"map": expected})["map"] > LIMITS["int8"]


def test_fp16_steps_in_a_flat_map_of_large_logits_are_no_disagreement():
    expected = np.full((1, 18, 1, 1), -17, np.float32)
    two_steps = 2 * abs(float(np.spacing(np.float16(-17))))
    assert disagreement({"map": expected + two_steps}, {"map": expected})["map"] < LIMITS["fp16"] / 2
    assert disagreement({"map": expected + 1}, {"map": expected})["map"] > LIMITS["int8"]


def test_build_for_a_source_then_run_the_engine_or_the_model(pretend_gpu, model, tmp_path, capsys):
    video = cv2.VideoWriter(str(tmp_path / "clip.avi"), cv2.VideoWriter_fourcc(*"MJPG"), 10, (320, 180))
    video.write(scene(320, 180))
    video.release()
    out = tmp_path / "new folder" / "model.engine"
    options = ["--size", "128", "--source", str(tmp_path / "clip.avi"), "--out", str(out)]
    assert yolov7sd.main(["build", str(model), *options]) == 0
    assert Path(capsys.readouterr().out.strip()) == out
    assert out.read_bytes().startswith(b"8.2.1.9 "), "a plain plan, with no header of ours"

    with Detector(out, frame_wh=(10, 99)) as engine, Detector(model, size=128, frame_wh=(320, 180)) as cached:
        assert (engine.network_wh, engine.precision, engine.info) == ((128, 96), "fp16", cached.info)
        assert_identical(engine.detect(scene()), cached.detect(scene()))
    assert len(pretend_gpu.notes("builds")) == 1
    Detector(out, size=128, precision="int8").close()  # as on this board it would have been built


def test_an_engine_that_cannot_serve_says_why(pretend_gpu, model, tmp_path):
    out = build_engine(model, out=tmp_path / "model.engine")

    def refused(message, **settings):
        with pytest.raises(UserError, match=message):
            Detector(out, **settings)

    refused("built for 64x64", size=96)
    refused("built as fp16", precision="fp32")
    refused("give the ONNX file", backend="onnxruntime")
    with pytest.raises(UserError, match="needs the ONNX file"):
        build_engine(out)
    pretend_gpu.become("10.3")
    refused(r"TX2 \(sm_62\) with TensorRT 8\.2.*this is Stand-in Orin.*yolov7sd build")
    pretend_gpu.set(no_driver=True)
    refused("is an engine for Stand-in TX2.*no NVIDIA driver")
    pretend_gpu.set(no_driver=False)
    pretend_gpu.become("8.2")
    record_path(out).write_bytes(b"\xef\xbb\xbf" + record_path(out).read_bytes().replace(b"\n", b"\r\n"))
    Detector(out).close()
    out.write_bytes(out.read_bytes()[:100])
    refused("cut short")
    record_path(out).write_text("[]")
    refused("is damaged")
    record_path(out).unlink()
    refused(r"has no model\.engine\.json beside it")


def test_a_bad_destination_is_refused_before_the_build(pretend_gpu, model):
    before = model.read_bytes()
    for out, message in [(model, "not an engine's name"), (model.parent, "is a folder")]:
        with pytest.raises(UserError, match=message):
            build_engine(model, out=out)
    assert model.read_bytes() == before and pretend_gpu.notes("builds") == []
