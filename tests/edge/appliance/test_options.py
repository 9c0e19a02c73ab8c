import argparse

import pytest
from hypothesis import given
from hypothesis import strategies as st

from edge.errors import UserError
from edge.run_options import add_run_arguments, parse_bytes, resolve_options
from edge.sources.source import Request, Settings

CONFIG = """\
model: airplanes
size: 640x384
conf: 0.4
max-det: 50
token: 0123
quiet: yes
flip: 180
source:
  - 0
  - {url: "rtsp://cam/1", name: Tür, fps: 5}
output: ["-", out.mp4]
max_disk: 2 GB
classes: [no, "cat, wild"]
class_conf: {no: 0.6}
heartbeat:
"""


def options_from(*arguments):
    parser = argparse.ArgumentParser()
    add_run_arguments(parser)
    return resolve_options(parser.parse_args(list(map(str, arguments))))


@pytest.fixture
def config(tmp_path):
    def write(text, encoding="utf-8"):
        (tmp_path / "c.yaml").write_bytes(text.encode(encoding))
        return tmp_path / "c.yaml"

    return write


@pytest.mark.parametrize("encoding, newline", [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n")])
def test_every_kind_of_value_comes_from_yaml(config, encoding, newline):
    options = options_from("--config", config(CONFIG.replace("\n", newline), encoding))
    assert (options.model, options.size, options.conf, options.max_det) == ("airplanes", (640, 384), 0.4, 50)
    assert (options.token, options.quiet, options.heartbeat, options.iou) == ("0123", True, None, 0.45)
    assert options.source == [
        Request("0", Settings(flip="180")),
        Request("rtsp://cam/1", Settings(fps=5, flip="180"), "Tür"),
    ]
    assert (options.output, options.max_disk) == (["-", "out.mp4"], 2 * 10**9)
    assert (options.classes, options.class_conf) == (["no", "cat, wild"], [("no", 0.6)])


def test_the_command_line_wins_even_with_a_default_value(config):
    options = options_from("--conf", 0.25, "--config", config(CONFIG), "--output", "none", "--fps", 2)
    assert (options.conf, options.output, options.max_det) == (0.25, ["none"], 50)
    assert [request.settings.fps for request in options.source] == [2, 2]


def test_lists_may_be_repeated_spaced_or_joined_by_commas():
    options = options_from(
        "--source", 0, 1, "--source", 2, "--classes", "a, b", "c", "--class-conf", "a=0.5,b=1"
    )
    assert [request.text for request in options.source] == ["0", "1", "2"]
    assert (options.classes, options.class_conf) == (["a", "b", "c"], [("a", 0.5), ("b", 1.0)])


@pytest.mark.parametrize(
    "text, message",
    [
        ("source: 0\nconfidence: 0.5", "line 2: unknown option 'confidence'; did you mean 'conf'"),
        ("max_frame: 5", "did you mean 'max_frames'"),
        ("source:\n  - {url: a, widht: 5}", "did you mean 'width'"),
        ("source: {name: door}", "needs a line such as `url"),
        ("source: a\nsource: b", "line 2: source is given twice"),
        ("conf: 0,5", "write decimals with a point"),
        ("conf: [1]", "expected one value"),
        ("flip: left", "expected one of none, horizontal"),
        ("width: -3", "above 0"),
        ("output:\n  - -", 'standard output is "-"'),
        ("conf:0.5", "with a space after the colon"),
        ("source: [rtsp://a:hunter2@cam\n\tconf: 1", "not valid YAML"),
        ("source: &a [*a]", "expected one value"),
        pytest.param("#" * 300000, "too large", id="large"),
    ],
)
def test_mistakes_in_yaml_name_the_line_and_the_cause(config, text, message):
    with pytest.raises(UserError, match=message) as error:
        options_from("--config", config(text))
    assert "hunter2" not in str(error.value)


@pytest.mark.parametrize(
    "arguments", [["--max-frames", "0"], ["--fps", "nan"], ["rtsp://a:hunter2@cam"], ["--max-disk", "5"]]
)
def test_a_usage_mistake_is_one_line(capsys, arguments):
    with pytest.raises(SystemExit, match="2"):
        options_from(*arguments)
    (line,) = capsys.readouterr().err.splitlines()
    assert line.startswith("error: ") and "hunter2" not in line


@given(st.integers(1, 9999), st.sampled_from([("M", 10**6), (" MB", 10**6), ("gb", 10**9), ("GiB", 2**30)]))
def test_disk_sizes(number, unit):
    assert parse_bytes(str(number) + unit[0]) == number * unit[1]
