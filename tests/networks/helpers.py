"""Networks whose outputs say something. Fresh ones predict their priors whatever the picture."""

import torch
from torch import nn

from export.verify import probe_image
from networks.architectures import build_network

NAMES = ["cone", "helmet", "pallet"]


def picture(size_wh=(192, 128)):
    return torch.from_numpy(probe_image(size_wh))


@torch.no_grad()
def enliven(model, seed=0):
    """Give each batch norm and prediction values like trained ones, with some negative scales."""
    torch.manual_seed(seed)
    for module in model.modules():
        if isinstance(module, nn.BatchNorm2d):
            module.momentum = 1.0
            module.weight.uniform_(0.4, 0.8).mul_(torch.where(torch.rand_like(module.weight) < 0.1, -1, 1))
            module.bias.normal_(0.3, 0.3)
        elif isinstance(module, nn.Conv2d) and module.bias is not None:
            module.weight.normal_(0, 1.5 / module.in_channels**0.5)
            module.bias.normal_()
    scene = picture((192, 192))
    model.train()(torch.cat([scene, scene.flip(1, 2), 1 - scene.mT]))
    return model.eval()


def lively_network(architecture="sd", class_names=NAMES, width=0.05):
    torch.manual_seed(0)
    return enliven(build_network(architecture, class_names, 128, width))


@torch.no_grad()
def assert_same_maps(first, second, tolerance=1e-4):
    for got, wanted in zip(first(picture()), second(picture()), strict=True):
        assert wanted.std((2, 3)).mean() > 0.01
        torch.testing.assert_close(got.sigmoid(), wanted.sigmoid(), rtol=0, atol=tolerance)
