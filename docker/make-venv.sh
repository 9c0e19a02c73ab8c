#!/bin/bash
# Usage: make-venv.sh FOLDER
# Makes a Python environment for edge/ that holds this JetPack's pins and sees JetPack's own TensorRT,
# OpenCV and gi. The image is built with it, and it serves a board without Docker.
set -euo pipefail

venv=${1:?usage: make-venv.sh FOLDER}
python_version=$(python3 -c 'import sys; print("%d.%d" % sys.version_info[:2])')
case $python_version in
3.6) jetpack=4 ;;
3.8) jetpack=5 ;;
3.10) jetpack=6 ;;
*)
    echo "error: python3 is $python_version, and there are pins for JetPack's own 3.6, 3.8 and 3.10 only" >&2
    exit 1
    ;;
esac
pins=$(dirname "$0")/requirements/jetpack$jetpack.txt

# PyCUDA finds the toolkit through nvcc, which JetPack leaves off the PATH.
export PATH=$PATH:/usr/local/cuda/bin
if ! command -v nvcc >/dev/null; then
    echo "error: nvcc is missing, and PyCUDA needs it: run 'sudo apt-get install nvidia-jetpack'" >&2
    exit 1
fi

install_pinned() {
    "$venv/bin/python" -m pip install --no-cache-dir --no-deps "$@"
}

python3 -m venv --system-site-packages "$venv"
# Ubuntu 18.04's own pip knows no aarch64 wheels.
install_pinned --constraint "$pins" pip
# In an isolated build PyCUDA would pick a numpy of its own, on Python 3.6 one too old to compile.
install_pinned --constraint "$pins" setuptools wheel numpy
install_pinned --no-build-isolation --requirement "$pins"
