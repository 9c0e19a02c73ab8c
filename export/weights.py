"""The one way in for weights that a user names."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import torch

from edge.errors import UserError
from edge.images import read_image
from edge.letterbox import letterbox, network_shape
from export.foreign.importer import from_onnx
from export.verify import probe_image
from networks.architectures import build_network
from networks.checkpoint import BUNDLED_FOLDER, load_checkpoint
from networks.errors import NetworkError
from networks.head import with_classes
from networks.network import Network
from networks.norms import with_batch_norm
from networks.upstream.assembler import IMPORTED
from networks.upstream.checkpoint import from_checkpoint
from networks.upstream.imagenet import from_imagenet, imagenet_weights
from networks.upstream.torch_file import is_torch_file, read_torch_file

log = logging.getLogger("yolov7sd")

DEFAULT_ARCHITECTURE = "sd"
DEFAULT_SIZE = 320
EXAMPLES_MEASURED = 32


def find_weights(name_or_path: str | Path) -> Path:
    """A file's path, or that of the bundled checkpoint of this name."""
    path = Path(name_or_path).expanduser()
    if path.is_file():
        return path
    bundled = {path.stem: path for path in BUNDLED_FOLDER.glob("*.safetensors")}
    if str(name_or_path) in bundled:
        return bundled[str(name_or_path)]
    problem = "is a folder, not a file of weights" if path.is_dir() else "does not exist"
    raise UserError(f"{path} {problem}. Give a file, or a bundled model: {', '.join(sorted(bundled))}")


def load_weights(
    name_or_path: str | Path, class_names: Sequence[str] | None = None, anchors_wh: np.ndarray | None = None
) -> Network:
    """A checkpoint or ONNX file, ours or upstream's, or a bundled model, as an FP32 network in eval mode.

    `class_names` replace the file's. `anchors_wh`, [n, 2] in pixels, serve an ONNX file that has none.
    """
    path = find_weights(name_or_path)
    network = _read(path, anchors_wh)
    if not isinstance(network, Network):
        raise UserError(
            f"{path} is an ImageNet classifier, not a detector: give it to `yolov7sd train --weights`"
        )
    own = network.anchors.view(-1, 2).numpy()
    if anchors_wh is not None and (
        anchors_wh.shape != own.shape or not np.allclose(anchors_wh, own, rtol=1e-3)
    ):
        raise UserError(f"{path} has its own anchors, and they differ from those given: leave out --anchors")
    if class_names is not None:
        if len(class_names) != len(network.class_names):
            raise UserError(
                f"{path} has {len(network.class_names)} classes, but --names gives {len(class_names)}"
            )
        network.class_names = list(class_names)
    return network


def starting_network(
    architecture: str | None,
    weights: str | None,
    class_names: Sequence[str],
    size: int | None,
    width: float = 1.0,
    examples: Sequence[Path] = (),
) -> Network:
    """What a training run begins with: fresh, a detector to fine-tune, or one on an ImageNet backbone.

    `examples` are training pictures. A few of them set the batch norm of layers that arrive without any,
    as those of a fused model do. `networks.head.has_fitted_anchors` tells whether the anchors are trained.
    """
    if not weights:
        with _as_user_error():
            return build_network(
                architecture or DEFAULT_ARCHITECTURE, class_names, size or DEFAULT_SIZE, width
            )
    path = find_weights(weights)
    source = _read(path)
    size = size or (source.trained_size if isinstance(source, Network) else DEFAULT_SIZE)
    if isinstance(source, Network):
        _refuse_reshaping(path, source, architecture, width)
        network = with_classes(source, class_names)
    else:
        with _as_user_error(f"cannot use {path}: "):
            network = from_imagenet(source, architecture or DEFAULT_ARCHITECTURE, class_names, size, width)
    network.trained_size = size
    return with_batch_norm(network, _example_images(examples, network_shape(size, max(network.strides))))


def _refuse_reshaping(path: Path, network: Network, architecture: str | None, width: float) -> None:
    own = network.architecture
    if architecture not in (None, own) and not (own == IMPORTED and str(architecture).startswith("yolov7")):
        raise UserError(f"{path} holds a {own} network, not {architecture}: leave out --arch or --weights")
    if width != 1:
        raise UserError(f"{path} sets the network's widths: leave out --width or --weights")


def _example_images(paths: Sequence[Path], size_wh: tuple[int, int]) -> Iterator[torch.Tensor]:
    if not paths:
        yield torch.from_numpy(probe_image(size_wh))
    for path in paths[:: len(paths) // EXAMPLES_MEASURED + 1]:
        yield torch.from_numpy(letterbox(read_image(path), size_wh)[0])


def _read(path: Path, anchors_wh: np.ndarray | None = None) -> Network | dict[str, torch.Tensor]:
    """A detector, or an ImageNet backbone's weights. A file's content tells its format, never its name."""
    with path.open("rb") as file:
        start = file.read(16)
    with _as_user_error(f"cannot use {path}: "):
        if start[4:9] == b"\0\0\0\0{":  # safetensors: the length of a JSON header, then the header
            network = load_checkpoint(path)
        elif is_torch_file(start):
            content = read_torch_file(path)
            if backbone := imagenet_weights(content):
                return backbone
            network = from_checkpoint(content)
        elif start.startswith(b"\x08"):  # ONNX: the tag of its first field
            network = from_onnx(path, anchors_wh)
        elif not start:
            raise NetworkError("it is empty: copy or download it again")
        elif start.startswith(b"version https:"):
            raise NetworkError("it is a Git LFS pointer: fetch the real file with `git lfs pull`")
        else:
            raise NetworkError("it is damaged, or not a checkpoint (.pt, .safetensors) or an ONNX model")
        network.check()
    return network


@contextmanager
def _as_user_error(prefix: str = "") -> Iterator[None]:
    try:
        yield
    except NetworkError as error:
        raise UserError(f"{prefix}{error}") from error
