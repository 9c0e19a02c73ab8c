"""A pretend machine with PyCUDA, TensorRT, libcuda and nvcc, on which the product runs unchanged.

Nothing that runs on it says anything about a real GPU's speed.
"""

import ctypes
import gc
import importlib
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from edge.cuda.compiler import SOURCE
from tests.support.needs import ROOT, require

HERE = Path(__file__).resolve().parent
SITE = HERE / "site"
_MODULES = ("pycuda", "pycuda.driver", "tensorrt", "stand_in_machine", "stand_in_libcuda")


def _machine(gpu, capability, cuda, tensorrt, names=None):
    name = "Stand-in " + gpu
    return {
        "gpu": name,
        "capability": capability,
        "cuda": cuda,
        "tensorrt": tensorrt,
        "names": names or tensorrt,
    }


# By TensorRT release. No list of 8.2's names is to be had, so it takes 8.4's less the memory pools.
MACHINES = {
    "8.2": _machine("TX2", [6, 2], 10020, "8.2.1.9", names="8.4.1.5"),
    "8.4": _machine("Xavier", [7, 2], 11040, "8.4.1.5"),
    "8.6": _machine("Orin", [8, 7], 12020, "8.6.1"),
    "10.3": _machine("Orin", [8, 7], 12060, "10.3.0"),
    "10.13": _machine("Thor", [11, 0], 13000, "10.13.3.9"),
    "11": _machine("desktop", [9, 0], 13000, "11.4.0.106"),
}


def compile_for_cpu(source, library):
    require(shutil.which("g++"), "install g++ to run the CUDA kernels on the CPU")
    flags = ["-std=c++17", "-O1", "-ffp-contract=off", "-shared", "-fPIC", "-Wno-unknown-pragmas"]
    # A misaligned access is a fault on a GPU, and the rest would be rubbish.
    checks = [
        "-fsanitize=alignment,bounds,shift-exponent,signed-integer-overflow",
        "-fsanitize-undefined-trap-on-error",
    ]
    define = '-DKERNEL_SOURCE="{}"'.format(source)
    subprocess.run(
        ["g++", *flags, *checks, define, str(HERE / "cuda_on_cpu.cpp"), "-o", str(library)], check=True
    )
    return library


class PretendMachine:
    def __init__(self, folder, names_folder):
        self.folder, self._names_folder, self._settings = folder, names_folder, {"free_bytes": 2 << 30}

    def become(self, release):
        """Swap in another GPU and TensorRT. Close every Detector first."""
        self.set(**MACHINES[release])
        sys.modules.pop("tensorrt", None)
        if self.used:
            self.verify()
        for name in _MODULES[:2]:
            sys.modules.pop(name, None)
        if self._names_folder:
            names = json.loads((self._names_folder / (self._settings["names"] + ".json")).read_text())
            if release == "8.2":
                del names["MemoryPoolType"]
                names["IBuilderConfig"].remove("set_memory_pool_limit")
            (self.folder / "tensorrt_names.json").write_text(json.dumps(names))

    def set(self, **settings):
        self._settings.update(settings)
        (self.folder / "settings.json").write_text(json.dumps(self._settings))

    def notes(self, kind):
        """What any process did: "builds", "compilations" or "misuse"."""
        path = self.folder / (kind + ".jsonl")
        return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []

    @property
    def calls(self):
        """A Counter of this process's CUDA calls."""
        return sys.modules["stand_in_machine"].calls

    @property
    def used(self):
        return sys.modules.get("pycuda.driver") is not None

    def verify(self):
        if self.used and sys.modules["pycuda.driver"].leaks():
            gc.collect()
            assert not sys.modules["pycuda.driver"].leaks()
        assert not self.notes("misuse"), self.notes("misuse")


@pytest.fixture(scope="session")
def cpu_kernels(tmp_path_factory):
    return compile_for_cpu(SOURCE, tmp_path_factory.mktemp("kernels") / "kernels.so")


def _install(monkeypatch, folder, kernels, names_folder):
    for variable, first in (("PATH", [SITE]), ("PYTHONPATH", [SITE, ROOT])):
        monkeypatch.setenv(variable, os.pathsep.join(map(str, first)), prepend=os.pathsep)
    monkeypatch.setenv("STAND_IN_FOLDER", str(folder))
    monkeypatch.setenv("STAND_IN_KERNELS", str(kernels))
    monkeypatch.syspath_prepend(str(SITE))
    for name in _MODULES:
        monkeypatch.setitem(sys.modules, name, None)  # so that undoing puts back a real module, or none
        del sys.modules[name]
    machine = PretendMachine(folder, names_folder)
    machine.become("8.2")
    monkeypatch.setattr(ctypes, "CDLL", importlib.import_module("stand_in_libcuda").loader(ctypes.CDLL))
    yield machine
    try:
        machine.verify()
    finally:
        for name in _MODULES:
            sys.modules.setdefault(name, None)


@pytest.fixture
def pretend_cuda(monkeypatch, tmp_path_factory, cpu_kernels):
    """A GPU without TensorRT."""
    for machine in _install(monkeypatch, tmp_path_factory.mktemp("machine"), cpu_kernels, None):
        sys.modules["tensorrt"] = None
        yield machine


@pytest.fixture
def pretend_gpu(monkeypatch, tmp_path_factory, cpu_kernels, shared_data):
    """A TX2's GPU with TensorRT 8.2, until `become` says otherwise. Child processes see it too."""
    yield from _install(
        monkeypatch, tmp_path_factory.mktemp("machine"), cpu_kernels, shared_data / "tensorrt_names"
    )
