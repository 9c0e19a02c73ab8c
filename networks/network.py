"""A detector as a flat list of layers, which is what gets trained, saved, pruned and exported."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

import torch
from torch import Tensor, nn

from networks.errors import NetworkError, brief
from networks.layers import Convolution, ImplicitConv, Layer

IMAGE = "images"
BOX_FIELDS = 5  # x, y, w, h, objectness

Value = TypeVar("Value")


class Node(NamedTuple):
    name: str  # also the name of its output
    layer: Layer
    inputs: tuple[str, ...]  # earlier nodes, or IMAGE


def needed_nodes(nodes: Sequence[Node], outputs: Sequence[str]) -> list[Node]:
    needed = set(outputs)
    for node in reversed(nodes):
        if node.name in needed:
            needed.update(node.inputs)
    return [node for node in nodes if node.name in needed]


class Network(nn.Module):
    """Maps RGB images in 0..1, [batch, 3, height, width], to one map of raw logits for each level.

    A map is [batch, anchors * (5 + classes), height / stride, width / stride], finest level first.
    `anchors` is [levels, anchors, 2], as (w, h) in input pixels. Any outputs past the levels, such as an
    auxiliary head's, serve training only.
    """

    anchors: Tensor

    def __init__(
        self,
        nodes: Sequence[Node],
        outputs: Sequence[str],
        anchors: Tensor,
        class_names: Sequence[str],
        architecture: str,
        trained_size: int,
    ) -> None:
        super().__init__()
        self.layers = nn.ModuleDict({node.name: node.layer for node in nodes})
        self.nodes = list(nodes)
        self.outputs = list(outputs)
        self.register_buffer("anchors", anchors.float().clone())
        self.class_names = list(class_names)
        self.architecture = architecture
        self.trained_size = trained_size
        last_reader = {source: node.name for node in nodes for source in node.inputs}
        self._last_reader = {name: reader for name, reader in last_reader.items() if name not in outputs}
        views = self.fields_of_view()
        self.strides = [round(views[name][1]) for name in outputs[: len(anchors)]]

    def forward(self, images: Tensor) -> list[Tensor]:
        maps = {IMAGE: images}
        for name, layer, inputs in self.nodes:
            maps[name] = layer(*[maps[source] for source in inputs])
            for source in inputs:
                if self._last_reader.get(source) == name:
                    maps.pop(source, None)
        return [maps[name] for name in self.outputs]

    def rewired(self, nodes: Sequence[Node], outputs: Sequence[str]) -> "Network":
        """Another graph with this one's anchors and names. Layers that both have are shared, not copied."""
        return Network(nodes, outputs, self.anchors, self.class_names, self.architecture, self.trained_size)

    def for_inference(self) -> "Network":
        """The same layers in eval mode, less what only training needs: auxiliary heads, implicit layers."""
        outputs = self.outputs[: len(self.strides)]
        nodes = [
            node._replace(layer=node.layer.plain()) if isinstance(node.layer, ImplicitConv) else node
            for node in needed_nodes(self.nodes, outputs)
        ]
        return self.rewired(nodes, outputs).eval()

    @torch.no_grad()
    def check(self) -> None:
        """Raise NetworkError unless the layers, anchors and class names fit together. Call in eval mode."""
        if not self.anchors.numel() or self.anchors.shape[::2] != (len(self.strides), 2):
            raise NetworkError("it is damaged: its anchors do not fit its levels")
        if not (self.anchors.isfinite().all() and (self.anchors > 0).all()):
            raise NetworkError("its anchors are not all positive numbers")
        side, channels = max(self.strides), self.anchors.shape[1] * (BOX_FIELDS + len(self.class_names))
        try:
            shapes = [level.shape[1:] for level in self(torch.zeros(1, 3, side, side))]
        except (RuntimeError, IndexError, TypeError) as error:
            raise NetworkError(f"its layers do not fit together ({brief(error)})") from error
        wanted = [(channels, side // stride, side // stride) for stride in self.strides]
        if not self.class_names or shapes not in (wanted, wanted * 2):
            raise NetworkError("its prediction layers do not fit its anchors and classes")

    def propagate(self, image: Value, step: Callable[[Node, list[Value]], Value]) -> dict[str, Value]:
        """Carry any value through the graph: each node's comes from those of its inputs."""
        values = {IMAGE: image}
        for node in self.nodes:
            values[node.name] = step(node, [values[source] for source in node.inputs])
        return values

    def fields_of_view(self) -> dict[str, tuple[float, float]]:
        """Each node's (receptive field, stride), in input pixels."""

        def widen(node: Node, inputs: list[tuple[float, float]]) -> tuple[float, float]:
            field, stride = max(inputs)
            kernel, step = node.layer.window
            return field + (kernel - 1) * stride, stride * step

        return self.propagate((1.0, 1.0), widen)

    def cost(self, size_wh: tuple[int, int]) -> tuple[int, int]:
        """(parameters, multiply-adds for one image) once batch norm and branches are folded."""
        views = self.fields_of_view()
        parameters = multiply_adds = 0
        for name, layer, _ in self.nodes:
            if isinstance(layer, Convolution):
                weights = layer.conv.weight.numel()
                parameters += weights + layer.conv.out_channels
                multiply_adds += round(weights * size_wh[0] * size_wh[1] / views[name][1] ** 2)
        return parameters, multiply_adds
