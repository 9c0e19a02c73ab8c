"""Checkpoints: safetensors whose metadata lists the layers. Loading one executes nothing from it."""

import json
from pathlib import Path

import safetensors
import safetensors.torch
import torch
from torch import Tensor

from networks.errors import NetworkError, brief
from networks.layers import LAYER_KINDS
from networks.network import Network, Node

FORMAT_VERSION = 1
METADATA_KEY = "yolov7sd"
BUNDLED_FOLDER = Path(__file__).parent / "pretrained"
_EXTRA = "extra/"


def save_checkpoint(
    network: Network, path: Path, *, half: bool = False, extra: dict[str, Tensor] | None = None
) -> None:
    """`half` stores convolution weights as FP16. `extra` is for `load_extra`; the network ignores it."""
    description = {
        "format_version": FORMAT_VERSION,
        "architecture": network.architecture,
        "class_names": network.class_names,
        "trained_size": network.trained_size,
        "outputs": network.outputs,
        "layers": [
            {"name": name, "kind": layer.kind, "inputs": inputs, "arguments": layer.arguments()}
            for name, layer, inputs in network.nodes
        ],
    }
    # Batch-norm statistics are a small part of the file, and can leave FP16's range.
    tensors = {
        name: tensor.half() if half and tensor.ndim == 4 else tensor
        for name, tensor in network.state_dict().items()
    }
    tensors |= {_EXTRA + name: tensor for name, tensor in (extra or {}).items()}
    packed = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    path.write_bytes(safetensors.torch.save(packed, {METADATA_KEY: json.dumps(description)}))


def load_checkpoint(path: Path) -> Network:
    """The network in FP32 on the CPU, in eval mode."""
    try:
        with safetensors.safe_open(path, "pt") as file:
            text = (file.metadata() or {}).get(METADATA_KEY)
            tensors = {
                name: file.get_tensor(name) for name in file.offset_keys() if not name.startswith(_EXTRA)
            }
        if text is None:
            raise NetworkError("it is a safetensors file, but not a yolov7sd checkpoint")
        description = json.loads(text)
        if description["format_version"] > FORMAT_VERSION:
            raise NetworkError(
                f"it has format version {description['format_version']}, and this release reads "
                f"up to {FORMAT_VERSION}: update yolov7sd"
            )
        with torch.device("meta"):  # allocate nothing on the word of the metadata alone
            nodes = [
                Node(entry["name"], LAYER_KINDS[entry["kind"]](**entry["arguments"]), tuple(entry["inputs"]))
                for entry in description["layers"]
            ]
        network = Network(
            nodes,
            description["outputs"],
            tensors["anchors"],
            description["class_names"],
            description["architecture"],
            description["trained_size"],
        )
        network.load_state_dict(tensors, assign=True)
    except NetworkError:
        raise
    except (safetensors.SafetensorError, KeyError, TypeError, ValueError, RuntimeError) as error:
        raise NetworkError(f"it is damaged or was cut short ({brief(error)})") from error
    return network.float().eval()


def load_extra(path: Path) -> dict[str, Tensor]:
    tensors = safetensors.torch.load_file(path)
    return {name.removeprefix(_EXTRA): tensor for name, tensor in tensors.items() if name.startswith(_EXTRA)}
