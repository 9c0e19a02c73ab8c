"""Turns an upstream YOLOv7 checkpoint into a network, by walking its tree of modules.

The tree is the truth. The layer table beside it is stale after autoanchor, fusing or pruning.
"""

from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor

from networks.builder import Feature
from networks.errors import NetworkError, brief
from networks.layers import RELU, SILU, ImplicitConv, RepConv, leaky
from networks.network import BOX_FIELDS, Network
from networks.upstream.assembler import Assembler, Norm, Unsupported, Window
from networks.upstream.torch_file import Record

HEADS = ("Detect", "IDetect", "IAuxDetect")
# Other detectors, by a class or a package that only they have. Some share upstream's module names.
_OTHER_FAMILIES = {
    "ultralytics": "an Ultralytics model (YOLOv8, YOLO11 or a relative)",
    "yolov6": "a YOLOv6 model",
    "RepNCSPELAN4": "a YOLOv9 model",
    "C3": "a YOLOv5 model",
    "BottleneckCSP": "a YOLOv5 model",
    "DetectionModel": "a YOLOv5 model",
    "SegmentationModel": "a YOLOv5 segmentation model",
    "ClassificationModel": "a YOLOv5 classifier",
}


class _Module:
    """A pickled `nn.Module`. Indexing gives its attributes, parameters and buffers alike."""

    def __init__(self, record: Record) -> None:
        self.kind, self.origin = record.kind, record.origin
        state = record.state or {}
        self.children = {
            name: child for name, child in state.get("_modules", {}).items() if child is not None
        }
        self.values = {**state, **state.get("_parameters", {}), **state.get("_buffers", {})}

    def __getitem__(self, name: str) -> Any:
        return self.values[name]

    def __iter__(self) -> Iterator["_Module"]:
        return map(_Module, self.children.values())

    def child(self, name: str) -> "_Module":
        return _Module(self.children[name])

    def expect(self, *kinds: str) -> "_Module":
        if self.kind not in kinds:
            raise Unsupported(self.kind)
        return self

    def allow_children(self, *names: str) -> None:
        """A fork that adds, say, attention to a block and keeps its name would be read wrongly."""
        for name in self.children:
            if name not in names:
                raise Unsupported(f"a modified {self.kind} (its {name} is a {self.child(name).kind})")


def from_checkpoint(content: Any) -> Network:
    """`content` comes from `read_torch_file`. Classes that it does not name are numbered."""
    try:
        model = _find_model(content)
        *layers, head = model.child("model")
        net = Assembler()
        results: list[Feature] = []
        for index, layer in enumerate([*layers, head]):
            sources = layer["f"] if isinstance(layer["f"], list | tuple) else [layer["f"]]
            inputs = [results[source] if results else net.image for source in sources]
            try:
                with net.scope(f"layer{index}"):
                    if layer is head:
                        outputs = _predictions(net, head, inputs)
                    else:
                        results.append(_convert(net, layer, *inputs))
            except Unsupported as error:
                raise NetworkError(f"layer {index} uses {error}, which yolov7sd does not support") from error
        # `anchors` holds them in cells, for the loss. Upstream's decode reads these.
        anchors = head["anchor_grid"].reshape(head["nl"], head["na"], 2)
        classes = outputs[0].channels // head["na"] - BOX_FIELDS
        return net.network(outputs, anchors, _class_names(model, classes))
    except NetworkError:
        raise
    except (AttributeError, LookupError, TypeError, ValueError, RuntimeError) as error:
        raise NetworkError(f"it is damaged, or not a YOLOv7 checkpoint ({brief(error)})") from error


