import configparser
import shutil
import subprocess
import sysconfig

import pytest

from edge.run_camera import SOME_INPUT_DAMAGED
from tests.support.needs import ROOT, require

SCRIPTS = ["docker/jetson.sh", "docker/make-venv.sh", "docker/healthcheck", "docker/yolov7sd"]


@pytest.mark.parametrize(
    "linter, files",
    [("hadolint", ["jetson.Dockerfile"]), ("shellcheck", [*SCRIPTS, ".ci/install-python36"])],
)
def test_linter_finds_nothing(linter, files):
    program = shutil.which(linter, path=sysconfig.get_path("scripts")) or shutil.which(linter)
    require(program, f"install {linter}")
    result = subprocess.run([program, *files], cwd=ROOT, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


def test_the_service_starts_at_boot_and_never_gives_up():
    unit = configparser.ConfigParser()
    unit.read(ROOT / "docker/yolov7sd.service")
    assert unit["Install"]["WantedBy"] == "multi-user.target"
    assert unit["Service"]["Restart"] == "on-failure"
    assert str(SOME_INPUT_DAMAGED) in unit["Service"]["RestartPreventExitStatus"].split()
    assert unit["Unit"]["StartLimitIntervalSec"] == "0"
    assert {"docker.service", "nvargus-daemon.service"} <= set(unit["Unit"]["After"].split())


def test_systemd_knows_every_setting(tmp_path):
    require(shutil.which("systemd-analyze"), "install systemd")
    shutil.copy(ROOT / "docker/yolov7sd.service", tmp_path)
    (tmp_path / "docker.service").write_text("[Service]\nExecStart=/bin/true\n")
    command = ["systemd-analyze", "verify", tmp_path / "yolov7sd.service", tmp_path / "docker.service"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert "yolov7sd.service" not in result.stderr
