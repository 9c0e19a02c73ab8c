"""The files that jetson.Dockerfile copies, and its commands, run from a folder under real Python 3.6."""

import json
import os
import re
import shutil
import subprocess
import time

import cv2
import pytest

from tests.support.models import scene, write_model
from tests.support.needs import ROOT, path_from_environment

FINAL_STAGE = (ROOT / "jetson.Dockerfile").read_text().replace("\\\n", "").rpartition("\nFROM ")[2]


def instructions(name, text=FINAL_STAGE):
    return re.findall(rf"^{name} +(.*)", text, re.MULTILINE)


def copies(text):
    """(source, destination) for all that comes from the checkout."""
    lines = [line.split() for line in instructions("COPY", text) if not line.startswith("--from")]
    return [(source, line[-1]) for line in lines for source in line[:-1]]


class Image:
    def __init__(self, root, python):
        self.root = root
        for source, destination in copies(FINAL_STAGE):
            target = self.place(destination)
            if (ROOT / source).is_dir():
                shutil.copytree(ROOT / source, target, ignore=shutil.ignore_patterns("__pycache__"))
            else:
                os.makedirs(target, exist_ok=True)
                shutil.copy(ROOT / source, target)
        (root / "app/venv").symlink_to(python.parents[1])
        (root / "run/yolov7sd").mkdir(parents=True)
        settings = self.place(" ".join(instructions("ENV")).replace("${PATH}", "/usr/bin:/bin"))
        self.environment = dict(setting.split("=") for setting in settings.split())
        del self.environment["LD_PRELOAD"]  # aarch64 libraries
        self.environment["LC_ALL"] = "C.UTF-8"

    def place(self, text):
        return re.sub(r"(?<![\w/])/(app|cache|run)\b", lambda match: f"{self.root}{match[0]}", text)

    def run(self, *command):
        return subprocess.run(command, cwd=self.root, env=self.environment, capture_output=True, text=True)

    def command(self, instruction):
        (line,) = instructions(instruction)
        return [self.place(word) for word in json.loads(line[line.index("[") :])]


@pytest.fixture(scope="module")
def image(tmp_path_factory):
    python = path_from_environment("YOLOV7SD_PYTHON36", "the python that .ci/install-python36 makes")
    return Image(tmp_path_factory.mktemp("image"), python)


def test_all_that_is_copied_reaches_the_builder():
    allowed = re.findall(r"^!(.*)", (ROOT / ".dockerignore").read_text(), re.MULTILINE)
    for source, _ in copies((ROOT / "jetson.Dockerfile").read_text()):
        assert (ROOT / source).exists()
        assert source.split("/")[0] in allowed


def test_nothing_listens_by_default():
    assert instructions("EXPOSE") == []
    assert json.loads(instructions("CMD")[0])[2:] == ["--heartbeat", "/run/yolov7sd/heartbeat"]


def test_every_file_is_python_3_6(image):
    assert image.run("python3", "--version").stdout.startswith("Python 3.6")
    result = image.run("python3", "-m", "compileall", "-q", "app/edge", "app/yolov7sd.py")
    assert result.returncode == 0, result.stdout


@pytest.mark.parametrize("verb", ["run", "build", "bench", "doctor"])
def test_the_boards_commands_are_there(image, verb):
    result = image.run("yolov7sd", verb, "--help")
    assert result.returncode == 0, result.stderr
    assert result.stdout.startswith("usage: yolov7sd " + verb)


def test_workstation_commands_say_where_to_run_them(image):
    result = image.run("yolov7sd", "train")
    assert (result.returncode, "on a workstation" in result.stderr) == (1, True)


def test_the_entry_point_detects_and_is_healthy_only_while_frames_flow(image, tmp_path):
    health_check = image.command("HEALTHCHECK")
    assert image.run(*health_check).stdout == "no frame yet\n"

    model, picture = tmp_path / "modèle.onnx", tmp_path / "café.png"
    write_model(model, class_names=("größe",))
    cv2.imwrite(str(picture), scene(320, 240, 0))
    result = image.run(*image.command("CMD"), "--model", model, "--source", picture, "--output", "-")
    assert result.returncode == 0, result.stderr
    line = json.loads(result.stdout)
    assert (line["source"], line["detections"][0]["label"]) == (str(picture), "größe")

    heartbeat = health_check[-1]
    assert os.path.exists(heartbeat)
    for age_seconds, status in [(0, 0), (60, 1), (-3600, 1)]:
        os.utime(heartbeat, (time.time() - age_seconds,) * 2)
        assert image.run(*health_check).returncode == status
