"""Temperature, power and throttling. A reading that cannot be had is None, never a guess."""

import re
from typing import Dict, List, Optional

from edge.board import sysfs

# The PMIC zone always says 100, the fan's is a weighted estimate, and a sleeping sensor says -256.
_NOT_A_SENSOR = re.compile("pmic|fan", re.IGNORECASE)
_COLDEST_MILLIDEGREES = -100000
# Cooling devices that cost speed. The others are fans, surface warnings and voltage tables.
_SLOWS_CLOCKS = re.compile("throttle|balanced|cpufreq|devfreq")
# The rails that add up to a module's whole draw, with nothing counted twice.
_WHOLE_MODULE_RAILS = (
    ("VDD_IN",),  # TX2, Xavier NX, Orin NX, Orin Nano
    ("POM_5V_IN",),  # Nano
    ("GPU", "CPU", "SOC", "CV", "VDDRQ", "SYS5V"),  # AGX Xavier
    ("VDD_GPU_SOC", "VDD_CPU_CV", "VIN_SYS_5V0"),  # AGX Orin
    ("VDD_GPU", "VDD_CPU_SOC_MSS", "VIN_SYS_5V0"),  # Thor
)


def temperatures_celsius() -> Dict[str, float]:
    """By thermal zone."""
    found: Dict[str, float] = {}
    for zone in sysfs.find("sys/class/thermal/thermal_zone*"):
        name, millidegrees = sysfs.read_text(zone / "type"), sysfs.read_int(zone / "temp")
        if (
            millidegrees is not None
            and millidegrees > _COLDEST_MILLIDEGREES
            and not _NOT_A_SENSOR.search(name)
        ):
            found[name] = max(millidegrees / 1000, found.get(name, float("-inf")))
    return found


def hottest_celsius() -> Optional[float]:
    return max(temperatures_celsius().values(), default=None)


def active_throttles() -> Optional[List[str]]:
    """The cooling devices that are holding clocks down now; None if the machine shows no such device."""
    states = []
    for device in sysfs.find("sys/class/thermal/cooling_device*"):
        name = sysfs.read_text(device / "type")
        state = sysfs.read_int(device / "cur_state") if _SLOWS_CLOCKS.search(name) else None
        if state is not None:
            states.append((name, state))
    return [name for name, state in states if state > 0] if states else None


def overcurrent_events() -> Optional[int]:
    """How often since boot the supply's limit has cut the clocks. JetPack 5 and later count this."""
    counts = [sysfs.read_int(path) for path in sysfs.find("sys/class/hwmon/hwmon*/oc?_event_cnt")]
    known = [count for count in counts if count is not None]
    return sum(known) if known else None


class PowerMeter:
    """The module's INA3221 monitors. Rails are found once, as each reading crosses a slow I2C bus."""

    def __init__(self) -> None:
        # Rail: the files whose values, each in thousandths, multiply to watts.
        rails = {}
        for label in sysfs.find("sys/bus/i2c/drivers/ina3221x/*/iio:device*/rail_name_?"):  # JetPack 4
            rails[sysfs.read_text(label)] = [label.with_name("in_power{}_input".format(label.name[-1]))]
        for label in sysfs.find("sys/bus/i2c/drivers/ina3221/*/hwmon/hwmon*/in[123]_label"):
            names = ("in{}_input", "curr{}_input")
            rails[sysfs.read_text(label)] = [label.with_name(name.format(label.name[2])) for name in names]
        whole = next((names for names in _WHOLE_MODULE_RAILS if set(names) <= set(rails)), ())
        self._rails = [rails[name] for name in whole]

    def watts(self) -> Optional[float]:
        """The whole module's draw, without the carrier board."""
        total = 0.0
        for factors in self._rails:
            rail = 1.0
            for path in factors:
                thousandths = sysfs.read_int(path)
                if thousandths is None:
                    return None
                rail *= thousandths / 1000
            total += rail
        return total if self._rails else None
