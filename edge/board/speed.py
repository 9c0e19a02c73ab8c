"""How fast the board is set to run, and the commands that bring it to full speed."""

import re
from pathlib import Path
from typing import List, NamedTuple, Optional, Tuple

from edge.board import sysfs

PIN_CLOCKS_COMMAND = "sudo jetson_clocks"
_GPU_DEVICE = re.compile(r"\.(gpu|gp10b|gv11b|ga10b)$|^gpu-gpc")


class PowerMode(NamedTuple):
    number: int
    name: str

    def __str__(self) -> str:
        return "{} ({})".format(self.number, self.name)


class Clock(NamedTuple):
    """In MHz. The bounds are those that the power mode and `jetson_clocks` have set."""

    current: float
    lowest: float
    highest: float

    @property
    def pinned(self) -> bool:
        return self.lowest >= self.highest


class Speed(NamedTuple):
    mode: Optional[PowerMode]
    fastest_mode: Optional[PowerMode]
    gpu: Optional[Clock]
    cpus: List[Clock]  # the cores that are online

    @property
    def clocks_pinned(self) -> Optional[bool]:
        return self.gpu and all(clock.pinned for clock in [self.gpu, *self.cpus])

    @property
    def mode_command(self) -> Optional[str]:
        """The command that selects the fastest mode, if the board is known to be in another."""
        if self.mode and self.fastest_mode and self.mode != self.fastest_mode:
            return "sudo nvpmodel -m {}".format(self.fastest_mode.number)
        return None

    @property
    def full_speed_commands(self) -> List[str]:
        """Empty if nothing is known to hold the board back. A change of mode releases pinned clocks."""
        if self.mode_command:
            return [self.mode_command, PIN_CLOCKS_COMMAND]
        return [PIN_CLOCKS_COMMAND] if self.clocks_pinned is False else []


def read_speed() -> Speed:
    listed = re.findall(
        r"^\s*<\s*POWER_MODEL\s+ID=(\d+)\s+NAME=(\w+)", sysfs.read_text("etc/nvpmodel.conf"), re.MULTILINE
    )
    modes = {int(number): PowerMode(int(number), name) for number, name in listed}
    status = re.search(r"pmode:(\d+)", sysfs.read_text("var/lib/nvpmodel/status"))
    return Speed(
        mode=modes.get(int(status.group(1))) if status else None,
        fastest_mode=max(modes.values(), key=_rank, default=None),
        gpu=gpu_clock(),
        cpus=cpu_clocks(),
    )


def gpu_clock() -> Optional[Clock]:
    for device in sysfs.find("sys/class/devfreq/*"):
        if _GPU_DEVICE.search(device.name):
            return _read_clock(device, "{}_freq", units_per_mhz=1e6)
    return None


def cpu_clocks() -> List[Clock]:
    cores = [core for core in sysfs.find("sys/devices/system/cpu/cpu[0-9]*") if _is_online(core)]
    clocks = [_read_clock(core / "cpufreq", "scaling_{}_freq", units_per_mhz=1e3) for core in cores]
    return [clock for clock in clocks if clock]


def _is_online(core: Path) -> bool:
    # A core that cannot be switched off has no such file.
    return sysfs.read_text(core / "online") != "0"


def _read_clock(folder: Path, name: str, units_per_mhz: float) -> Optional[Clock]:
    values = [sysfs.read_int(folder / name.format(which)) for which in ("cur", "min", "max")]
    known = [value / units_per_mhz for value in values if value is not None]
    return Clock(*known) if len(known) == len(values) else None


def _rank(mode: PowerMode) -> Tuple[bool, bool, List[int]]:
    """Mode 0 is not always the fastest. Where no mode is MAXN, names give watts, then cores."""
    return "MAXN" in mode.name, "SUPER" in mode.name, [int(n) for n in re.findall(r"\d+", mode.name)]
