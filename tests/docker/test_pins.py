"""Each JetPack's pins exist for aarch64 and are complete. The image installs them without resolving."""

import ast
import json
import re
import subprocess
import sys

import pytest
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from tests.support.needs import ROOT, require

# JetPack: its Python, and the minor version of its glibc.
JETPACKS = {4: ("3.6", 27), 5: ("3.8", 31), 6: ("3.10", 35)}
# What has no wheel and is built on the board, with the requirements in its setup.py.
FROM_SOURCE = {
    "pycuda==2022.1": ["pytools>=2011.2", "appdirs>=1.4.0", "mako"],
    "pycuda==2024.1.2": ["pytools>=2011.2", "platformdirs>=2.2.0", "mako"],
    "pytools==2022.1.12": [
        "platformdirs>=2.2.0",
        "numpy>=1.6.0",
        "dataclasses>=0.7",
        "typing-extensions>=4.0",
    ],
    "paho-mqtt==1.6.1": [],
}
# Merely the numpy that this wheel was built with. 1.19.4 has the same C API, and does not crash a Jetson.
WAIVED = ("onnxruntime", "numpy (>=1.19.5)")
FROM_JETPACK = {"cv2", "gi", "tensorrt"}
# Modules whose package has another name.
DISTRIBUTIONS = {"PIL": "pillow", "yaml": "pyyaml", "paho": "paho-mqtt", "google": "protobuf"}


def read_pins(jetpack):
    lines = (ROOT / f"docker/requirements/jetpack{jetpack}.txt").read_text().splitlines()
    return [line for line in lines if not line.startswith("#")]


def pip_for(jetpack, *arguments):
    python, glibc = JETPACKS[jetpack]
    platforms = ["manylinux2014", *(f"manylinux_2_{minor}" for minor in range(17, glibc + 1))]
    target = ["--python-version", python, "--implementation", "cp"]
    target += [f"--platform={platform}_aarch64" for platform in platforms]
    command = [sys.executable, "-m", "pip", *arguments, *target, "--retries", "2"]
    return subprocess.run(command, capture_output=True, text=True)


@pytest.mark.parametrize("jetpack", JETPACKS)
def test_pins_resolve_for_the_board(jetpack, tmp_path):
    pins = read_pins(jetpack)
    versions = dict(pin.split("==") for pin in pins)
    wanted = []
    for pin in FROM_SOURCE.keys() & pins:
        name, version = pin.split("==")
        listing = pip_for(jetpack, "index", "versions", name)
        require(listing.returncode == 0, "pip cannot reach its index")
        assert version in re.split(r"[,\s]+", listing.stdout)
        wanted += FROM_SOURCE[pin]

    # pip would judge Python versions and markers by this machine, so both are checked here.
    options = ["--quiet", "--dry-run", "--report=-", "--no-deps", "--ignore-requires-python"]
    wheels = [pin for pin in pins if pin not in FROM_SOURCE]
    result = pip_for(jetpack, "install", *options, "--only-binary=:all:", "--target", tmp_path, *wheels)
    assert result.returncode == 0, result.stderr
    python = JETPACKS[jetpack][0]
    for wheel in json.loads(result.stdout)["install"]:
        metadata = wheel["metadata"]
        assert python + ".9" in SpecifierSet(metadata.get("requires_python", "")), metadata["name"]
        wanted += [text for text in metadata.get("requires_dist", []) if (metadata["name"], text) != WAIVED]

    board = {"python_version": python, "python_full_version": python + ".9", "extra": ""}
    board |= {"platform_machine": "aarch64", "platform_system": "Linux", "sys_platform": "linux"}
    for requirement in map(Requirement, wanted):
        if not requirement.marker or requirement.marker.evaluate(board):
            assert versions[canonicalize_name(requirement.name)] in requirement.specifier, requirement


def modules_that_edge_imports():
    names = set()
    for path in [ROOT / "yolov7sd.py", *(ROOT / "edge").rglob("*.py")]:
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                names |= {alias.name for alias in node.names}
            elif isinstance(node, ast.ImportFrom) and node.level == 0:
                names.add(node.module)
    return {name.split(".")[0] for name in names} - {"edge", *sys.stdlib_module_names}


@pytest.mark.parametrize("jetpack", JETPACKS)
def test_pins_hold_all_that_edge_imports_and_nothing_that_hides_jetpacks(jetpack):
    needed = {canonicalize_name(DISTRIBUTIONS.get(name, name)) for name in modules_that_edge_imports()}
    pinned = {pin.split("==")[0] for pin in read_pins(jetpack)}
    assert needed - pinned <= FROM_JETPACK
    assert not [name for name in pinned if re.match("opencv|tensorrt|torch|pygobject", name)]
