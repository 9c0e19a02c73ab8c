"""An epoch's batches. Each depends only on the seed, the epoch and its place, so a run resumes exactly."""

import math
from typing import NamedTuple

import cv2
import numpy as np
import torch
from torch import Tensor

from edge.letterbox import network_shape
from training import boxes
from training.augment import SceneMaker
from training.settings import Augmentation

CAMERA_SHAPES = ((16, 9), (4, 3))


class Targets(NamedTuple):
    """The labels of a batch, in order of image."""

    images: Tensor  # int64 [n]
    class_ids: Tensor  # int64 [n]
    boxes: Tensor  # float32 [n, 4]: cx, cy, w, h in pixels


class Batch(NamedTuple):
    pixels: Tensor  # uint8 RGB [batch, height, width, 3]
    targets: Targets
    guides: Tensor  # as Scene.guide, stacked

    def to(self, device: torch.device) -> "Batch":
        targets = Targets(*(column.to(device, non_blocking=True) for column in self.targets))
        return Batch(self.pixels.to(device, non_blocking=True), targets, self.guides.to(device))

    def images(self) -> Tensor:
        """The network's input, laid out channels-last."""
        return self.pixels.permute(0, 3, 1, 2).float().mul_(1 / 255)


def steps_per_epoch(pictures: int, batch_size: int, processes: int) -> int:
    return math.ceil(pictures / (batch_size * processes))


class Epoch(torch.utils.data.Dataset[Batch]):
    """One process's share. The last batch is topped up from the start, so every batch is full."""

    def __init__(
        self,
        maker: SceneMaker,
        amounts: Augmentation,
        size: int,
        stride: int,
        batch_size: int,
        seed: tuple[int, int],
        rank: int = 0,
        processes: int = 1,
    ) -> None:
        self.maker, self.amounts, self.size, self.seed = maker, amounts, size, (*seed, rank)
        shared_rng = np.random.default_rng(seed)
        order = shared_rng.permutation(len(maker.pictures))
        steps = steps_per_epoch(len(order), batch_size, processes)
        self.indices = np.resize(order, (steps, processes, batch_size))[:, rank]
        # The same in every process, so that none waits for another's larger batch.
        wide = [network_shape(size, stride, camera_wh)[1] for camera_wh in CAMERA_SHAPES]
        self.heights = np.where(shared_rng.random(steps) < amounts.wide, shared_rng.choice(wide, steps), size)

    def __len__(self) -> int:
        return len(self.indices)

    def __getitem__(self, step: int) -> Batch:
        rng = np.random.default_rng((*self.seed, step + 1))
        size_wh = self.size, int(self.heights[step])
        scenes = [self.maker.make(int(index), size_wh, self.amounts, rng) for index in self.indices[step]]
        pixels = np.empty((len(scenes), *size_wh[::-1], 3), np.uint8)
        for rgb, scene in zip(pixels, scenes, strict=True):
            cv2.cvtColor(scene.pixels, cv2.COLOR_BGR2RGB, dst=rgb)
        corners = torch.from_numpy(np.concatenate([scene.boxes for scene in scenes]))
        targets = Targets(
            torch.arange(len(scenes)).repeat_interleave(torch.tensor([len(scene.boxes) for scene in scenes])),
            torch.from_numpy(np.concatenate([scene.class_ids for scene in scenes])),
            boxes.from_corners(corners),
        )
        guides = np.stack([scene.guide for scene in scenes])
        return Batch(torch.from_numpy(pixels), targets, torch.from_numpy(guides))
