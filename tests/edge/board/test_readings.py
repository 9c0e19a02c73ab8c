import pytest

from edge.board import sysfs, telemetry
from edge.board.identity import MODEL_VARIABLE, Board, in_container, read_board
from edge.board.speed import Clock, PowerMode, read_speed
from tests.support import boards


@pytest.mark.parametrize(
    "files, expected",
    [
        (boards.TX2, Board("NVIDIA Jetson TX2", "32.7.1", "4.6.1")),
        (boards.NANO, Board("NVIDIA Jetson Nano Developer Kit", "32.7.6", "4.6.6")),
        (boards.XAVIER_NX, Board("NVIDIA Jetson Xavier NX Developer Kit", "35.4.1", "5.1.2")),
        (boards.AGX_ORIN, Board("NVIDIA Jetson AGX Orin Developer Kit", "36.4.3", "6.2")),
        (
            {"etc/nv_tegra_release": "# R36 (release), REVISION: 9.9,"},
            Board("NVIDIA Jetson", "36.9.9", "6.x"),
        ),
        ({"etc/nv_tegra_release": "# R50 (release), REVISION: 1.0,"}, Board("NVIDIA Jetson", "50.1.0", None)),
        (boards.LAPTOP, None),
        ({"proc/device-tree/model": "Raspberry Pi 4\0", "proc/device-tree/compatible": "brcm,bcm2711"}, None),
    ],
)
def test_identity(machine, files, expected):
    machine(files)
    assert read_board() == expected


def test_a_container_knows_it_is_on_a_jetson_from_the_kernel_alone(machine, monkeypatch):
    machine({"proc/sys/kernel/osrelease": "4.9.253-tegra\n", ".dockerenv": ""})
    assert in_container()
    assert read_board() == Board("NVIDIA Jetson", None, None)
    monkeypatch.setenv(MODEL_VARIABLE, "quill")
    assert read_board().model == "NVIDIA Jetson TX2"


@pytest.mark.parametrize(
    "files, celsius, watts, throttles",
    [
        (boards.TX2, 46.5, 7.5, []),
        (boards.NANO, 40.0, 3.1, []),
        (boards.XAVIER_NX, 51.0, 8.0, None),
        (boards.AGX_ORIN, 53.0, 10.0, []),
        (boards.LAPTOP, None, None, None),
    ],
)
def test_sensors(machine, files, celsius, watts, throttles):
    machine(files)
    assert telemetry.hottest_celsius() == celsius
    assert telemetry.PowerMeter().watts() == pytest.approx(watts)
    assert telemetry.active_throttles() == throttles


def test_sleeping_sensors_are_left_out(machine):
    machine(boards.AGX_ORIN)
    assert telemetry.temperatures_celsius() == {"cpu-thermal": 52.25, "tj-thermal": 53.0}


@pytest.mark.parametrize("lost", ["curr2_input", "in2_label"])
def test_part_of_the_power_is_never_passed_off_as_the_whole(machine, lost):
    machine(boards.AGX_ORIN)
    (sysfs.ROOT / "sys/bus/i2c/drivers/ina3221/1-0040/hwmon/hwmon1" / lost).unlink()
    assert telemetry.PowerMeter().watts() is None


def test_throttling(machine):
    machine({**boards.AGX_ORIN, **boards.cooling(("pwm-fan", 3), ("devfreq-17000000.gpu", 4))})
    assert telemetry.active_throttles() == ["devfreq-17000000.gpu"]
    assert telemetry.overcurrent_events() == 12


def test_a_tx2_as_it_boots(machine):
    machine(boards.TX2)
    speed = read_speed()
    assert speed.mode == PowerMode(3, "MAXP_CORE_ARM")
    assert speed.gpu == Clock(114, 114, 1122)
    assert speed.cpus == [Clock(345, 345, 2035)] * 4


@pytest.mark.parametrize(
    "files, commands",
    [
        (boards.TX2, ["sudo nvpmodel -m 0", "sudo jetson_clocks"]),
        (boards.TX2_AT_FULL_SPEED, []),
        (boards.NANO, ["sudo jetson_clocks"]),
        (boards.XAVIER_NX, ["sudo nvpmodel -m 3", "sudo jetson_clocks"]),
        (boards.AGX_ORIN, []),
        (
            {**boards.AGX_ORIN, **boards.modes(0, "15W", "25W", "MAXN_SUPER", "7W")},
            ["sudo nvpmodel -m 2", "sudo jetson_clocks"],
        ),
        (boards.LAPTOP, []),
    ],
)
def test_commands_for_full_speed(machine, files, commands):
    machine(files)
    assert read_speed().full_speed_commands == commands
