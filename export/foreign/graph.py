"""Questions about an ONNX graph that someone else wrote."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import TensorProto, helper, numpy_helper

from edge.backends.onnx_runtime import open_session
from networks.errors import NetworkError, brief


def attributes(node: onnx.NodeProto) -> dict[str, Any]:
    return {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}


class Graph:
    """Tensors go by their names. One is *live* if its values depend on the picture, else a constant."""

    def __init__(self, path: Path) -> None:
        try:
            self.model = onnx.load(path, format="protobuf")
        except DecodeError as error:
            raise NetworkError("it is damaged or was cut short: copy it again") from error
        except (onnx.checker.ValidationError, OSError, ValueError) as error:
            raise NetworkError(
                f"it keeps its weights in a second file, which must be beside it ({brief(error)})"
            ) from error
        self.nodes = list(self.model.graph.node)
        self.metadata = {entry.key: entry.value for entry in self.model.metadata_props}
        self._initializers = {tensor.name: tensor for tensor in self.model.graph.initializer}
        self.inputs = [value for value in self.model.graph.input if value.name not in self._initializers]
        self.producer = {name: node for node in self.nodes for name in node.output}
        self.live = {value.name for value in self.inputs}
        self.readers: dict[str, list[onnx.NodeProto]] = defaultdict(list)  # of values, not of shapes
        for node in self.nodes:
            if node.op_type != "Shape":
                for name in self.live.intersection(node.input):
                    self.readers[name].append(node)
                    self.live.update(node.output)

    @property
    def input_shape(self) -> list[int]:
        """[batch, 3, height, width], with 0 for a free dimension."""
        tensor = self.inputs[0].type.tensor_type if len(self.inputs) == 1 else onnx.TypeProto.Tensor()
        shape = [max(dim.dim_value, 0) for dim in tensor.shape.dim]
        if tensor.elem_type != TensorProto.FLOAT or len(shape) != 4 or shape[1] not in (0, 3):
            found = ", ".join(helper.printable_value_info(value) for value in self.inputs)
            raise NetworkError(
                f"its input is {found}, where YOLOv7 has one float32 [batch, 3, height, width]"
            )
        return shape

    def upstream_of(self, names: Iterable[str]) -> list[onnx.NodeProto]:
        """The nodes that compute these tensors, in order."""
        needed, found = set(names), []
        for node in reversed(self.nodes):
            if needed.intersection(node.output):
                needed.update(filter(None, node.input))
                found.append(node)
        return found[::-1]

    def constants(self, nodes: Iterable[onnx.NodeProto], image: np.ndarray) -> dict[str, np.ndarray]:
        """The constant operands of the live ones among `nodes`. Some are computed from `image`'s shape."""
        live_nodes = [node for node in nodes if self.live.intersection(node.output)]
        names = {name for node in live_nodes for name in node.input if name and name not in self.live}
        computed = sorted(names - self._initializers.keys())
        stored = {
            name: numpy_helper.to_array(self._initializers[name]) for name in names.difference(computed)
        }
        return stored | dict(zip(computed, self.run(computed, image), strict=True))

    def run(self, names: Sequence[str], image: np.ndarray) -> list[np.ndarray]:
        """Run only what these tensors need, which leaves out any NMS plugin. A batch repeats `image`."""
        if not names:
            return []
        nodes = self.upstream_of(names)
        used = {name for node in nodes for name in node.input}
        part = helper.make_graph(
            nodes,
            "part",
            self.inputs,
            [helper.make_empty_tensor_value_info(name) for name in names],
            [tensor for name, tensor in self._initializers.items() if name in used],
        )
        opsets = [opset for opset in self.model.opset_import if opset.domain in ("", "ai.onnx")]
        ir_version = helper.find_min_ir_version_for(opsets, ignore_unknown=True)
        model = helper.make_model(part, opset_imports=opsets, ir_version=max(ir_version, 4))
        batch = image.repeat(self.input_shape[0] or 1, axis=0)
        try:
            return open_session(model).run(None, {self.inputs[0].name: batch})
        except Exception as error:  # ONNX Runtime's errors share no narrower base
            raise NetworkError(
                f"its graph does not run: convert the .pt file instead ({brief(error)})"
            ) from error
