"""A network in training: one optimisation step, and the state that an exact resume needs."""

import torch
from torch import Tensor, nn

from edge.errors import UserError
from networks.network import Network
from training.batches import Batch
from training.hardware import Hardware
from training.loss import DetectionLoss
from training.optimizer import MovingAverage, make_optimizers
from training.settings import Settings
from training.teacher import feature_loss, with_feature_output

TERM_NAMES = ("box", "objectness", "classes", "teacher")
MAX_GRADIENT_NORM = 20.0


class Learner:
    def __init__(self, network: Network, settings: Settings, hardware: Hardware, total_steps: int) -> None:
        self.settings, self.hardware, self.total_steps = settings, hardware, total_steps
        self.student = with_feature_output(network) if settings.teacher else network
        for module in (network, self.student):
            module.to(hardware.device, memory_format=torch.channels_last).train()  # type: ignore[call-overload]
        self.average = MovingAverage(network)
        self.loss = DetectionLoss(
            network.anchors, network.strides, settings.gains, paper_form=settings.loss == "paper"
        )
        muon_dtype = torch.bfloat16 if hardware.dtype == torch.bfloat16 else torch.float32
        self.optimizers = make_optimizers(self.student, settings.weight_decay, muon_dtype)
        self.scaler = torch.GradScaler(hardware.device.type, enabled=hardware.dtype == torch.float16)
        self._forward: nn.Module = self.student
        if hardware.processes > 1:
            self._forward = nn.parallel.DistributedDataParallel(self.student)

    @property
    def averaged(self) -> Network:
        """The weights that get scored and saved."""
        assert isinstance(self.average.model, Network)
        return self.average.model

    def learning_rate(self, step: int) -> float:
        progress = (step + 0.5) / self.total_steps
        rising, falling = progress / self.settings.warmup_share, (1 - progress) / self.settings.decay_share
        return self.settings.learning_rate * min(1.0, rising, falling)

    def learn(self, batch: Batch, step: int) -> Tensor:
        """Returns the loss's terms, as TERM_NAMES orders them, without waiting for the device."""
        batch = batch.to(self.hardware.device)
        with self.hardware.autocast():
            maps = self._forward(batch.images())
        taught = batch.guides.new_zeros(())
        if self.settings.teacher:
            *maps, features = maps
            taught = feature_loss(features, batch.guides) * self.settings.teacher_gain
        terms = torch.stack([*self.loss(maps, batch.targets), taught])
        self.scaler.scale(terms.sum()).backward()
        parameters = [
            p for optimizer in self.optimizers for group in optimizer.param_groups for p in group["params"]
        ]
        # Clipping spreads one FP16 overflow to every gradient, so it comes before the scaler looks for any.
        nn.utils.clip_grad_norm_(parameters, MAX_GRADIENT_NORM * self.scaler.get_scale(), foreach=True)
        for optimizer in self.optimizers:
            for group in optimizer.param_groups:
                group["lr"] = self.learning_rate(step)
            self.scaler.step(optimizer)
            optimizer.zero_grad()
        self.scaler.update()
        self.average.update(step)
        return terms.detach()

    def check_finite(self, terms: Tensor) -> None:
        if not terms.isfinite().all():
            raise UserError("the loss is no longer finite: start a new run with a lower --learning-rate")

    def state(self) -> dict[str, Tensor]:
        tensors = {f"student/{name}": tensor.clone() for name, tensor in self.student.state_dict().items()}
        for number, optimizer in enumerate(self.optimizers):
            for index, slots in optimizer.state_dict()["state"].items():
                tensors |= {f"optimizer{number}/{index}/{slot}": tensor for slot, tensor in slots.items()}
        return tensors | {
            f"scaler/{name}": torch.tensor(value) for name, value in self.scaler.state_dict().items()
        }

    def restore(self, averaged: Network, tensors: dict[str, Tensor]) -> None:
        def section(prefix: str) -> dict[str, Tensor]:
            return {
                name.removeprefix(prefix): tensor
                for name, tensor in tensors.items()
                if name.startswith(prefix)
            }

        self.averaged.load_state_dict(averaged.state_dict())
        self.student.load_state_dict(section("student/"))
        for number, optimizer in enumerate(self.optimizers):
            parameters = [parameter for group in optimizer.param_groups for parameter in group["params"]]
            slots: dict[int, dict[str, Tensor]] = {}
            for name, tensor in section(f"optimizer{number}/").items():
                index, slot = name.split("/")
                # Fused AdamW walks memory in order, so each slot needs its parameter's layout back.
                like = parameters[int(index)]
                slots.setdefault(int(index), {})[slot] = (
                    torch.empty_like(like).copy_(tensor) if tensor.ndim else tensor
                )
            optimizer.load_state_dict(optimizer.state_dict() | {"state": slots})
        if scaler := section("scaler/"):
            self.scaler.load_state_dict({name: tensor.item() for name, tensor in scaler.items()})
