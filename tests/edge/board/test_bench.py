import json
import multiprocessing
import os
import re
import signal
import threading

import pytest
from hypothesis import given
from hypothesis import strategies as st

import yolov7sd
from edge import bench_command
from edge.bench import measure, report, watch
from edge.bench.measure import Case
from edge.board.identity import read_board
from edge.cuda.device import open_device
from edge.errors import UserError
from edge.images import write_image
from edge.sources.source import Request
from tests.support import boards
from tests.support.appliance import FakeCamera, plug_in, write_clip
from tests.support.models import scene, write_model
from tests.support.servers import wait_until

BRIEFLY = ["--seconds", "0.05", "--warmup", "0.01"]
STREAM = "rtsp://me:hunter2@127.0.0.1/camera"


@pytest.fixture
def model(tmp_path):
    write_model(tmp_path / "a|b_c.onnx")
    return str(tmp_path / "a|b_c.onnx")


@pytest.fixture
def clip(tmp_path):
    return str(write_clip(tmp_path / "clip.avi", frames=4, size_wh=(96, 48)))


@pytest.fixture
def in_this_process(monkeypatch):
    """Where stand-in cameras are, and without the cost of starting Python."""
    monkeypatch.setattr(watch, "run_case", lambda case, _: dict(measure.measure(case).figures, board=None))


def case(model, source, backend="onnxruntime", seconds=0.05, warmup_seconds=0.01, **settings):
    return Case(model, dict(settings, backend=backend), Request(str(source)), seconds, warmup_seconds)


def table(text):
    rows = (re.split(" {2,}", line) for line in text.split("\n\n")[1].splitlines())
    return {label: cells for label, *cells in rows}


@given(st.lists(st.floats(1e-4, 10), min_size=1, max_size=300))
def test_a_percentile_is_the_least_time_that_covers_its_share(seconds):
    figures = measure.summarise(seconds)
    times = [1000 * value for value in seconds]
    for percent in (50, 95, 99):
        found = figures["p{}_ms".format(percent)]
        assert found in times
        assert (
            100 * sum(t < found for t in times) < percent * len(times) <= 100 * sum(t <= found for t in times)
        )


def test_on_a_tx2_with_every_format(machine, model, clip, tmp_path, monkeypatch, capfd):
    machine(boards.TX2)
    monkeypatch.setattr(watch, "SAMPLE_SECONDS", 0.02)
    files = ["--json", str(tmp_path / "new/r.json"), "--markdown", str(tmp_path / "r.md")]
    options = ["--model", model, "--source", clip, "--backend", "onnxruntime", "--precision", "fp32", "int8"]
    assert yolov7sd.main(["bench", *options, *files, "--seconds", "0.5", "--warmup", "0.01"]) == 1
    text = capfd.readouterr().out

    figures = json.loads((tmp_path / "new/r.json").read_text())
    assert figures["board"]["power_mode"] == {"number": 3, "name": "MAXP_CORE_ARM"}
    good, bad = figures["results"]
    assert (good["model"], good["size"], good["picture_size"], good["error"]) == (
        model,
        "64x32",
        "96x48",
        None,
    )
    assert list(good["stages_ms"]) == ["read", "letterbox", "network", "decode"]
    for part in (good["loop"], good["network"]):
        assert 0 < part["p50_ms"] <= part["p95_ms"] <= part["p99_ms"]
    assert good["loop"]["frames"] / good["loop"]["fps"] >= 0.5, "a short clip is repeated for the time asked"
    assert good["peak_memory_mb"] > 20
    assert good["board"]["frames_per_joule"] == pytest.approx(good["loop"]["fps"] / 7.5)
    assert "calibrated" in bad["error"]

    cells = table(text)
    assert cells["Whole loop, FPS"] == ["{:.1f}".format(good["loop"]["fps"]), "-"]
    assert (cells["Power, W"], cells["Hottest sensor, C"]) == (["7.5", "-"], ["46.5", "-"])
    assert (cells["Throttling"], cells["GPU clock, MHz"]) == (["none", "-"], ["114", "-"])
    assert "NVIDIA Jetson TX2, JetPack 4.6.1, power mode 3 (MAXP_CORE_ARM), clocks not pinned" in text
    assert "sudo nvpmodel -m 0 && sudo jetson_clocks" in text
    assert "Column 2 failed: int8 needs" in text
    assert (
        "| Model | a\\|b\\_c.onnx | a\\|b\\_c.onnx |\n| --- | --: | --: |\n"
        in (tmp_path / "r.md").read_text()
    )