def _find_model(content: Any) -> _Module:
    if isinstance(content, dict):
        content = content.get("ema") or content.get("model")
    if not isinstance(content, Record):
        raise NetworkError(
            "it holds no model. A bare state_dict lacks the layers: use the checkpoint that training wrote"
        )
    model = _Module(content)
    layers = list(model.child("model")) if "model" in model.children else []
    marks = {model.origin.partition(".")[0], model.kind, *(layer.kind for layer in layers)}
    for mark, family in _OTHER_FAMILIES.items():
        if mark in marks:
            raise NetworkError(f"it is {family}, and only YOLOv7 is supported")
    if model.kind != "Model" or not layers:
        raise NetworkError(f"it holds a {model.origin}.{model.kind}, not a YOLOv7 model")
    return model


def _class_names(model: _Module, classes: int) -> list[str]:
    names = model.values.get("names")
    if isinstance(names, dict):
        names = [names[key] for key in sorted(names, key=int)]
    if not isinstance(names, list | tuple) or len(names) != classes:
        names = range(classes)
    return [str(number if isinstance(name, Record) else name) for number, name in enumerate(names)]


def _convert(net: Assembler, module: _Module, *inputs: Feature) -> Feature:
    if module.kind not in _CONVERTERS:
        raise Unsupported(module.kind)
    convert, children = _CONVERTERS[module.kind]
    if children is not None:
        module.allow_children(*children)
    return convert(net, module, *inputs)


def _activation(block: _Module) -> str | None:
    if "act" not in block.children:
        return None
    act = block.child("act").expect("SiLU", "ReLU", "LeakyReLU", "Identity")
    if act.kind == "LeakyReLU":
        return leaky(act["negative_slope"])
    return {"SiLU": SILU, "ReLU": RELU}.get(act.kind)


def _norm(module: _Module) -> Norm:
    module.expect("BatchNorm2d", "SyncBatchNorm")
    tensors = [module[name].float() for name in ("weight", "bias", "running_mean", "running_var")]
    return Norm(*tensors, epsilon=module["eps"])  # type: ignore[misc]


def _window(module: _Module) -> Window:
    return Window(module["kernel_size"], module["stride"], module["padding"], module["dilation"])


def _stride(conv: _Module) -> int:
    if conv.expect("Conv2d").values.get("padding_mode", "zeros") != "zeros":
        raise Unsupported(f"{conv['padding_mode']} padding")
    return _window(conv).square("a convolution")[1]


def _convolution(
    net: Assembler, conv: _Module, x: Feature, norm: Norm | None = None, activation: str | None = None
) -> Feature:
    stride = _stride(conv)
    return net.convolution(
        x,
        conv["weight"],
        conv.values.get("bias"),
        norm,
        stride=stride,
        groups=conv["groups"],
        activation=activation,
    )


def _conv_block(net: Assembler, block: _Module, x: Feature) -> Feature:
    norm = _norm(block.child("bn")) if "bn" in block.children else None
    return _convolution(net, block.child("conv"), x, norm, _activation(block))


def _repconv(net: Assembler, block: _Module, x: Feature) -> Feature:
    if "rbr_reparam" in block.children:
        return _convolution(net, block.child("rbr_reparam"), x, activation=_activation(block))
    (dense, dense_norm), (point, point_norm) = block.child("rbr_dense"), block.child("rbr_1x1")
    stride, out = _stride(dense), len(dense["weight"])
    identity = "rbr_identity" in block.children
    layer = RepConv(x.channels, out, stride, identity, _activation(block), dense["groups"])
    layer.conv.load_state_dict({"weight": dense["weight"]})
    layer.point.load_state_dict({"weight": point["weight"]})
    _norm(dense_norm).load_into(layer.norm)
    _norm(point_norm).load_into(layer.point_norm)
    if layer.identity_norm is not None:
        _norm(block.child("rbr_identity")).load_into(layer.identity_norm)
    return net.add(layer, [x], out)


def _chain(net: Assembler, block: _Module, x: Feature, *names: str) -> Feature:
    for name in names:
        x = _convert(net, block.child(name), x)
    return x


