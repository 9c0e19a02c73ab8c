import sys

import pytest

from edge.backends import onnx_runtime
from edge.cuda import stack
from edge.cuda.device import Gpu
from edge.detector import Detector
from edge.errors import UserError
from tests.support.models import scene

BREAKAGES = {
    "driver": (stack.CUDA, "no NVIDIA driver", "video group"),
    "device": (stack.CUDA, "no CUDA-capable device", "video group"),
    "tensorrt": (stack.TENSORRT, "TensorRT is not installed", "nvidia-jetpack"),
    "pycuda": (stack.PYCUDA, "PyCUDA is not installed", "make-venv.sh"),
    "nvcc": (stack.NVCC, "nvcc", "nvidia-jetpack"),
}


@pytest.fixture(params=list(BREAKAGES))
def broken(request, pretend_gpu, monkeypatch):
    pretend_gpu.set(no_driver=request.param == "driver", no_device=request.param == "device")
    if request.param in ("tensorrt", "pycuda"):
        monkeypatch.setitem(sys.modules, {"pycuda": "pycuda.driver"}.get(request.param, request.param), None)
    if request.param == "pycuda":
        monkeypatch.setitem(sys.modules, "tensorrt", type("Module", (), {"__version__": "8.2"}))
    if request.param == "nvcc":
        monkeypatch.setattr(stack, "find_nvcc", lambda: None)
    return BREAKAGES[request.param]


def test_a_desktop_falls_back_and_says_why(model, broken, desktop, said):
    with Detector(model) as detector:
        assert detector.backend == "onnxruntime"
    assert "Using onnxruntime" in said.text and broken[1] in said.text
    with pytest.raises(UserError, match=broken[1]):
        Detector(model, backend="tensorrt")


def test_a_jetson_stops_with_cause_and_cure_unless_asked_for_the_cpu(model, broken, jetson):
    part, cause, cure = broken
    assert [problem.part for problem in stack.probe().problems] == [part]
    with pytest.raises(UserError, match="{}.*{}.*--backend onnxruntime".format(cause, cure)):
        Detector(model)
    with Detector(model, backend="onnxruntime") as detector:
        assert len(detector.detect(scene()).boxes)


def test_in_a_container_the_cure_is_the_runtime(pretend_gpu, jetson, monkeypatch):
    pretend_gpu.set(no_driver=True)
    monkeypatch.setattr(stack, "in_container", lambda: True)
    assert "--runtime nvidia" in stack.probe().problems[0].cure


def test_a_binding_that_fails_to_load_is_quoted(pretend_cuda, monkeypatch, tmp_path):
    (tmp_path / "tensorrt.py").write_text("raise ImportError('libnvinfer.so.8: cannot open')")
    monkeypatch.syspath_prepend(str(tmp_path))
    del sys.modules["tensorrt"]
    found = stack.probe()
    assert found.gpu == Gpu("Stand-in TX2", (6, 2), "10.2") and found.tensorrt is None
    assert "libnvinfer.so.8" in found.problems[0].cause


def test_a_desktop_whose_build_fails_falls_back_with_the_reason(model, pretend_gpu, desktop, said):
    pretend_gpu.set(build_fault="SM 61 is not supported by this TensorRT release")
    with Detector(model) as detector:
        assert (detector.backend, detector.precision) == ("onnxruntime", "fp32")
    assert "SM 61 is not supported" in said.text


@pytest.mark.parametrize("starts", [True, False])
def test_onnx_runtime_tries_its_cuda_provider_before_the_cpu(model, monkeypatch, said, starts):
    ort, asked = onnx_runtime.ort, []

    class Session(ort.InferenceSession):
        def __init__(self, serialized, options, providers, provider_options):
            asked.extend(providers)
            super().__init__(serialized, options, providers=[onnx_runtime.CPU])

        def get_providers(self):
            return [onnx_runtime.CUDA] * starts + [onnx_runtime.CPU]

    monkeypatch.setattr(ort, "get_available_providers", lambda: [onnx_runtime.CUDA, onnx_runtime.CPU])
    monkeypatch.setattr(ort, "InferenceSession", Session)
    with Detector(model, backend="onnxruntime", precision="fp16") as detector:
        assert len(detector.detect(scene()).boxes)
    assert asked == [onnx_runtime.CUDA] + [onnx_runtime.CPU] * (not starts)
    assert detector.device == ("CUDA" if starts else "CPU")
    assert ("did not start" in said.text) == (not starts)


def test_which_gpus_have_int8():
    capabilities = [(5, 3), (6, 0), (6, 1), (6, 2), (7, 2), (8, 7), (11, 0)]
    assert [c for c in capabilities if not Gpu("", c, "").has_int8] == [(5, 3), (6, 0), (6, 2)]
