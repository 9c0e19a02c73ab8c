"""docker/jetson.sh on each JetPack's host files, against a `docker` that only records."""

import csv
import os
import pty
import signal
import stat
import subprocess
import time

import pytest

from tests.support import boards
from tests.support.needs import ROOT

SCRIPT = ROOT / "docker/jetson.sh"
CSV_FOLDER = "etc/nvidia-container-runtime/host-files-for-container.d/"
JETPACK4_HOST = {
    **{f"{CSV_FOLDER}{name}.csv": "" for name in ("cuda", "cudnn", "tensorrt")},
    "usr/local/cuda-10.2/bin/nvcc": "",
    "usr/lib/python3.6/dist-packages/tensorrt/__init__.py": "",
}
DLA_COMPILER = "usr/lib/aarch64-linux-gnu/nvidia/libnvdla_compiler.so"
AWKWARD_OPTIONS = ["--source", "rtsp://me:p$ss w'rd%@cam/1?a=1&b=2", "--output", 'é "x";\n`id` *.jsonl', ""]


class Host:
    def __init__(self, folder):
        self.root, self.state, self.workdir = folder / "root", folder / "state", folder / 'my, "own": clips'
        for path in (self.state / "calls", self.workdir, folder / "bin", self.root / "etc/systemd/system"):
            path.mkdir(parents=True)
        boards.write_files(
            self.root, {**boards.TX2, **JETPACK4_HOST, "tmp/argus_socket": "", "home/me/x": ""}
        )
        for name in ("docker", "systemctl"):
            (folder / "bin" / name).symlink_to(ROOT / "tests/docker/recorder.sh")
        (folder / "bin/sleep").write_text("#!/bin/sh\nexec /bin/sleep 0.05\n")
        (folder / "bin/sleep").chmod(0o755)
        self.answer(runtimes='{"nvidia":{},"runc":{}}', image="", health="starting", exit="0")
        self.environment = {
            "PATH": f"{folder / 'bin'}:/usr/bin:/bin",
            "STATE": str(self.state),
            "JETSON_ROOT": str(self.root),
        }

    def answer(self, **files):
        for name, text in files.items():
            if text is None:
                (self.state / name).unlink()
            else:
                (self.state / "new").write_text(text)
                (self.state / "new").replace(self.state / name)

    def set_release(self, l4t):
        major, revision = l4t.split(".", 1)
        (self.root / "etc/nv_tegra_release").write_text(
            f"# R{major} (release), REVISION: {revision}, GCID: 1\n"
        )

    def run(self, *arguments, **environment):
        environment = {**self.environment, **environment}
        return subprocess.run(
            [SCRIPT, *arguments],
            cwd=self.workdir,
            env=environment,
            capture_output=True,
            text=True,
            timeout=60,
        )

    def calls(self, *start):
        calls = [path.read_text().split("\0")[:-1] for path in sorted((self.state / "calls").iterdir())]
        return [call for call in calls if call[: len(start)] == list(start)]

    def container(self):
        """The one `docker run`: its options, and the command after the image."""
        (call,) = self.calls("docker", "run")
        image = next(index for index, word in enumerate(call) if word.startswith("yolov7sd:"))
        return call[2:image], call[image + 1 :]


@pytest.fixture
def host(tmp_path):
    host = Host(tmp_path)
    yield host
    host.answer(exit="0")


def values(options, name):
    return [options[index + 1] for index, word in enumerate(options) if word == name]


def mounts(options):
    """{target: whether it is writable}"""
    rows = [
        dict(field.partition("=")[::2] for field in row) for row in csv.reader(values(options, "--mount"))
    ]
    assert all(os.path.exists(row["source"]) for row in rows)
    assert len({row["target"] for row in rows}) == len(rows), "Docker refuses a repeated target"
    return {row["target"]: "readonly" not in row for row in rows}


