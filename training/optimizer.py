"""Muon for the convolutions that mix channels, AdamW for the rest, and a moving average of the weights."""

import copy
from collections import defaultdict
from collections.abc import Iterable

import torch
from torch import Tensor, nn

MOMENTUM = 0.9
NEWTON_SCHULZ = (3.4445, -4.7750, 2.0315)  # from Jordan et al., "Muon" (2024)
NEWTON_SCHULZ_STEPS = 5
ADAMW_RMS = 0.2  # scaling updates to AdamW's usual size lets both share one learning rate


class Muon(torch.optim.Optimizer):
    """Momentum whose update is orthogonalised. torch's own takes only matrices, one at a time."""

    def __init__(self, weights: Iterable[Tensor], weight_decay: float, dtype: torch.dtype) -> None:
        super().__init__(weights, {"lr": 0.0, "weight_decay": weight_decay})
        self.dtype = dtype

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        (group,) = self.param_groups
        by_shape = defaultdict(list)
        for weight in group["params"]:
            by_shape[weight.shape].append(weight)
        for weights in by_shape.values():
            for weight in weights:
                if not self.state[weight]:
                    self.state[weight]["momentum"] = torch.zeros_like(weight)
            gradients = [weight.grad for weight in weights]
            momenta = [self.state[weight]["momentum"] for weight in weights]
            torch._foreach_lerp_(momenta, gradients, 1 - MOMENTUM)
            nesterov = torch.stack(torch._foreach_lerp(gradients, momenta, MOMENTUM))
            updates = _orthogonalise(nesterov.flatten(2).to(self.dtype)).float()
            rate = group["lr"] * ADAMW_RMS * max(updates.shape[1:]) ** 0.5
            torch._foreach_mul_(weights, 1 - group["lr"] * group["weight_decay"])
            torch._foreach_add_(weights, updates.reshape(nesterov.shape).unbind(), alpha=-rate)


def _orthogonalise(matrices: Tensor) -> Tensor:
    """Push the singular values of each of [n, rows, columns] towards 1."""
    if matrices.shape[1] > matrices.shape[2]:
        return _orthogonalise(matrices.mT).mT
    linear, cubic, quintic = NEWTON_SCHULZ
    x = matrices / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-7)
    for _ in range(NEWTON_SCHULZ_STEPS):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=cubic, alpha=quintic), x, beta=linear)
    return x


def make_optimizers(model: nn.Module, weight_decay: float, dtype: torch.dtype) -> list[torch.optim.Optimizer]:
    """Their learning rates are for the caller to set before each step."""
    mixing = {
        module.weight: None
        for module in model.modules()
        if isinstance(module, nn.Conv2d) and module.groups == 1 and module.bias is None
    }
    others = [parameter for parameter in model.parameters() if parameter not in mixing]
    groups = [
        {"params": [parameter for parameter in others if parameter.ndim > 1], "weight_decay": weight_decay},
        {"params": [parameter for parameter in others if parameter.ndim <= 1], "weight_decay": 0.0},
    ]
    adamw = torch.optim.AdamW(groups, betas=(0.9, 0.99), fused=True)
    return [Muon(mixing, weight_decay, dtype), adamw] if mixing else [adamw]


class MovingAverage:
    """A copy of a model that follows it, averaging over about the last `share` of the steps so far."""

    def __init__(self, model: nn.Module, share: float = 0.03) -> None:
        self.model = copy.deepcopy(model).eval().requires_grad_(False)
        self.share = share
        self._averages, self._live = (
            [tensor for tensor in module.state_dict().values() if tensor.is_floating_point()]
            for module in (self.model, model)
        )

    def update(self, step: int) -> None:
        torch._foreach_lerp_(self._averages, self._live, 1 / (1 + step * self.share))
