"""The system files of each kind of Jetson, laid out under a folder. The readings are made up."""

from edge.board import sysfs
from edge.board.identity import MODEL_VARIABLE


def _identity(model, soc, release, revision):
    return {
        "proc/device-tree/model": model + "\0",
        "proc/device-tree/compatible": "nvidia,board\0nvidia,{}\0".format(soc),
        "proc/sys/kernel/osrelease": "4.9.253-tegra\n",
        "etc/nv_tegra_release": "# R{} (release), REVISION: {}, GCID: 29818004, BOARD: t186ref, "
        "EABI: aarch64, DATE: Sat Feb 19 17:07:00 UTC 2022\n".format(release, revision),
    }


def _numbered(folder, value_file, entries):
    files = {}
    for index, (name, value) in enumerate(entries):
        files["sys/class/thermal/{}{}/type".format(folder, index)] = name
        files["sys/class/thermal/{}{}/{}".format(folder, index, value_file)] = value
    return files


def zones(*entries):
    return _numbered("thermal_zone", "temp", entries)


def cooling(*entries):
    return _numbered("cooling_device", "cur_state", entries)


def _iio_rails(address, *milliwatts):
    folder = "sys/bus/i2c/drivers/ina3221x/{}/iio:device0/".format(address)
    files = {}
    for index, (name, value) in enumerate(milliwatts):
        files["{}rail_name_{}".format(folder, index)] = name
        files["{}in_power{}_input".format(folder, index)] = value
    return files


def _hwmon_rails(address, *rails):
    folder = "sys/bus/i2c/drivers/ina3221/{}/hwmon/hwmon1/".format(address)
    files = {folder + "in7_label": "sum of shunt voltages", folder + "in7_input": 9000}
    for index, (name, millivolts, milliamps) in enumerate(rails, 1):
        files["{}in{}_label".format(folder, index)] = name
        files["{}in{}_input".format(folder, index)] = millivolts
        files["{}curr{}_input".format(folder, index)] = milliamps
    return files


def modes(current, *names):
    lines = ["# < POWER_MODEL ID=id_num NAME=mode_name >", "# < POWER_MODEL ID=9 NAME=MAXN_SUPER >"]
    lines += ["< POWER_MODEL ID={} NAME={} >\nCPU_ONLINE CORE_0 1".format(*mode) for mode in enumerate(names)]
    status = "pmode:{:04} fmode:quiet".format(current)
    return {"etc/nvpmodel.conf": "\n".join(lines), "var/lib/nvpmodel/status": status}


def clocks(gpu, gpu_mhz, cpu_mhz, online=(0, 1)):
    """Each MHz triple is (current, lowest, highest)."""
    files = {}
    for which, gpu_value, cpu_value in zip(("cur", "min", "max"), gpu_mhz, cpu_mhz):
        files["sys/class/devfreq/15340000.vic/{}_freq".format(which)] = 115200000
        files["sys/class/devfreq/{}/{}_freq".format(gpu, which)] = gpu_value * 1000000
        for core in range(6):
            folder = "sys/devices/system/cpu/cpu{}/".format(core)
            files[folder + "online"] = int(core in online)
            files["{}cpufreq/scaling_{}_freq".format(folder, which)] = cpu_value * 1000
    return files


_TX2_MODES = ("MAXN", "MAXQ", "MAXP_CORE_ALL", "MAXP_CORE_ARM")
# As it boots: not in its fastest mode, clocks free to fall.
TX2 = {
    **_identity("quill", "tegra186", 32, "7.1"),
    **zones(("BCPU-therm", 44000), ("GPU-therm", 46500), ("PMIC-Die", 100000), ("thermal-fan-est", 47000)),
    **cooling(("pwm-fan", 2), ("gpu-balanced", 0), ("cpu-balanced", 0)),
    **_iio_rails("0-0040", ("VDD_SYS_GPU", 2000), ("VDD_SYS_SOC", 900), ("VDD_4V0_WIFI", 0)),
    **_iio_rails("0-0041", ("VDD_IN", 7500), ("VDD_SYS_CPU", 1200), ("VDD_SYS_DDR", 1500)),
    **modes(3, *_TX2_MODES),
    **clocks("17000000.gp10b", (114, 114, 1122), (345, 345, 2035), online=(0, 3, 4, 5)),
}
TX2_AT_FULL_SPEED = {
    **TX2,
    **modes(0, *_TX2_MODES),
    **clocks("17000000.gp10b", (1300, 1300, 1300), (2035, 2035, 2035), online=range(6)),
}
NANO = {
    **_identity("NVIDIA Jetson Nano Developer Kit", "tegra210", 32, "7.6"),
    **zones(("AO-therm", 40000), ("CPU-therm", 35000), ("PMIC-Die", 100000)),
    **cooling(("gpu_scaling", 1), ("gpu-throttle-alert", 0)),
    **_iio_rails("6-0040", ("POM_5V_IN", 3100), ("POM_5V_GPU", 400), ("POM_5V_CPU", 800)),
    **modes(0, "MAXN", "5W"),
    **clocks("57000000.gpu", (76, 76, 921), (102, 102, 1479)),
}
XAVIER_NX = {
    **_identity("NVIDIA Jetson Xavier NX Developer Kit", "tegra194", 35, "4.1"),
    **zones(("CPU-therm", 51000), ("GPU-therm", 49500)),
    **_hwmon_rails("7-0040", ("VDD_IN", 5000, 1600), ("VDD_CPU_GPU_CV", 5000, 600), ("VDD_SOC", 5000, 300)),
    **modes(0, "MODE_15W_6CORE", "MODE_10W_DESKTOP", "MODE_20W_2CORE", "MODE_20W_6CORE"),
    **clocks("17000000.gv11b", (114, 114, 1109), (1190, 1190, 1420)),
}
AGX_ORIN = {
    **_identity("NVIDIA Jetson AGX Orin Developer Kit", "tegra234", 36, "4.3"),
    **zones(("cpu-thermal", 52250), ("cv0-thermal", -256000), ("cv1-thermal", ""), ("tj-thermal", 53000)),
    **cooling(("hot-surface-alert", 1), ("devfreq-17000000.gpu", 0), ("cpufreq-cpu0", 0)),
    **_hwmon_rails(
        "1-0040", ("VDD_GPU_SOC", 20000, 250), ("VDD_CPU_CV", 20000, 50), ("VIN_SYS_5V0", 5000, 800)
    ),
    **_hwmon_rails("1-0041", ("NC", 0, 0), ("VDDQ_VDD2_1V8AO", 5000, 200)),
    "sys/class/hwmon/hwmon3/oc1_event_cnt": 0,
    "sys/class/hwmon/hwmon3/oc3_event_cnt": 12,
    **modes(0, "MAXN", "MODE_15W", "MODE_30W", "MODE_50W"),
    **clocks("17000000.gpu", (1300, 1300, 1300), (2201, 2201, 2201)),
}
LAPTOP = {"proc/sys/kernel/osrelease": "6.1.0-18-amd64\n"}


def write_files(root, files):
    for name, content in files.items():
        path = root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(content if isinstance(content, str) else "{}\n".format(content), encoding="utf-8")


def pretend(monkeypatch, root, files):
    """Make `edge.board` see a machine that has only these files."""
    write_files(root, files)
    monkeypatch.setattr(sysfs, "ROOT", root)
    monkeypatch.delenv(MODEL_VARIABLE, raising=False)