def test_every_combination_is_a_column(machine, in_this_process, model, clip, tmp_path, capfd):
    machine(boards.LAPTOP)
    write_model(tmp_path / "other.onnx")
    options = ["--model", model, "--model", str(tmp_path / "other.onnx"), "--size", "32", "--size", "96x64"]
    assert yolov7sd.main(["bench", *options, "--source", clip, "--backend", "onnxruntime", *BRIEFLY]) == 0
    cells = table(capfd.readouterr().out)
    assert cells["Model"] == ["a|b_c.onnx"] * 2 + ["other.onnx"] * 2
    assert cells["Size"] == ["32x32", "96x64"] * 2
    assert "Power, W" not in cells


def test_with_no_camera_a_clip_is_made_up_and_labelled(machine, in_this_process, model, monkeypatch, capfd):
    machine(boards.LAPTOP)
    monkeypatch.setattr(bench_command, "_CLIP_FRAMES", 3)
    assert (
        yolov7sd.main(["bench", "--model", model, "--backend", "onnxruntime", "--json", "-", *BRIEFLY]) == 0
    )
    figures = json.loads(capfd.readouterr().out)
    assert (figures["source"], figures["results"][0]["picture_size"]) == ("a made-up clip", "1280x720")


def test_gpu_stages_and_the_precision_that_really_ran(machine, pretend_gpu, model, clip):
    machine(boards.LAPTOP)
    figures = measure.measure(case(model, clip, "tensorrt", precision="int8")).figures
    assert (figures["backend"], figures["device"], figures["precision"]) == (
        "tensorrt",
        "Stand-in TX2",
        "fp16",
    )
    assert {"upload", "letterbox", "network", "decode", "nms", "download"} <= set(figures["stages_ms"])
    free, total = open_device().memory()
    assert figures["gpu_memory_mb"] == pytest.approx((total - free) / 2**20, abs=64)
    assert len(pretend_gpu.notes("builds")) == 1


def test_a_live_source_counts_drops_and_keeps_its_password(in_this_process, model, monkeypatch, capfd):
    camera = FakeCamera()
    plug_in(monkeypatch.setattr, {STREAM: camera})
    options = ["--model", model, "--source", STREAM, "--backend", "onnxruntime", "--json", "-"]
    assert yolov7sd.main(["bench", *options, *BRIEFLY]) == 0
    printed = capfd.readouterr()
    (result,) = json.loads(printed.out)["results"]
    assert result["loop"]["frames"] + result["loop"]["dropped"] < camera.frames, "the warm-up is left out"
    assert (result["loop"]["frames_at_once"], "read" in result["stages_ms"]) == (1, False)
    assert "hunter2" not in printed.out + printed.err
    assert camera.open_now == 0


@pytest.mark.parametrize("scripts, cause", [([], "refused"), (["end"], "no frame was finished")])
def test_a_lost_stream_ends_the_benchmark(model, monkeypatch, scripts, cause):
    monkeypatch.setattr(measure, "SILENCE_SECONDS", 0.3)
    plug_in(monkeypatch.setattr, {STREAM: FakeCamera(*scripts, *["refuse"] * 1000)})
    with pytest.raises(UserError, match=cause):
        measure.measure(case(model, STREAM, seconds=600))


