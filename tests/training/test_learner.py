import pytest
import torch

from edge.errors import UserError
from networks.architectures import build_network
from training.batches import Batch, Targets
from training.hardware import Hardware, local_device
from training.learner import Learner
from training.settings import Settings
from training.teacher import FEATURES

SIZE = 64


def learner_and_batch(architecture, dtype=torch.float32, teacher=None):
    torch.manual_seed(0)
    network = build_network(architecture, ["a"], SIZE, width=0.125)
    hardware = Hardware(torch.device("cpu"), dtype, 0, 1)
    targets = Targets(torch.tensor([1]), torch.tensor([0]), torch.tensor([[30.0, 30, 32, 32]]))
    guides = torch.nn.functional.normalize(torch.randn(2, 4, 4, FEATURES), dim=3)
    batch = Batch(torch.randint(256, (2, SIZE, SIZE, 3), dtype=torch.uint8), targets, guides)
    return Learner(network, Settings("", teacher=teacher), hardware, 10), batch


def test_an_fp16_overflow_in_one_gradient_skips_the_whole_step():
    learner, batch = learner_and_batch("yolov7-tiny", torch.float16)
    learner.scaler.load_state_dict(learner.scaler.state_dict() | {"scale": 2.0**-4})
    weights = list(learner.student.parameters())
    before = [weight.detach().clone() for weight in weights]
    overflow = weights[0].register_hook(lambda gradient: gradient * torch.nan)
    learner.learn(batch, 0)
    assert all(map(torch.equal, weights, before))
    overflow.remove()
    learner.learn(batch, 1)
    assert not torch.equal(weights[0], before[0]) and not torch.equal(weights[-1], before[-1])
    assert all(weight.isfinite().all() for weight in weights)


def test_four_levels_with_auxiliary_heads_learn_from_a_teacher():
    learner, batch = learner_and_batch("yolov7-w6", teacher="any")
    reached = []
    for weight in learner.student.parameters():
        weight.register_hook(reached.append)
    box, objectness, _, taught = learner.learn(batch, 0)
    assert box > 0 and objectness > 0 and taught > 0
    assert len(reached) == len(list(learner.student.parameters()))  # torchrun's processes wait for each one


def test_more_processes_than_gpus_are_refused(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setenv("LOCAL_RANK", "2")
    with pytest.raises(UserError, match="--nproc-per-node 2"):
        local_device()
