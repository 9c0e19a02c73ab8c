"""Compiling the kernels, once. PyCUDA's own cache would start nvcc on every run to ask its version."""

import logging
import os
import shutil
import subprocess
import tempfile
from pathlib import Path
from typing import Optional, Tuple

from edge.cache import cache_folder, fingerprint, read_checked, write_checked
from edge.cuda.errors import GpuError

log = logging.getLogger("yolov7sd")

SOURCE = Path(__file__).resolve().parent / "kernels" / "all.cu"
FLAGS = ("--std=c++14", "--fmad=false")
# JetPack installs the toolkit here and leaves it off the PATH.
TOOLKIT_BIN = "/usr/local/cuda/bin"


def find_nvcc() -> Optional[str]:
    homes = [os.environ[name] for name in ("CUDA_HOME", "CUDA_PATH") if os.environ.get(name)]
    folders = [
        os.environ.get("PATH", os.defpath),
        *(os.path.join(home, "bin") for home in homes),
        TOOLKIT_BIN,
    ]
    return shutil.which("nvcc", path=os.pathsep.join(folders))


def compiled_kernels(capability: Tuple[int, int], cuda_driver: str) -> bytes:
    """The kernels' machine code for one kind of GPU, from the cache if it is there."""
    sources = [path.read_bytes() for path in sorted(SOURCE.parent.glob("*.cu*"))]
    cached = cache_folder() / "kernels" / fingerprint(sources, FLAGS, capability, cuda_driver)
    cubin = read_checked(cached)
    if cubin is None:
        log.info("Compiling the CUDA kernels. This happens once.")
        cubin = _compile("sm_{}{}".format(*capability))
        write_checked(cached, cubin)
    return cubin


def _compile(architecture: str) -> bytes:
    nvcc = find_nvcc()
    if nvcc is None:
        raise GpuError("nvcc is needed to compile the CUDA kernels: install the CUDA toolkit")
    with tempfile.TemporaryDirectory() as folder:
        # nvcc hands its paths to a shell, so it sees only plain relative ones.
        work = Path(folder)
        for path in SOURCE.parent.glob("*.cu*"):
            shutil.copyfile(str(path), str(work / path.name))
        command = [nvcc, "--cubin", "-arch=" + architecture, *FLAGS, "-o", "all.cubin", SOURCE.name]
        result = subprocess.run(
            command,
            cwd=folder,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            errors="replace",
        )
        if result.returncode:
            raise GpuError(
                "{} cannot compile the kernels for {}. It needs g++, and a toolkit that knows this GPU. "
                "It said: {}".format(nvcc, architecture, result.stdout.strip()[-1000:])
            )
        return (work / "all.cubin").read_bytes()
