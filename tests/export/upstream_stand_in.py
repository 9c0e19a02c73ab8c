"""Modules with the names, attributes and behaviour of upstream YOLOv7's, to write files as it would.

They are our own, written from its file format. `test_upstream_fixtures.py` holds them to its outputs.
"""

import sys
import types
import warnings
from contextlib import contextmanager
from unittest import mock

import torch
from torch import nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

from tests.networks.helpers import enliven, picture


def norm(channels):
    return nn.BatchNorm2d(channels, eps=1e-3)


def pool(kernel, stride):
    return nn.MaxPool2d(kernel, stride, (kernel - 1) // 2)


class Conv(nn.Module):
    def __init__(self, inputs, outputs, kernel=1, stride=1, groups=1, act=None):
        super().__init__()
        self.conv = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, groups=groups, bias=False)
        self.bn, self.act = norm(outputs), act or nn.SiLU()

    def forward(self, x):
        return self.act(self.bn(self.conv(x)))

    def fuseforward(self, x):
        return self.act(self.conv(x))


class RepConv(nn.Module):
    def __init__(self, inputs, outputs, stride=1, groups=1):
        super().__init__()
        self.act = nn.SiLU()
        self.rbr_identity = norm(inputs) if inputs == outputs and stride == 1 else None
        for name, kernel in (("rbr_dense", 3), ("rbr_1x1", 1)):
            conv = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, groups=groups, bias=False)
            self.add_module(name, nn.Sequential(conv, norm(outputs)))

    def forward(self, x):
        return self.act(sum(branch(x) for name, branch in self.named_children() if name != "act"))


class MP(nn.Module):
    def __init__(self, kernel=2, stride=2):
        super().__init__()
        self.m = pool(kernel, stride)

    def forward(self, x):
        return self.m(x)


class SP(MP):
    pass


class Concat(nn.Module):
    def __init__(self):
        super().__init__()
        self.d = 1

    def forward(self, *parts):
        return torch.cat(parts, self.d)


class Shortcut(nn.Module):
    def forward(self, first, second):
        return first + second


class ReOrg(nn.Module):
    def forward(self, x):
        return torch.cat([x[..., row::2, column::2] for column in (0, 1) for row in (0, 1)], 1)


