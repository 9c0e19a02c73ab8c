import re
import shutil
import subprocess
import sys
from types import SimpleNamespace

import cv2
import pytest

import yolov7sd
from edge import gstreamer, self_test
from edge.board import sysfs
from edge.cuda import stack
from edge.doctor import capture, software
from edge.doctor import machine as machine_checks
from edge.doctor.finding import FAIL, NOTE, OK
from tests.support import boards
from tests.support.needs import ROOT

CAMERAS = {
    "dev/video0": "",
    "dev/video1": "",
    "sys/class/video4linux/video0/name": "vi-output, ov5693 2-0036",
    "sys/class/video4linux/video1/name": "Caméra HD",
    "tmp/argus_socket": "",
}


def use_gstreamer(monkeypatch, lacking=()):
    monkeypatch.setattr(gstreamer, "load", lambda: SimpleNamespace(version=lambda: (1, 14, 5, 0)))
    monkeypatch.setattr(gstreamer, "has_elements", lambda *names: not set(names) & set(lacking))


def doctor(capfd):
    """The exit status, and the report with its padding removed."""
    status = yolov7sd.main(["doctor"])
    return status, re.sub(" +", " ", capfd.readouterr().out)


@pytest.fixture
def no_gpu(monkeypatch):
    monkeypatch.setattr(stack, "DRIVER_LIBRARY", "libabsent.so")
    for name in ("tensorrt", "pycuda", "pycuda.driver"):
        monkeypatch.setitem(sys.modules, name, None)


def test_a_working_tx2_proves_the_whole_path(machine, pretend_gpu, monkeypatch, capfd):
    machine({**boards.TX2, **CAMERAS})
    use_gstreamer(monkeypatch)
    status, report = doctor(capfd)
    assert status == 0, report
    for expected in [
        "ok Board NVIDIA Jetson TX2;",
        "ok JetPack 4.6.1 (L4T 32.7.1)",
        "note Power mode 3 (MAXP_CORE_ARM); the fastest is 0 (MAXN)\n cure: run `sudo nvpmodel -m 0`",
        "note Clocks GPU 114 of 1122 MHz, 4 CPU cores at 345 of 2035 MHz, not pinned",
        "cure: run `sudo jetson_clocks`",
        "ok Temperature 46.5 C",
        "OpenCV {} from /".format(cv2.__version__),
        "ok GStreamer 1.14.5",
        "ok Camera csi://0: vi-output, ov5693",
        "ok Camera /dev/video1: Caméra HD",
        "ok CUDA 10.2 on Stand-in TX2, capability 6.2, no INT8 hardware",
        "ok TensorRT 8.2.1.9",
        "ok PyCUDA ",
        "ok GPU test letterbox kernel",
        "ok GPU test decode and NMS kernels",
        "ok GPU test fp16 engine",
        "Nothing failed.",
    ]:
        assert expected in report


def test_without_tensorrt_the_kernels_are_still_tested(machine, pretend_cuda):
    machine(boards.LAPTOP)
    findings = [(finding.status, finding.subject, bool(finding.cure)) for finding in software.gpu()]
    assert (NOTE, "TensorRT", True) in findings
    assert findings.count((OK, "GPU test", False)) == 2


def test_a_wrong_gpu_result_fails(machine, pretend_cuda, monkeypatch):
    machine(boards.LAPTOP)
    monkeypatch.setattr(
        self_test, "self_test", lambda with_engine: [self_test.Check("nms", False, "3 px off")]
    )
    assert list(software.gpu())[-1][:3] == (FAIL, "GPU test", "nms: 3 px off")


def test_a_laptop_without_a_gpu_is_healthy(machine, no_gpu, capfd):
    machine(boards.LAPTOP)
    status, report = doctor(capfd)
    assert status == 0, report
    assert "note CUDA there is no NVIDIA driver" in report
    assert "ok ONNX Runtime finds the test object" in report
    assert "note GPU test not run" in report
    assert "Power mode" not in report


