"""Prints the kernels' PTX as CUDA 10.2 compiles it. A program, since NVRTC needs LD_LIBRARY_PATH at start."""

import ctypes
import sys

from edge.cuda.compiler import FLAGS, SOURCE


def main():
    nvrtc, program, size = ctypes.CDLL("libnvrtc.so.10.2"), ctypes.c_void_p(), ctypes.c_size_t()

    def fetch(what):
        getattr(nvrtc, "nvrtcGet{}Size".format(what))(program, ctypes.byref(size))
        text = ctypes.create_string_buffer(size.value)
        getattr(nvrtc, "nvrtcGet" + what)(program, text)
        return text.value.decode()

    nvrtc.nvrtcCreateProgram(ctypes.byref(program), SOURCE.read_bytes(), b"all.cu", 0, None, None)
    # The x86 build has no built-ins for compute_62. PTX for 6.1 assembles for it.
    options = ["--gpu-architecture=compute_61", "-I{}".format(SOURCE.parent), *FLAGS]
    encoded = (ctypes.c_char_p * len(options))(*(option.encode() for option in options))
    if nvrtc.nvrtcCompileProgram(program, len(options), encoded) or fetch("ProgramLog"):
        sys.exit("NVRTC said: " + fetch("ProgramLog"))
    print(fetch("PTX"))


if __name__ == "__main__":
    main()
