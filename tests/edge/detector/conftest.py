"""Each comparison runs on the stand-ins and, under `pytest -m gpu`, on a real GPU."""

import logging

import pytest

from edge.cuda import stack
from tests.support import boards
from tests.support.models import write_model
from tests.support.stand_ins import MACHINES, cpu_kernels, pretend_cuda, pretend_gpu  # noqa: F401

REAL = pytest.param("real", marks=pytest.mark.gpu)


def need_real_gpu(with_tensorrt):
    for problem in stack.probe().problems:
        if with_tensorrt or problem.part != stack.TENSORRT:
            pytest.skip(problem.cause)


@pytest.fixture(scope="session")
def lasting_cache(tmp_path_factory):
    """Real kernels and engines take a while, so their tests share one cache."""
    return tmp_path_factory.mktemp("real-cache")


@pytest.fixture(params=["forward", "reverse", REAL])
def cuda(request, monkeypatch, lasting_cache):
    """Somewhere to run kernels. A missing barrier may show in only one thread order."""
    if request.param == "real":
        need_real_gpu(with_tensorrt=False)
        monkeypatch.setenv("XDG_CACHE_HOME", str(lasting_cache))
    else:
        request.getfixturevalue("pretend_cuda").set(reverse_threads=request.param == "reverse")


@pytest.fixture(params=[*MACHINES, REAL])
def any_tensorrt(request, monkeypatch, lasting_cache):
    """Each TensorRT release in turn. Gives the pretend machine, or None on a real one."""
    if request.param == "real":
        need_real_gpu(with_tensorrt=True)
        monkeypatch.setenv("XDG_CACHE_HOME", str(lasting_cache))
        return None
    machine = request.getfixturevalue("pretend_gpu")
    machine.become(request.param)
    return machine


@pytest.fixture
def model(tmp_path):
    return write_model(tmp_path / "model.onnx")


@pytest.fixture
def desktop(monkeypatch, tmp_path):
    boards.pretend(monkeypatch, tmp_path / "root", {})


@pytest.fixture
def jetson(monkeypatch, tmp_path):
    boards.pretend(monkeypatch, tmp_path / "root", boards.TX2)


@pytest.fixture
def said(caplog):
    caplog.set_level(logging.INFO, "yolov7sd")
    return caplog
