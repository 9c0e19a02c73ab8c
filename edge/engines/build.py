"""Getting an engine for a model: from the cache if a sound one is there, otherwise by building it."""

import fcntl
import hashlib
import logging
import os
import time
from contextlib import contextmanager
from pathlib import Path
from typing import Callable, Iterator, Optional, Tuple

import onnx

from edge.cache import cache_folder, fingerprint
from edge.cuda.device import open_device
from edge.cuda.stack import Target, require_gpu
from edge.engines.child import build_in_child
from edge.engines.engine_file import EngineRecord, describe_target, read_plan, read_record, write_engine
from edge.engines.runtime import Engine
from edge.engines.tensorrt_api import open_tensorrt
from edge.errors import UserError
from edge.graph_edits import with_input_size
from edge.letterbox import Size, network_shape
from edge.model_file import ENGINE_SUFFIXES, ModelName, find_model, load_model
from edge.precision import choose_precision

log = logging.getLogger("yolov7sd")


def build_engine(
    model_path: ModelName,
    precision: Optional[str] = None,
    size: Optional[Size] = None,
    frame_wh: Optional[Tuple[int, int]] = None,
    out: Optional[Path] = None,
) -> Path:
    """Put a checked engine in the cache, and a copy at `out` if given. Returns the copy's or the cached path.

    The other arguments mean what they do to Detector, which will find this engine.
    """
    model, info = load_model(model_path)
    network_wh = network_shape(info.trained_size if size is None else size, max(info.strides), frame_wh)
    if out is not None:
        _check_destination(out, find_model(model_path))
    target = require_gpu()
    engine, record, cached = cached_engine(model, network_wh, precision, target)
    with open_device().active():
        engine.close()
    if out is not None:
        write_engine(out, read_plan(cached, record, target), record)
    log.info("The %s engine for %dx%d on %s is ready.", record.precision, *network_wh, record.built_for)
    return out or cached


def cached_engine(
    model: onnx.ModelProto,
    network_wh: Tuple[int, int],
    precision: Optional[str],
    target: Target,
    before_build: Optional[Callable[[], None]] = None,
) -> Tuple[Engine, EngineRecord, Path]:
    """The loaded engine, which the caller closes, with its record and its path in the cache."""
    model, precision = choose_precision(model, precision, "fp16", target.gpu)
    serialized = with_input_size(model, network_wh).SerializeToString()
    key = fingerprint(hashlib.sha256(serialized).hexdigest(), describe_target(target))
    path = cache_folder() / "engines" / "{}x{}-{}-{}.engine".format(*network_wh, precision, key)

    def load(report: bool) -> Optional[Tuple[Engine, EngineRecord, Path]]:
        try:
            record = read_record(path)
            return load_engine(path, record, target), record, path
        except (UserError, FileNotFoundError) as error:
            if report and path.exists():
                log.debug("%s", error)
                log.warning("The cached engine %s is damaged or stale, and will be rebuilt.", path)
            return None

    loaded = load(report=True)
    if loaded:
        return loaded
    if before_build:
        before_build()
    with _only_builder():
        loaded = load(report=False)  # the build that we waited for may have been this one
        if loaded:
            return loaded
        log.info(
            "Building the %s engine for %dx%d on %s. This happens once, and takes minutes on a Jetson.",
            precision,
            *network_wh,
            describe_target(target),
        )
        start = time.monotonic()
        plan, record = build_in_child(serialized, precision, target)
        write_engine(path, plan, record)
    log.info("Built it in %.0f s. It agrees with ONNX Runtime.", time.monotonic() - start)
    return load_engine(path, record, target), record, path


def load_engine(path: Path, record: EngineRecord, target: Target) -> Engine:
    plan = read_plan(path, record, target)
    with open_device().active():
        return Engine(open_tensorrt(), plan)


@contextmanager
def _only_builder() -> Iterator[None]:
    """Two builds at once would spoil each other's timings, and a board has memory for one."""
    try:
        cache_folder().mkdir(parents=True, exist_ok=True)
        lock = (cache_folder() / "build.lock").open("a")
    except OSError as error:
        raise UserError(
            "engines cannot be cached ({}): set XDG_CACHE_HOME to a writable folder".format(error)
        ) from error
    with lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            log.info("Waiting for another engine build to finish.")
            fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def _check_destination(out: Path, model: Path) -> None:
    """Refuse a bad `--out` now, not after minutes of building."""
    if out.is_dir():
        raise UserError("{} is a folder: give a file, such as {}".format(out, out / (model.stem + ".engine")))
    if out.suffix.lower() not in ENGINE_SUFFIXES or out.resolve() == model.resolve():
        raise UserError(
            "{} is not an engine's name, which ends in one of {}".format(out, ", ".join(ENGINE_SUFFIXES))
        )
    out.parent.mkdir(parents=True, exist_ok=True)
    if not os.access(str(out.parent), os.W_OK):
        raise UserError("the folder {} is not writable".format(out.parent))
