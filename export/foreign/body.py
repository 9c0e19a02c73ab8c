"""The layers of an ONNX graph, from the picture to the prediction maps, as our own."""

from collections.abc import Sequence

import numpy as np
import onnx
import torch
from torch import Tensor

from export.foreign.graph import Graph, attributes
from networks.builder import Feature
from networks.layers import RELU, SILU, leaky
from networks.upstream.assembler import Assembler, Unsupported, Window

REORG_OFFSETS = [{2: 0, 3: 0}, {2: 1, 3: 0}, {2: 0, 3: 1}, {2: 1, 3: 1}]  # axis: first index


def read_body(graph: Graph, maps: Sequence[str], image: np.ndarray) -> tuple[Assembler, list[Feature]]:
    """`maps` names the last tensors to read, and `image` is any input that the graph accepts."""
    nodes = [node for node in graph.upstream_of(maps) if graph.live.intersection(node.output)]
    reader = _Reader(graph, graph.constants(nodes, image))
    for node in nodes:
        reader.read(node)
    return reader.net, [reader.feature(name) for name in maps]


class _Reader:
    def __init__(self, graph: Graph, constants: dict[str, np.ndarray]) -> None:
        self.graph, self.constants = graph, constants
        self.net = Assembler()
        self.features = {graph.inputs[0].name: self.net.image}

    def feature(self, name: str) -> Feature:
        if name not in self.features:
            raise Unsupported(f"the operator {self.graph.producer[name].op_type} on its own")
        return self.features[name]

    def read(self, node: onnx.NodeProto) -> None:
        """Activations, slices and implicit layers are read along with the node that they belong to."""
        net, settings = self.net, attributes(node)
        match node.op_type:
            case "Conv":
                self._convolution(node)
                return
            case "LeakyRelu" | "Relu" | "Sigmoid" | "Mul" | "Slice":
                return
            case "Add" if self._constant_operand(node) is not None:
                return
            case "Add":
                result = net.sum(*map(self.feature, node.input))
            case "Concat" if settings["axis"] in (1, -3):
                result = self._concat(list(node.input))
            case "MaxPool":
                result = net.pool(self.feature(node.input[0]), _window(node, settings["kernel_shape"]))
            case "Resize" | "Upsample":
                # Given as sizes, the factor is taken to be 2; the comparison with the graph confirms it.
                scales = [self.constants[name] for name in node.input[1:3] if name][-1:]
                factors = scales[0][2:].tolist() if scales and len(scales[0]) == 4 else [2]
                mode = settings.get("mode", b"nearest").decode()
                result = net.enlarge(self.feature(node.input[0]), mode, factors)
            case "Gather" if settings.get("axis") == 1:
                result = net.gather(self.feature(node.input[0]), self.constants[node.input[1]].tolist())
            case "Identity":
                result = self.feature(node.input[0])
            case _:
                raise Unsupported(f"the operator {node.op_type}")
        self.features[node.output[0]] = result

    def _tensor(self, name: str) -> Tensor:
        return torch.from_numpy(self.constants[name].astype(np.float64))

    def _constant_operand(self, node: onnx.NodeProto) -> Tensor | None:
        return next((self._tensor(name).flatten() for name in node.input if name in self.constants), None)

    def _convolution(self, node: onnx.NodeProto) -> None:
        source, weight, end = node.input[0], self._tensor(node.input[1]), node.output[0]
        bias = self._tensor(node.input[2]) if any(node.input[2:]) else weight.new_zeros(len(weight))
        kernel, stride = _window(node, weight.shape[2:]).square("a convolution")

        # Exports from before upstream fused its head keep the implicit layers around each prediction.
        before, after = self.graph.producer.get(source), self.graph.readers[end]
        shift = self._constant_operand(before) if before and before.op_type == "Add" else None
        if before and shift is not None and kernel == 1:
            source = next(name for name in before.input if name in self.graph.live)
            bias = bias + weight.flatten(1) @ shift
        gain = self._constant_operand(after[0]) if [reader.op_type for reader in after] == ["Mul"] else None
        if gain is not None:
            weight, bias, end = weight * gain[:, None, None, None], bias * gain, after[0].output[0]

        activation, end = self._activation(end)
        with self.net.scope("graph"):
            self.features[end] = self.net.convolution(
                self.feature(source),
                weight,
                bias,
                stride=stride,
                groups=attributes(node).get("group", 1),
                activation=activation,
            )

    def _activation(self, linear: str) -> tuple[str | None, str]:
        """The activation that follows a tensor, and the name of its result."""
        readers = self.graph.readers[linear]
        match [reader.op_type for reader in readers]:
            case ["LeakyRelu"]:
                return leaky(attributes(readers[0]).get("alpha", 0.01)), readers[0].output[0]
            case ["Relu"]:
                return RELU, readers[0].output[0]
            case ["Sigmoid", "Mul"] if readers[0].output[0] in readers[1].input:
                return SILU, readers[1].output[0]
        return None, linear

    def _concat(self, names: list[str]) -> Feature:
        """A ReOrg is four slices in a row. The exporter may have merged its join into a larger one."""
        parts = []
        while names:
            sources, offsets = zip(*map(self._every_second_pixel, names[:4]), strict=True)
            is_reorg = len(set(sources)) == 1 and list(offsets) == REORG_OFFSETS
            parts.append(self.net.reorg(self.feature(sources[0])) if is_reorg else self.feature(names[0]))
            names = names[4 if is_reorg else 1 :]
        return self.net.concat(*parts) if len(parts) > 1 else parts[0]

    def _every_second_pixel(self, name: str) -> tuple[str, dict[int, int]]:
        """The tensor that `name` was sliced from with a step of 2, and the first index on each axis."""
        offsets: dict[int, int] = {}
        while (node := self.graph.producer.get(name)) and node.op_type == "Slice" and len(node.input) == 5:
            starts, _, axes, steps = (self.constants[operand].tolist() for operand in node.input[1:])
            if set(steps) != {2}:
                break
            offsets |= {axis % 4: start for axis, start in zip(axes, starts, strict=True)}
            name = node.input[0]
        return name, offsets


def _window(node: onnx.NodeProto, kernel: Sequence[int]) -> Window:
    settings = attributes(node)
    return Window(
        list(kernel), settings.get("strides", 1), settings.get("pads", 0), settings.get("dilations", 1)
    )