def wait_for(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


@pytest.mark.parametrize(
    "l4t, base",
    [
        ("32.7.1", "l4t-base:r32.7.1"),
        ("32.7.6", "l4t-base:r32.7.1"),
        ("35.2.1", "l4t-jetpack:r35.2.1"),
        ("35.3.1", "l4t-jetpack:r35.3.1"),
        ("35.6.0", "l4t-jetpack:r35.4.1"),
        ("36.3.0", "l4t-jetpack:r36.3.0"),
        ("36.4.3", "l4t-jetpack:r36.4.0"),
    ],
)
def test_the_first_run_builds_this_jetpacks_image_and_the_second_does_not(host, l4t, base):
    host.set_release(l4t)
    boards.write_files(host.root, {DLA_COMPILER: ""})
    host.answer(image=None)
    results = [host.run("run", "--output", "-") for _ in range(2)]
    assert [(result.returncode, result.stdout) for result in results] == [(0, "")] * 2
    (build,) = host.calls("docker", "build")
    assert values(build, "--build-arg") == ["BASE_IMAGE=nvcr.io/nvidia/" + base]
    assert (values(build, "--file"), build[-1]) == ([str(ROOT / "jetson.Dockerfile")], str(ROOT))
    for run in host.calls("docker", "run"):
        assert values(run, "--runtime") == ["nvidia"]
        assert run[-5:] == [*values(build, "--tag"), "yolov7sd", "run", "--output", "-"]


@pytest.mark.parametrize(
    "l4t, cure", [("32.6.1", "flash"), ("28.2.1", "flash"), ("35.1.0", "flash"), ("38.2.0", "Without Docker")]
)
def test_other_releases_are_refused(host, l4t, cure):
    host.set_release(l4t)
    result = host.run("image")
    assert (result.returncode, host.calls()) == (1, [])
    assert l4t in result.stderr
    assert cure in result.stderr


@pytest.mark.parametrize(
    "missing, cure",
    [("etc/nv_tegra_release", "not a Jetson"), (CSV_FOLDER + "tensorrt.csv", "install nvidia-jetpack")],
)
def test_a_missing_part_of_the_host_is_named(host, missing, cure):
    (host.root / missing).unlink()
    result = host.run("doctor")
    assert (result.returncode, host.calls("docker", "run")) == (1, [])
    assert missing in result.stderr
    assert cure in result.stderr


@pytest.mark.parametrize("l4t, asked", [("32.7.4", True), ("35.4.1", False)])
def test_an_upgraded_runtime_is_asked_for_the_hosts_cuda_on_jetpack_4_only(host, l4t, asked):
    host.set_release(l4t)
    boards.write_files(host.root, {"usr/bin/nvidia-ctk": ""})
    assert host.run("doctor").returncode == 0
    assert ("NVIDIA_REQUIRE_JETPACK=csv-mounts=all" in values(host.container()[0], "--env")) is asked


def test_jetpack_6_gets_the_library_without_which_tensorrt_does_not_load(host):
    host.set_release("36.4.3")
    assert "install nvidia-l4t-dla-compiler" in host.run("run").stderr
    boards.write_files(host.root, {DLA_COMPILER: ""})
    assert host.run("run").returncode == 0
    assert "/" + DLA_COMPILER in mounts(host.container()[0])


@pytest.mark.parametrize(
    "answer, cure",
    [
        ('{"runc":{}}', "nvidia-container"),
        ("Got permission denied while trying to connect", "usermod -aG docker"),
        ("Cannot connect to the Docker daemon", "systemctl start docker"),
    ],
)
def test_docker_trouble_gets_its_cure(host, answer, cure):
    host.answer(runtimes=answer)
    result = host.run("run")
    assert (result.returncode, host.calls("docker", "run")) == (1, [])
    assert cure in result.stderr


def test_the_container_gets_cameras_board_files_and_a_lasting_cache(host):
    boards.write_files(host.root, {"dev/video0": "", "dev/video12": ""})
    host.answer(exit="3")
    assert host.run("bench", *AWKWARD_OPTIONS).returncode == 3
    options, command = host.container()
    assert command == ["yolov7sd", "bench", *AWKWARD_OPTIONS]
    assert values(options, "--device") == ["/dev/video0", "/dev/video12"]
    assert values(options, "--volume") == ["yolov7sd-cache:/cache"]
    assert values(options, "--env") == ["YOLOV7SD_BOARD_MODEL=quill"]
    assert values(options, "--workdir") == [str(host.workdir)]
    assert mounts(options) == {
        str(host.workdir): True,
        "/tmp": True,
        "/home": False,
        "/etc/nv_tegra_release": False,
        "/etc/nvpmodel.conf": False,
        "/var/lib/nvpmodel": False,
    }
    assert "--read-only" in options
    assert not {"--privileged", "--tty", "--publish"} & set(options)


def test_a_shared_folder_can_be_the_current_one(host):
    host.workdir = "/home"
    assert host.run("run").returncode == 0
    assert mounts(host.container()[0])["/home"] is True


def test_a_folder_that_would_hide_the_image_is_refused(host):
    host.workdir = "/"
    assert "another folder" in host.run("run").stderr
    assert host.calls("docker", "run") == []


@pytest.mark.parametrize("display, shared", [(":0", True), ("localhost:10.0", False)])
def test_only_the_boards_own_display_is_shared(host, tmp_path, display, shared):
    (tmp_path / ".Xauthority").touch()
    host.run("run", DISPLAY=display, HOME=str(tmp_path))
    options, _ = host.container()
    assert ("DISPLAY" in values(options, "--env")) is shared
    assert ("/run/Xauthority" in mounts(options)) is shared


def test_a_terminal_is_passed_on(host):
    leader, follower = pty.openpty()
    streams = {"stdin": follower, "stdout": follower, "stderr": follower}
    subprocess.run([SCRIPT, "shell"], cwd=host.workdir, env=host.environment, timeout=60, **streams)
    os.close(leader)
    os.close(follower)
    options, command = host.container()
    assert {"--interactive", "--tty"} <= set(options)
    assert command == ["bash"]


def test_an_unknown_command_is_a_usage_error(host):
    result = host.run("start")
    assert (result.returncode, host.calls()) == (2, [])
    assert "usage:" in result.stderr


@pytest.fixture
def service(host):
    """The installed service, started as systemd would: elsewhere, with none of the user's variables."""
    assert host.run("enable", *AWKWARD_OPTIONS, YOLOV7SD_TOKEN="s3 'cret").returncode == 0
    host.answer(exit=None)
    with subprocess.Popen(
        ["bash", host.root / "etc/yolov7sd/start"], cwd="/", env=host.environment
    ) as process:
        try:
            wait_for((host.state / "started").exists)
            yield process
        finally:
            host.answer(exit="0")


def test_the_service_runs_what_was_asked_and_keeps_secrets(host, service):
    options, command = host.container()
    assert command == ["yolov7sd", "run", *AWKWARD_OPTIONS, "--heartbeat", "/run/yolov7sd/heartbeat"]
    assert "--no-healthcheck" not in options
    assert values(options, "--tmpfs") == ["/run/yolov7sd"]
    assert values(options, "--workdir") == [str(host.workdir)]
    assert "YOLOV7SD_TOKEN" in values(options, "--env")
    assert "YOLOV7SD_TOKEN=s3 'cret" in (host.state / "environment").read_text().split("\0")
    assert stat.S_IMODE((host.root / "etc/yolov7sd/start").stat().st_mode) == 0o600
    assert [call[1] for call in host.calls("systemctl")] == ["daemon-reload", "enable", "restart"]


def test_the_service_waits_out_a_slow_start_and_fails_when_frames_stop(host, service):
    wait_for(lambda: len(host.calls("docker", "inspect")) >= 3)
    assert service.poll() is None
    host.answer(health="unhealthy")
    assert service.wait(60) == 1
    assert host.calls("docker", "stop") == [["docker", "stop", "yolov7sd"]]
    assert host.calls("systemctl", "try-restart") == [["systemctl", "try-restart", "nvargus-daemon"]]


@pytest.mark.parametrize("status", [0, 137])
def test_the_service_ends_as_the_program_did(host, service, status):
    host.answer(exit=str(status))
    assert service.wait(60) == status


def test_stopping_the_service_stops_the_container(host, service):
    wait_for(lambda: host.calls("docker", "inspect"))
    service.send_signal(signal.SIGTERM)
    assert service.wait(60) == 0
    assert host.calls("docker", "stop") == [["docker", "stop", "yolov7sd"]]


def test_disable_removes_what_enable_installed(host):
    before = {path for path in host.root.rglob("*") if path.is_file()}
    host.run("enable")
    assert (host.root / "etc/systemd/system/yolov7sd.service").is_file()
    assert host.run("disable").returncode == 0
    assert host.calls("systemctl", "disable") == [["systemctl", "disable", "--now", "yolov7sd"]]
    assert {path for path in host.root.rglob("*") if path.is_file()} == before
