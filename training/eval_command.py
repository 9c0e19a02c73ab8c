"""Score a model, engine or checkpoint on a dataset's val split. Classes are matched by name."""

import argparse
import logging
from pathlib import Path

from edge.detector_options import BACKENDS, add_engine_arguments
from edge.errors import UserError
from edge.files import write_json

log = logging.getLogger("yolov7sd")

CHECKPOINT_SUFFIXES = (".safetensors", ".pt", ".pth")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="an ONNX model, engine, checkpoint or bundled model")
    parser.add_argument("--data", required=True, help="a data.yaml, or a YOLO, VOC or COCO folder")
    parser.add_argument(
        "--subset", metavar="GLOB", default="*", help="score only the pictures with such a file name"
    )
    add_engine_arguments(parser)
    parser.add_argument("--backend", choices=BACKENDS, default="auto", help="as for `run`")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the scores here")


def run(args: argparse.Namespace) -> int:
    from evaluation.datasets import load_dataset
    from evaluation.scoring import score_model

    dataset = load_dataset(args.data)
    samples = dataset.val_named(args.subset)
    if Path(args.model).suffix.lower() in CHECKPOINT_SUFFIXES:
        if args.precision not in (None, "fp32") or args.backend != "auto":
            raise UserError(
                "a checkpoint is scored in torch, in FP32: export it to choose precision or backend"
            )
        from export.weights import load_weights
        from training.hardware import local_device
        from training.predict import score_network

        network = load_weights(args.model).to(local_device())
        scores = score_network(network, samples, dataset.class_names, args.size)
    else:
        options = {"size": args.size, "precision": args.precision, "backend": args.backend}
        scores = score_model(args.model, samples, dataset.class_names, **options)
    if unscored := [name for name in dataset.class_names if name not in scores.classes]:
        log.info("not scored, for want of labels or of such a class in the model: %s", ", ".join(unscored))
    print(scores.table())
    if args.json:
        write_json(args.json, scores.to_dict())
    return 0