def _in_order(net: Assembler, block: _Module, x: Feature) -> Feature:
    return _chain(net, block, x, *block.children)


def _down_c(net: Assembler, block: _Module, x: Feature) -> Feature:
    return net.concat(_chain(net, block, x, "cv1", "cv2"), _chain(net, block, x, "mp", "cv3"))


def _sppcspc(net: Assembler, block: _Module, x: Feature) -> Feature:
    y = _chain(net, block, x, "cv1", "cv3", "cv4")
    y = _chain(
        net, block, net.concat(y, *(_convert(net, pool, y) for pool in block.child("m"))), "cv5", "cv6"
    )
    return _chain(net, block, net.concat(y, _chain(net, block, x, "cv2")), "cv7")


def _max_pool(net: Assembler, pool: _Module, x: Feature) -> Feature:
    return net.pool(x, _window(pool))


def _upsample(net: Assembler, module: _Module, x: Feature) -> Feature:
    factor = module["scale_factor"]
    if factor is None:
        raise Unsupported("upsampling to a fixed size")
    return net.enlarge(x, module["mode"], factor if isinstance(factor, tuple) else [factor])


def _concat(net: Assembler, module: _Module, *parts: Feature) -> Feature:
    if module["d"] != 1:
        raise Unsupported(f"Concat along axis {module['d']}")
    return net.concat(*parts)


# class name: (converter, the children that it knows of)
_CONVERTERS: dict[str, tuple[Callable[..., Feature], tuple[str, ...] | None]] = {
    "Conv": (_conv_block, ("conv", "bn", "act")),
    "RepConv": (_repconv, ("rbr_dense", "rbr_1x1", "rbr_identity", "rbr_reparam", "act")),
    "DownC": (_down_c, ("cv1", "cv2", "cv3", "mp")),
    "SPPCSPC": (_sppcspc, ("cv1", "cv2", "cv3", "cv4", "cv5", "cv6", "cv7", "m")),
    "MP": (_in_order, ("m",)),
    "SP": (_in_order, ("m",)),
    "Concat": (_concat, ()),
    "Shortcut": (lambda net, _, first, second, *ignored: net.sum(first, second), ()),
    "ReOrg": (lambda net, _, x: net.reorg(x), ()),
    "Sequential": (_in_order, None),
    "Identity": (_in_order, ()),
    "Conv2d": (_convolution, ()),
    "MaxPool2d": (_max_pool, ()),
    "Upsample": (_upsample, ()),
}


def _predictions(net: Assembler, head: _Module, inputs: list[Feature]) -> list[Feature]:
    """The lead levels' maps, then the auxiliary head's."""
    head.expect(*HEADS).allow_children("m", "m2", "ia", "im")
    # Fusing folds the implicit layers in and leaves them behind; a replaced `forward` is its only trace.
    implicit = "ia" in head.children and "forward" not in head.values
    outputs = []
    for level, (conv, x) in enumerate(zip(head.child("m"), inputs, strict=False)):
        if implicit:
            shift, gain = (head.child(name).child(str(level))["implicit"] for name in ("ia", "im"))
            outputs.append(_implicit(net, conv.expect("Conv2d"), x, shift, gain))
        else:
            outputs.append(_convolution(net, conv, x))
    if "m2" in head.children:
        auxiliary = zip(head.child("m2"), inputs[len(outputs) :], strict=True)
        outputs += [_convolution(net, conv, x) for conv, x in auxiliary]
    return outputs


def _implicit(net: Assembler, conv: _Module, x: Feature, shift: Tensor, gain: Tensor) -> Feature:
    layer = ImplicitConv(x.channels, len(conv["weight"]))
    implicits = {"shift": torch.flatten(shift), "gain": torch.flatten(gain)}
    layer.load_state_dict({"conv.weight": conv["weight"], "conv.bias": conv["bias"], **implicits})
    return net.add(layer, [x], layer.conv.out_channels)
