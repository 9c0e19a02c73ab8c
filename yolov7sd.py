"""The `yolov7sd` command and the public Python names. Runs on Python 3.6."""

import argparse
import importlib.util
import sys
from types import ModuleType
from typing import TYPE_CHECKING, Any, Optional, Sequence

from edge import __version__
from edge.command import run_command
from edge.errors import InferenceError, UserError

if TYPE_CHECKING:
    from edge.decode import Detections
    from edge.detector import Detector
    from edge.picture import Picture

__all__ = ["Detections", "Detector", "InferenceError", "Picture", "UserError", "__version__", "main"]

# verb: (module, summary)
VERBS = {
    "run": ("edge.run_camera", "detect objects in cameras, streams, videos and images"),
    "train": ("training.train_command", "train or fine-tune a network"),
    "export": ("export.export_command", "turn a checkpoint or a YOLOv7 file into a verified ONNX model"),
    "calibrate": ("calibration.calibrate_command", "make an INT8 model from sample images"),
    "build": ("edge.build_command", "build a TensorRT engine for this machine"),
    "eval": ("training.eval_command", "score a model on a labelled dataset"),
    "bench": ("edge.bench_command", "measure FPS, latency, memory and power"),
    "prune": ("training.prune_command", "make a YOLOv7 network smaller, and fine-tune it"),
    "compare": ("training.compare_command", "weigh YOLOv7-SD against quantization and pruning"),
    "doctor": ("edge.doctor_command", "check this machine and say how to fix it"),
}
# Optional library: the extra that installs it.
EXTRAS = dict.fromkeys(["torch", "safetensors", "filelock", "matplotlib", "torch_pruning"], "torch")
EXTRAS["transformers"] = "teacher"
_PUBLIC_MODULES = {"Detections": "edge.decode", "Detector": "edge.detector", "Picture": "edge.picture"}


def main(argv: Optional[Sequence[str]] = None) -> int:
    arguments = list(sys.argv[1:] if argv is None else argv)
    parser = argparse.ArgumentParser(prog="yolov7sd", description="Object detection for NVIDIA Jetson.")
    parser.add_argument("--version", action="version", version=__version__)
    verbs = parser.add_subparsers(dest="verb", metavar="VERB")
    verbs.required = True
    for name, (_, summary) in VERBS.items():
        verbs.add_parser(name, help=summary)
    verb = parser.parse_args(arguments[:1]).verb
    module_name = VERBS[verb][0]
    if not module_name.startswith("edge.") and (
        sys.version_info < (3, 10) or importlib.util.find_spec(module_name.split(".")[0]) is None
    ):
        parser.exit(1, "error: run `yolov7sd {}` on a workstation, with Python 3.10+\n".format(verb))
    try:
        return run_command(importlib.import_module(module_name), "yolov7sd " + verb, arguments[1:])
    except ModuleNotFoundError as error:
        if error.name not in EXTRAS:
            raise
        message = "error: this needs {}: run `pip install '.[{}]'` in the yolov7sd checkout\n"
        parser.exit(1, message.format(error.name, EXTRAS[error.name]))


class _LazyModule(ModuleType):
    """Loads numpy and OpenCV on first use of a public name. Python 3.6 has no module `__getattr__`."""

    def __getattr__(self, name: str) -> Any:
        if name not in _PUBLIC_MODULES:
            raise AttributeError("module 'yolov7sd' has no attribute {!r}".format(name))
        return getattr(importlib.import_module(_PUBLIC_MODULES[name]), name)


sys.modules[__name__].__class__ = _LazyModule

if __name__ == "__main__":
    sys.exit(main())
