"""Gives child processes the stand-in for libcuda, which ctypes would look for on disk."""

import ctypes

import stand_in_libcuda

ctypes.CDLL = stand_in_libcuda.loader(ctypes.CDLL)
