import contextlib
import os

import pytest

from edge import gstreamer
from tests.support.appliance import Appliance, FakeCamera, plug_in, require_gstreamer, write_clip
from tests.support.models import write_model


@pytest.fixture(autouse=True)
def shared_plugin_registry(tmp_path_factory, monkeypatch):
    """Each test has a cache folder of its own, where GStreamer would scan every plugin again."""
    if "GST_REGISTRY" not in os.environ:
        monkeypatch.setenv("GST_REGISTRY", str(tmp_path_factory.getbasetemp() / "gstreamer-registry.bin"))


@pytest.fixture(scope="session")
def model(tmp_path_factory):
    return write_model(tmp_path_factory.mktemp("model") / "tiny.onnx", class_names=("röd", "green", "blue"))


@pytest.fixture
def clip(tmp_path):
    return write_clip(tmp_path / "clip.avi")


@pytest.fixture
def start(model, tmp_path):
    """Starts run_camera.py in the test's folder, with the tiny model on the CPU."""
    with contextlib.ExitStack() as started:
        yield lambda *arguments, **options: started.enter_context(
            Appliance("--model", model, "--backend", "onnxruntime", *arguments, cwd=tmp_path, **options)
        )


@pytest.fixture
def camera(monkeypatch):
    """Makes a FakeCamera, in this process, at the given address."""
    cameras = {}
    plug_in(monkeypatch.setattr, cameras)
    yield lambda address, *scripts, **settings: cameras.setdefault(address, FakeCamera(*scripts, **settings))
    for fake in cameras.values():
        fake.unblock.set()


@pytest.fixture(params=["GStreamer", "OpenCV"])
def library(request, monkeypatch):
    """Runs a test as on a board, and as after a plain pip install."""
    if request.param == "GStreamer":
        require_gstreamer()
    else:
        monkeypatch.setenv(gstreamer.DISABLE_VARIABLE, "1")
    return request.param
