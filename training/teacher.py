"""Distillation from a pretrained vision transformer, for datasets too small to learn good features from.

The teacher sees each picture once. Its features then follow the pixels through the augmentation, as boxes
do, so it costs nothing per step. The student learns to predict them through layers that are not saved.
"""

import hashlib
from pathlib import Path

import cv2
import numpy as np
import platformdirs
import torch
from torch import Tensor
from torch.nn import functional
from tqdm import tqdm

from edge.errors import UserError
from edge.files import atomic_path
from networks.errors import brief
from networks.layers import Concat, Conv, Upsample
from networks.network import Network, Node
from training.augment import GUIDE_STRIDE
from training.hardware import Hardware
from training.pictures import Pictures

FEATURES = 96  # principal components kept
PATCHES = 24  # along a picture's longer side
PICTURES_FOR_COMPONENTS = 200
_MEAN, _STD = np.array([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]], np.float32)  # ImageNet's, RGB


def teacher_features(teacher: str, pictures: Pictures, hardware: Hardware) -> list[np.ndarray]:
    """float16 [rows, columns, FEATURES] for each picture, cached by the teacher and the pixels."""
    digest = hashlib.sha256(f"{teacher} {FEATURES} {PATCHES}".encode())
    for file in sorted(Path(teacher).glob("*.safetensors")):  # a folder's weights can change under its name
        digest.update(file.read_bytes())
    for index in range(len(pictures)):
        digest.update(pictures[index].tobytes())
    path = platformdirs.user_cache_path("yolov7sd") / "teachers" / f"{digest.hexdigest()[:32]}.npz"
    if not path.exists():
        with atomic_path(path) as scratch:
            np.savez(scratch, *_extract(teacher, pictures, hardware))
    with np.load(path) as stored:
        return [stored[f"arr_{index}"] for index in range(len(pictures))]


@torch.no_grad()
def _extract(teacher: str, pictures: Pictures, hardware: Hardware) -> list[np.ndarray]:
    from transformers import AutoModel

    try:
        model = AutoModel.from_pretrained(teacher, use_safetensors=True)
    except (OSError, ValueError) as error:
        raise UserError(f"cannot load the teacher {teacher} ({brief(error)})") from error
    if not model.config.model_type.startswith("dinov2"):
        raise UserError(f"{teacher} is a {model.config.model_type} model; the teacher must be a DINOv2")
    dtype = hardware.dtype if hardware.dtype == torch.bfloat16 else torch.float32
    model = model.to(hardware.device, dtype).eval()

    def tokens(index: int) -> Tensor:
        columns, rows = np.maximum(
            1, np.round(pictures.sizes_wh[index] / pictures.sizes_wh[index].max() * PATCHES)
        )
        size_wh = int(columns) * model.config.patch_size, int(rows) * model.config.patch_size
        rgb = (cv2.resize(pictures[index], size_wh)[..., ::-1] / np.float32(255) - _MEAN) / _STD
        hidden = model(
            torch.from_numpy(rgb).permute(2, 0, 1)[None].to(hardware.device, dtype)
        ).last_hidden_state
        return hidden[0, -int(rows * columns) :].float().view(int(rows), int(columns), -1)

    spread = range(0, len(pictures), len(pictures) // PICTURES_FOR_COMPONENTS + 1)
    sample = torch.cat([tokens(index).flatten(0, 1) for index in spread])
    variances, components = torch.linalg.eigh(sample.T.cov())
    # Half-way whitening keeps the few largest components, mostly background, from being all that is learned.
    projection = components[:, -FEATURES:] * variances[-FEATURES:].clamp(1e-6) ** -0.25
    mean = sample.mean(0)
    return [
        functional.normalize((tokens(index) - mean) @ projection, dim=2).half().cpu().numpy()
        for index in tqdm(range(len(pictures)), "asking the teacher", leave=False, disable=None)
    ]


def with_feature_output(network: Network) -> Network:
    """A network on the same layers with one more output, at GUIDE_STRIDE, which predicts the features."""
    readers = {node.name: node for node in network.nodes}
    heads = [
        readers[network.outputs[network.strides.index(stride)]] for stride in (GUIDE_STRIDE, 2 * GUIDE_STRIDE)
    ]
    # Tap what the heads read, so that the heads themselves stay free for detection.
    middle, coarse = (readers[head.inputs[0]] for head in heads)
    channels = sum(node.layer.arguments()["in_channels"] for node in (middle, coarse))
    added = [
        Node("guide_upsample", Upsample(), coarse.inputs),
        Node("guide_concat", Concat(), (*middle.inputs, "guide_upsample")),
        Node("guide_hidden", Conv(channels, 192), ("guide_concat",)),
        Node("guide", Conv(192, FEATURES, activation=None, norm=False), ("guide_hidden",)),
    ]
    return network.rewired([*network.nodes, *added], [*network.outputs, "guide"])


def feature_loss(predicted: Tensor, guides: Tensor) -> Tensor:
    """Mean cosine distance over the cells that show a picture. `guides` are unit vectors or zero."""
    similarity = (functional.normalize(predicted.permute(0, 2, 3, 1).float(), dim=3) * guides).sum()
    return 1 - similarity / guides.square().sum().clamp(1)
