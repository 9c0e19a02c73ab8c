"""An engine on disk: a plain plan that trtexec loads, and what we know about it in a JSON file beside it."""

import hashlib
import json
from pathlib import Path
from typing import NamedTuple, Tuple

from edge.cuda.stack import Target
from edge.errors import UserError
from edge.files import atomic_path
from edge.model_file import ENGINE_SUFFIXES
from edge.model_info import ModelInfo

_REBUILD = "Build it on this machine with: yolov7sd build MODEL.onnx --out {}"


class EngineRecord(NamedTuple):
    info: ModelInfo
    network_wh: Tuple[int, int]
    precision: str
    built_for: str  # see describe_target
    plan_sha256: str
    disagreement: float  # with ONNX Runtime, as check.py measures it


def describe_target(target: Target) -> str:
    return "{0.name} (sm_{0.capability[0]}{0.capability[1]}) with TensorRT {1}".format(*target)


def record_path(engine: Path) -> Path:
    return engine.with_name(engine.name + ".json")


def is_engine(path: Path) -> bool:
    suffix = path.suffix.lower()
    return suffix in ENGINE_SUFFIXES or (suffix != ".onnx" and record_path(path).is_file())


def write_engine(path: Path, plan: bytes, record: EngineRecord) -> None:
    """If a crash parts the two files, the checksum shows it."""
    fields = dict(record._asdict(), info=json.loads(record.info.to_json()))
    with atomic_path(record_path(path)) as record_scratch, atomic_path(path) as plan_scratch:
        plan_scratch.write_bytes(plan)
        record_scratch.write_text(json.dumps(fields, indent=2) + "\n", encoding="utf-8")


def read_record(engine: Path) -> EngineRecord:
    path = record_path(engine)
    if not path.is_file():
        raise UserError(
            "{} has no {} beside it to give its classes and anchors. Copy that too, if yolov7sd built the "
            "engine. Otherwise convert the model with `yolov7sd export` and give the ONNX file".format(
                engine, path.name
            )
        )
    try:
        fields = json.loads(path.read_bytes())
        width, height = fields["network_wh"]
        return EngineRecord(
            ModelInfo.from_json(json.dumps(fields["info"])),
            (int(width), int(height)),
            str(fields["precision"]),
            str(fields["built_for"]),
            str(fields["plan_sha256"]),
            float(fields["disagreement"]),
        )
    except (KeyError, TypeError, ValueError) as error:
        raise UserError("{} is damaged ({!r}). {}".format(path, error, _REBUILD.format(engine))) from error


def read_plan(engine: Path, record: EngineRecord, target: Target) -> bytes:
    """The plan, provided that it is whole and was built for `target`."""
    if record.built_for != describe_target(target):
        raise UserError(
            "{} was built for {}, and this is {}. "
            "An engine runs only on the GPU and TensorRT that built it. {}".format(
                engine, record.built_for, describe_target(target), _REBUILD.format(engine)
            )
        )
    plan = engine.read_bytes()
    if hashlib.sha256(plan).hexdigest() != record.plan_sha256:
        raise UserError(
            "{} was cut short or changed after it was built. {}".format(engine, _REBUILD.format(engine))
        )
    return plan
