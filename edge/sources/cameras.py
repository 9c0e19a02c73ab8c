"""The cameras that the kernel knows of."""

import os
from typing import List, NamedTuple, Optional

from edge.board import sysfs


class Camera(NamedTuple):
    device: str  # such as /dev/video0
    name: str
    csi_sensor: Optional[int]  # Argus's number for a CSI sensor; None for USB


def list_cameras() -> List[Camera]:
    cameras: List[Camera] = []
    nodes = sysfs.find("sys/class/video4linux/video*")
    for node in sorted(nodes, key=lambda node: int(node.name[len("video") :])):
        name = sysfs.read_text(node / "name")
        if name.startswith("vi-output"):  # Tegra's CSI receiver
            sensor = sum(camera.csi_sensor is not None for camera in cameras)
            cameras.append(Camera("/dev/" + node.name, name, sensor))
        elif not sysfs.read_int(node / "index"):  # a USB camera's further nodes carry metadata
            cameras.append(Camera("/dev/" + node.name, name, None))
    return [camera for camera in cameras if sysfs.find(camera.device[1:])]  # a container has only some


def csi_sensor_of(device: str) -> Optional[int]:
    real = os.path.realpath(device)
    return next((camera.csi_sensor for camera in list_cameras() if camera.device == real), None)
