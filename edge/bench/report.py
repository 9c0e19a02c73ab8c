"""One report, as text, Markdown or JSON. In the table a configuration is a column."""

import json
import os
import re
from typing import Any, Dict, Iterator, List, Optional, Sequence, Tuple

from edge import __version__
from edge.board.identity import Board, describe_cpu
from edge.board.speed import read_speed

Report = Dict[str, Any]
Row = Tuple[str, Sequence[str], str]  # the label, the keys that lead to the figure, and its format

MISSING = "-"

_BOARD_ROWS: List[Row] = [
    ("Peak memory, board, MB", ("board", "peak_memory_mb"), ".0f"),
    ("Power, W", ("board", "watts"), ".1f"),
    ("Frames per joule", ("board", "frames_per_joule"), ".2f"),
    ("Hottest sensor, C", ("board", "hottest_celsius"), ".1f"),
    ("Throttling", ("board", "throttling"), ""),
    ("GPU clock, MHz", ("board", "gpu_mhz"), ".0f"),
    ("CPU clock, MHz", ("board", "cpu_mhz"), ".0f"),
]


def start_report(source_name: str, seconds: float, board: Optional[Board]) -> Report:
    """Each configuration's figures are then added to its `results`."""
    report: Report = {"version": __version__, "source": source_name, "seconds": seconds}
    report.update(cpu=describe_cpu(), board=None)
    if board:
        speed = read_speed()
        report["board"] = dict(
            board._asdict(),
            power_mode=speed.mode and speed.mode._asdict(),
            clocks_pinned=speed.clocks_pinned,
            full_speed_commands=speed.full_speed_commands,
        )
    return dict(report, results=[])


def as_json(report: Report) -> str:
    return json.dumps(report, indent=2) + "\n"


def as_text(report: Report) -> str:
    table = _table(report)
    widths = [max(map(len, column)) for column in zip(*table)]
    lines = ["  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]) for row in table]
    return _paragraphs(_heading(report), lines, _notes(report))


def as_markdown(report: Report) -> str:
    def literal(text: str) -> str:
        return re.sub(r"([\\`*_\[\]<>|&~])", r"\\\1", text)

    table = [[literal(cell) for cell in row] for row in _table(report)]
    table.insert(1, ["---"] + ["--:"] * len(report["results"]))
    lines = ["| {} |".format(" | ".join(row)) for row in table]
    heading, notes = (["- " + literal(line) for line in part(report)] for part in (_heading, _notes))
    return _paragraphs(heading, lines, notes)


def _paragraphs(*paragraphs: List[str]) -> str:
    return "\n\n".join("\n".join(lines) for lines in paragraphs if lines) + "\n"


def _heading(report: Report) -> List[str]:
    results, board = report["results"], report["board"]
    runners = sorted({"{backend} on {device}".format(**result) for result in results if not result["error"]})
    lines = ["yolov7sd {}: {}".format(report["version"], "; ".join(runners)), "CPU: " + report["cpu"]]
    if board:
        mode = "{number} ({name})".format(**board["power_mode"]) if board["power_mode"] else MISSING
        clocks = {True: "pinned", False: "not pinned", None: MISSING}[board["clocks_pinned"]]
        details = board["model"], board["jetpack"] or MISSING, mode, clocks
        lines.append("{}, JetPack {}, power mode {}, clocks {}".format(*details))
    size = next((result["picture_size"] for result in results if not result["error"]), MISSING)
    return [*lines, "Source: {}, {}".format(report["source"], size)]


def _rows(report: Report) -> Iterator[Row]:
    results = report["results"]
    yield "Model", ("model",), ""
    yield "Size", ("size",), ""
    yield "Precision", ("precision",), ""
    for label, part in (("Whole loop", "loop"), ("Network alone", "network")):
        yield label + ", FPS", (part, "fps"), ".1f"
        for percent in (50, 95, 99):
            yield "{}, p{} ms".format(label, percent), (part, "p{}_ms".format(percent)), ".2f"
    yield "Frames timed in the loop", ("loop", "frames"), "d"
    yield "Frames at once", ("loop", "frames_at_once"), "d"
    if any(_find(result, ("loop", "dropped")) is not None for result in results):
        yield "Frames dropped", ("loop", "dropped"), "d"
    for stage in {stage: None for result in results for stage in result.get("stages_ms", ())}:
        yield "Stage {}, ms".format(stage), ("stages_ms", stage), ".2f"
    yield "Peak memory, process, MB", ("peak_memory_mb",), ".0f"
    if any(result.get("gpu_memory_mb") is not None for result in results):
        yield "Memory, whole GPU, MB", ("gpu_memory_mb",), ".0f"
    if report["board"]:
        yield from _BOARD_ROWS


def _table(report: Report) -> List[List[str]]:
    def cell(value: Any, spec: str) -> str:
        if isinstance(value, list):
            return ", ".join(value) or "none"
        return MISSING if value is None else format(value, spec)

    results = report["results"]
    paths = {result["model"] for result in results}
    if len({os.path.basename(path) for path in paths}) == len(paths):  # folders would only widen the table
        results = [dict(result, model=os.path.basename(result["model"])) for result in results]
    return [
        [label, *(cell(_find(one, keys), spec) for one in results)] for label, keys, spec in _rows(report)
    ]


def _find(figures: Any, keys: Sequence[str]) -> Any:
    for key in keys:
        figures = figures.get(key) if figures else None
    return figures


def _notes(report: Report) -> List[str]:
    results, board = report["results"], report["board"]
    notes = [
        "Column {} failed: {}".format(n, one["error"]) for n, one in enumerate(results, 1) if one["error"]
    ]
    if any(_find(result, ("loop", "dropped")) == 0 for result in results):
        notes.append(
            "With no frames dropped, the loop's FPS is the camera's. A video as --source shows its limit."
        )
    if board and all(_find(result, ("board", "watts")) is None for result in results):
        notes.append("Power could not be read. On JetPack 4 only root may read it, as in the container.")
    if board and board["full_speed_commands"]:
        notes.append(
            "The board is not at full speed. On the host, run: " + " && ".join(board["full_speed_commands"])
        )
    return notes