class DownC(nn.Module):
    def __init__(self, inputs, outputs):
        super().__init__()
        self.cv1, self.cv2 = Conv(inputs, inputs), Conv(inputs, outputs // 2, 3, 2)
        self.cv3, self.mp = Conv(inputs, outputs // 2), pool(2, 2)

    def forward(self, x):
        return torch.cat([self.cv2(self.cv1(x)), self.cv3(self.mp(x))], 1)


class SPPCSPC(nn.Module):
    def __init__(self, inputs, out, kernels=(5, 9, 13)):
        super().__init__()
        shapes = [(inputs, 1), (inputs, 1), (out, 3), (out, 1), (4 * out, 1), (out, 3), (2 * out, 1)]
        for number, (channels, kernel) in enumerate(shapes, 1):
            self.add_module(f"cv{number}", Conv(channels, out, kernel))
        self.m = nn.ModuleList(pool(kernel, 1) for kernel in kernels)

    def forward(self, x):
        inner = self.cv4(self.cv3(self.cv1(x)))
        pooled = torch.cat([inner, *(each(inner) for each in self.m)], 1)
        return self.cv7(torch.cat([self.cv6(self.cv5(pooled)), self.cv2(x)], 1))


class ImplicitA(nn.Module):
    def __init__(self, channels, mean):
        super().__init__()
        self.implicit = nn.Parameter(mean + 0.2 * torch.randn(1, channels, 1, 1))


class ImplicitM(ImplicitA):
    pass


class Detect(nn.Module):
    decodes = True  # False is upstream's export without --grid

    def __init__(self, channels, classes, anchors, strides):
        super().__init__()
        self.nc, self.no, (self.nl, self.na) = classes, classes + 5, anchors.shape[:2]
        self.stride = torch.tensor(strides, dtype=torch.float32)
        self.register_buffer("anchors", anchors / self.stride[:, None, None])
        self.register_buffer("anchor_grid", anchors.view(self.nl, 1, self.na, 1, 1, 2))
        convolutions = [nn.Conv2d(inputs, self.na * self.no, 1) for inputs in channels]
        self.m = nn.ModuleList(convolutions[: self.nl])
        if type(self) is not Detect:
            self.ia = nn.ModuleList(ImplicitA(inputs, 0) for inputs in channels[: self.nl])
            self.im = nn.ModuleList(ImplicitM(self.na * self.no, 1) for _ in self.m)
        if type(self) is IAuxDetect:
            self.m2 = nn.ModuleList(convolutions[self.nl :])

    def forward(self, *features, implicit=True):
        def by_cell(logits):
            return logits.view(-1, self.na, self.no, *logits.shape[2:]).permute(0, 1, 3, 4, 2)

        lead, auxiliary = [], []
        for level, conv in enumerate(self.m):
            x = features[level]
            if implicit and hasattr(self, "ia"):
                lead.append(by_cell(self.im[level].implicit * conv(self.ia[level].implicit + x)))
            else:
                lead.append(by_cell(conv(x)))
            if hasattr(self, "m2"):
                auxiliary.append(by_cell(self.m2[level](features[self.nl + level])))
        if not self.decodes:
            return *lead, *auxiliary
        return torch.cat([self.decode(logits.sigmoid(), level) for level, logits in enumerate(lead)], 1)

    def fuseforward(self, *features):
        return Detect.forward(self, *features, implicit=False)

    def decode(self, odds, level):
        rows, columns = map(int, odds.shape[2:4])
        cells = torch.tensor([[[x, y] for x in range(columns)] for y in range(rows)])[None, None]
        centres = (odds[..., :2] * 2 + (cells - 0.5)) * self.stride[level]
        sizes = (odds[..., 2:4] * 2) ** 2 * self.anchor_grid[level]
        return torch.cat([centres, sizes, odds[..., 4:]], 4).reshape(-1, self.na * rows * columns, self.no)


class IDetect(Detect):
    pass


class IAuxDetect(Detect):
    pass


class Model(nn.Module):
    def __init__(self, table, names):
        super().__init__()
        for index, (sources, layer) in enumerate(table):
            layer.i, layer.f = index, sources
        self.model, self.names = nn.Sequential(*(layer for _, layer in table)), names

    def forward(self, images):
        results = []
        for layer in self.model:
            sources = layer.f if isinstance(layer.f, list) else [layer.f]
            results.append(layer(*(results[source] if results else images for source in sources)))
        return results[-1]


_CLASSES = {
    "models.common": [Conv, RepConv, MP, SP, Concat, Shortcut, ReOrg, DownC, SPPCSPC, ImplicitA, ImplicitM],
    "models.yolo": [Model, Detect, IDetect, IAuxDetect],
}
for _name, _classes in _CLASSES.items():
    for _class in _classes:
        _class.__module__ = _name


@contextmanager
def installed(*more_classes):
    """Upstream is importable inside this block, and nowhere else."""
    modules = {}
    for kind in (*_CLASSES["models.common"], *_CLASSES["models.yolo"], *more_classes):
        parts = kind.__module__.split(".")
        for name in (".".join(parts[:length]) for length in range(1, len(parts) + 1)):
            modules.setdefault(name, types.ModuleType(name))
        setattr(modules[kind.__module__], kind.__name__, kind)
    sys.modules.update(modules)
    try:
        yield
    finally:
        for name in modules:
            del sys.modules[name]


def custom_model(width=8, classes=3, head=IDetect, per_level=3, coarse_first=False):
    """A layer table that is none of the stock ones, with every kind of layer in it."""
    torch.manual_seed(0)
    one, two = width, 2 * width
    order = slice(None, None, -1 if coarse_first else 1)
    anchors = (4 + 9.25 * torch.arange(4.0 * per_level)).view(2, per_level, 2)
    anchors, strides = anchors.flip(0) if coarse_first else anchors, [8, 16][order]
    twins = 2 if head is IAuxDetect else 1
    table = [
        (-1, ReOrg()),
        (-1, Conv(12, one, 3)),
        (-1, DownC(one, two)),
        (-1, nn.Sequential(Conv(two, two, 3, groups=two, act=nn.ReLU()), Conv(two, two, act=nn.Identity()))),
        ([-1, -2], Shortcut()),
        (-1, MP()),  # 5
        (-1, Conv(two, one, 5, act=nn.LeakyReLU(0.2))),
        (-1, ReOrg()),
        (6, RepConv(one, two, 2)),
        ([-1, -2], Concat()),
        (-1, SPPCSPC(6 * one, two, (3, 7, 13))),  # 10
        (-1, nn.Upsample(None, 2, "nearest")),
        (6, SP(9, 1)),
        ([11, -1], Concat()),
        (-1, Conv(3 * one, one, act=nn.LeakyReLU(0.1))),
        (10, RepConv(two, two, groups=2)),  # 15
        (
            [14, 15][order] + [6, 10][order] * (twins - 1),
            head([one, two][order] * twins, classes, anchors, strides),
        ),
    ]
    model = enliven(Model(table, [f"class {number}" for number in range(classes)]))
    return model.half().float()


@torch.no_grad()
def fuse(model):
    """As upstream leaves a model after loading it: the implicit layers are folded in, but still there."""
    for block in model.modules():
        if isinstance(block, Conv):
            block.conv = fuse_conv_bn_eval(block.conv, block.bn)
            del block.bn
            block.forward = block.fuseforward
    head = model.model[-1]
    for conv, shift, gain in zip(head.m, head.ia, head.im, strict=True):
        conv.bias.copy_((conv(shift.implicit) * gain.implicit).flatten())
        conv.weight *= gain.implicit.transpose(0, 1)
    head.forward = head.fuseforward
    return model


def save(content, path, *more_classes, device="cpu", **options):
    """`device` is what the file says its tensors were on."""
    tagged = mock.patch("torch.serialization.location_tag", return_value=device)
    with installed(*more_classes), tagged, warnings.catch_warnings():
        warnings.simplefilter("ignore")  # the legacy format looks for each class's source
        torch.save(content, path, **options)
    return path


def save_onnx(model, path, *, grid=True, batch=1, free=()):
    """As upstream's export.py does, with the exporter of its day. `free` lists the input's free axes."""
    model.model[-1].decodes = grid
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(
            model,
            picture().repeat(batch, 1, 1, 1),
            path,
            opset_version=12,
            input_names=["images"],
            output_names=["output"],
            dynamic_axes={"images": {axis: f"axis{axis}" for axis in free}},
            dynamo=False,
        )
    model.model[-1].decodes = True
    return path