def test_damaged_pictures_are_refused(model, tmp_path):
    for name in ("1.png", "2.png"):
        (tmp_path / name).write_bytes(b"rubbish")
    with pytest.raises(UserError, match="no readable picture"):
        measure.measure(case(model, tmp_path))
    write_image(tmp_path / "1.png", scene())
    with pytest.raises(UserError, match="damaged"):
        measure.measure(case(model, tmp_path, seconds=600))


class ChattyPath:
    """Prints from inside the measuring process, as NVIDIA's decoder does."""

    def __init__(self, path):
        self.path = path

    def __fspath__(self):
        os.write(1, b"Opening in BLOCKING MODE\n")
        return self.path


def test_what_libraries_print_stays_out_of_the_report(model, clip, capfd):
    assert watch.run_case(case(ChattyPath(model), clip), on_jetson=False)["loop"]["frames"]
    printed = capfd.readouterr()
    assert printed.out == "" and "BLOCKING MODE" in printed.err


def test_a_killed_measurement_is_explained(model, clip):
    def kill():
        (child,) = wait_until(multiprocessing.active_children, lambda: "the child")
        os.kill(child.pid, signal.SIGKILL)

    threading.Thread(target=kill).start()
    with pytest.raises(UserError, match="memory runs out"):
        watch.run_case(case(model, clip, seconds=600), on_jetson=False)


def test_an_interrupted_comparison_reports_what_was_finished(
    in_this_process, model, clip, monkeypatch, capfd
):
    real = measure.measure

    def interrupted(case):
        if case.settings["size"] == 96:
            raise KeyboardInterrupt
        return real(case)

    monkeypatch.setattr(measure, "measure", interrupted)
    options = ["--model", model, "--source", clip, "--backend", "onnxruntime", "--size", "32", "96"]
    assert yolov7sd.main(["bench", *options, *BRIEFLY]) == 130
    assert table(capfd.readouterr().out)["Size"] == ["32x32"]


@pytest.mark.parametrize("destination, cause", [("a|b_c.onnx", "is an input"), (".", "cannot write")])
def test_a_bad_destination_is_refused_before_measuring(model, clip, tmp_path, caplog, destination, cause):
    options = ["--model", model, "--source", clip, "--json", str(tmp_path / destination)]
    assert yolov7sd.main(["bench", *options]) == 1
    assert cause in caplog.text
    assert "Measuring" not in caplog.text


def test_sensor_readings_are_combined():
    readings = [
        watch.Reading(0, 6.0, 50.0, [], 12, 1300, 2000, 900),
        watch.Reading(1, None, 96.0, ["gpu-balanced"], 12, 1100, 2000, 1100),
        watch.Reading(2, 10.0, 90.0, [], 15, 900, 2000, 1000),
    ]
    assert watch.summarise_readings(readings, fps=40) == {
        "watts": 8.0,
        "frames_per_joule": 5.0,
        "hottest_celsius": 96.0,
        "throttling": ["gpu-balanced", "over-current"],
        "gpu_mhz": 1100,
        "cpu_mhz": 2000,
        "peak_memory_mb": 1100,
    }
    assert watch.summarise_readings(readings[:1] * 2, fps=40)["throttling"] == [], "old events do not count"


def test_what_cannot_be_read_is_missing(machine, model, clip):
    machine({"proc/sys/kernel/osrelease": "4.9.253-tegra"})
    board = watch.summarise_readings([watch.Reading(0, None, None, None, None, None, None, 900)], fps=40)
    figures = report.start_report("clip", 1, read_board())
    figures["results"].append(
        dict(measure.measure(case(model, clip)).figures, model="m", error=None, board=board)
    )
    text = report.as_text(figures)
    missing = {label for label, cells in table(text).items() if cells == ["-"]}
    assert missing == {
        "Peak memory, process, MB",
        "Power, W",
        "Frames per joule",
        "Hottest sensor, C",
        "Throttling",
        "GPU clock, MHz",
        "CPU clock, MHz",
    }
    assert "JetPack -, power mode -, clocks -" in text
    assert "full speed" not in text
