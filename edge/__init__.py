"""Everything that runs on the board. Python 3.6, no torch."""

import os

__version__ = "0.1.0"

# Both are read when their library loads, so they are set before any module here imports one.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
if os.path.exists("/etc/nv_tegra_release"):
    os.environ.setdefault("OPENBLAS_CORETYPE", "ARMV8")  # numpy 1.19.5 misdetects Tegra CPUs
