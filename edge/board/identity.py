"""Which Jetson this is, and which release it runs."""

import os
import platform
import re
from typing import NamedTuple, Optional

from edge.board import sysfs

# Docker hides the device tree, so docker/jetson.sh passes the model's name in.
MODEL_VARIABLE = "YOLOV7SD_BOARD_MODEL"

# The TX2 family's device trees give only a code name.
_CODE_NAMES = {
    "quill": "NVIDIA Jetson TX2",
    "storm": "NVIDIA Jetson TX2i",
    "lightning": "NVIDIA Jetson TX2 4GB",
    "lanai-3636": "NVIDIA Jetson TX2 NX",
}
_JETPACK_MAJORS = {"28": "3", "32": "4", "34": "5", "35": "5", "36": "6", "38": "7", "39": "7"}
_JETPACKS = {
    "32.6.1": "4.6",
    "32.7.1": "4.6.1",
    "32.7.2": "4.6.2",
    "32.7.3": "4.6.3",
    "32.7.4": "4.6.4",
    "32.7.5": "4.6.5",
    "32.7.6": "4.6.6",
    "35.2.1": "5.1",
    "35.3.1": "5.1.1",
    "35.4.1": "5.1.2",
    "35.5.0": "5.1.3",
    "35.6.0": "5.1.4",
    "36.3.0": "6.0",
    "36.4.0": "6.1",
    "36.4.3": "6.2",
}


class Board(NamedTuple):
    model: str
    l4t: Optional[str]  # such as "32.7.1"; None in a container that was not given the release file
    jetpack: Optional[str]  # such as "4.6.1", or "6.x" for a release that is not in the table


def read_board() -> Optional[Board]:
    """The Jetson this runs on, also from inside a container; None on any other machine."""
    release = re.match(
        r"# R(\d+) \(\w+\), REVISION: (\d+(?:\.\d+)*)", sysfs.read_text("etc/nv_tegra_release")
    )
    if not (
        release
        or "nvidia,tegra" in sysfs.read_text("proc/device-tree/compatible")
        or "tegra" in sysfs.read_text("proc/sys/kernel/osrelease")
    ):
        return None
    name = sysfs.read_text("proc/device-tree/model") or os.environ.get(MODEL_VARIABLE) or "NVIDIA Jetson"
    model = _CODE_NAMES.get(name, name)
    if not release:
        return Board(model, None, None)
    l4t = ".".join(release.groups())
    major = _JETPACK_MAJORS.get(release.group(1))
    return Board(model, l4t, _JETPACKS.get(l4t, major + ".x" if major else None))


def describe_cpu() -> str:
    name = re.search(r"^model name\s*: (.+)", sysfs.read_text("proc/cpuinfo"), re.MULTILINE)
    return "{}, {} cores online".format(name.group(1) if name else platform.machine(), os.cpu_count())


def in_container() -> bool:
    return bool(sysfs.find(".dockerenv"))
