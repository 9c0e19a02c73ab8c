"""NVIDIA's real compilers on the kernels, and the cache in front of them."""

import importlib.util
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from edge.cache import cache_folder
from edge.cuda import compiler
from edge.cuda.errors import GpuError
from tests.support.needs import ROOT, path_from_environment, require

on_a_workstation = pytest.mark.skipif(sys.version_info < (3, 10), reason="the same under every Python")


@on_a_workstation
def test_cuda_10_2_compiles_them_for_the_tx2_without_spills(tmp_path):
    folder = path_from_environment("YOLOV7SD_NVRTC", "the folder that .ci/install-cuda-tools prints")
    environment = dict(os.environ, LD_LIBRARY_PATH=str(folder))
    ptx = subprocess.check_output(
        [sys.executable, "-m", "tests.support.nvrtc"], cwd=str(ROOT), env=environment
    ).decode()
    assert "release 10.2" in ptx
    assert not re.search(r"\b(fma\.rn|mad|add|sub|mul)\.f32", ptx), "a fusable step would change the last bit"
    nvidia = importlib.util.find_spec("nvidia") and importlib.util.find_spec("nvidia.cuda_nvcc")
    require(nvidia, "pip install nvidia-cuda-nvcc-cu11")
    (tmp_path / "all.ptx").write_text(ptx)
    ptxas = Path(next(iter(nvidia.submodule_search_locations)), "bin", "ptxas")
    command = [str(ptxas), "-arch=sm_62", "-v", "all.ptx", "-o", "all.cubin"]
    report = subprocess.check_output(command, cwd=str(tmp_path), stderr=subprocess.STDOUT).decode()
    print(report)
    assert sorted(re.findall(r"entry function '(\w+)'", report)) == ["decode", "letterbox", "nms"]
    assert re.findall(r"(\d+) bytes (?:stack frame|spill)", report) == ["0"] * 9
    assert max(map(int, re.findall(r"Used (\d+) registers", report))) * 512 <= 32768
    assert max(map(int, re.findall(r"(\d+) bytes smem", report))) <= 48 * 1024


@on_a_workstation
def test_our_nvcc_command_compiles_them_and_explains_a_refusal():
    require(compiler.find_nvcc(), "install nvcc 11.4 or later")
    assert compiler.compiled_kernels((8, 7), "12.6").startswith(b"\x7fELF")
    with pytest.raises(GpuError, match=r"cannot compile the kernels for sm_11.*It said: nvcc.*sm_11"):
        compiler.compiled_kernels((1, 1), "12.6")


def test_they_are_compiled_once_for_each_gpu_and_again_if_damaged(pretend_cuda):
    first = compiler.compiled_kernels((6, 2), "10.2")
    (cached,) = (cache_folder() / "kernels").iterdir()
    assert compiler.compiled_kernels((6, 2), "10.2") == first
    assert len(pretend_cuda.notes("compilations")) == 1
    cached.write_bytes(cached.read_bytes()[:-1])
    assert compiler.compiled_kernels((6, 2), "10.2") == first
    assert compiler.compiled_kernels((5, 3), "10.2") != first
    assert len(pretend_cuda.notes("compilations")) == 3