def test_a_container_started_without_the_runtime_fails_with_the_cure(machine, no_gpu, capfd):
    machine({"proc/sys/kernel/osrelease": "4.9.253-tegra", ".dockerenv": ""})
    status, report = doctor(capfd)
    assert status == 1
    for subject in ("FAIL CUDA", "FAIL TensorRT", "note JetPack", "note Power mode"):
        assert re.search(subject + " .*\n cure: .*docker/jetson.sh", report)
    assert all(" cure: " in following for following in re.findall("^FAIL.*\n(.*)", report, re.MULTILINE))


def test_a_python_with_no_libraries_gets_a_whole_report():
    result = subprocess.run(
        [sys.executable, "-S", "-E", str(ROOT / "yolov7sd.py"), "doctor"],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        universal_newlines=True,
    )
    assert (result.returncode, result.stderr) == (1, "")
    assert "numpy does not load" in result.stdout
    assert re.search(r"FAIL +OpenCV .*\n +cure", result.stdout)
    assert re.search(r"\d+ checks failed", result.stdout)


def test_a_check_that_breaks_does_not_end_the_report(machine, no_gpu, monkeypatch, capfd):
    machine(boards.LAPTOP)
    monkeypatch.setattr(capture, "list_cameras", lambda: 1 / 0)
    status, report = doctor(capfd)
    assert status == 1
    assert "FAIL Camera the check failed: ZeroDivisionError" in report
    assert "ok ONNX Runtime" in report


def test_a_board_at_full_speed_has_nothing_to_cure(machine):
    machine(boards.TX2_AT_FULL_SPEED)
    assert [(finding.status, finding.cure) for finding in machine_checks.speed()] == [(OK, None)] * 3


def test_throttling_is_named(machine):
    machine({**boards.TX2_AT_FULL_SPEED, **boards.cooling(("gpu-balanced", 2))})
    assert "slowed by gpu-balanced" in list(machine_checks.speed())[-1].detail


def test_an_old_jetpack_fails(machine):
    machine({**boards.TX2, "etc/nv_tegra_release": "# R32 (release), REVISION: 6.1, GCID: 1"})
    assert list(machine_checks.identity())[-1][:3] == (FAIL, "JetPack", "4.6 (L4T 32.6.1) is too old")


def test_an_unwritable_cache_fails(monkeypatch, tmp_path):
    (tmp_path / "file").touch()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "file"))
    assert [finding.status for finding in machine_checks.cache()] == [FAIL]


@pytest.mark.parametrize(
    "files, answer, status",
    [(boards.TX2, "YES (1.14.5)", OK), (boards.TX2, "NO", NOTE), (boards.LAPTOP, "NO", OK)],
)
def test_opencv_from_pip_is_a_problem_only_on_a_jetson(machine, monkeypatch, files, answer, status):
    machine(files)
    monkeypatch.setattr(cv2, "getBuildInformation", lambda: "  Video I/O:\n    GStreamer:       " + answer)
    (finding,) = capture.opencv()
    assert finding.status == status
    assert finding.detail.endswith("without GStreamer" if answer == "NO" else "with GStreamer")


def test_missing_gstreamer_elements_are_named_with_their_packages(machine, monkeypatch):
    machine(boards.TX2)
    use_gstreamer(monkeypatch, lacking=("h264parse", "nvarguscamerasrc"))
    _, parser, argus = capture.pipelines()
    assert (parser.status, "plugins-bad" in parser.cure) == (NOTE, True)
    assert (argus.status, argus.detail) == (FAIL, "lacks NVIDIA's nvarguscamerasrc")


def test_a_csi_camera_needs_its_daemon(machine):
    machine({**boards.TX2, **CAMERAS})
    shutil.rmtree(str(sysfs.ROOT / "tmp"))
    csi, usb = capture.cameras()
    assert (csi.status, usb.status) == (FAIL, OK)
    assert "nvargus-daemon" in csi.cure
