"""Everything that decides what a training run computes. Defaults live here and nowhere else."""

from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Augmentation:
    """Chances, and the ranges that amounts are drawn from. A zoom of 1 is the letterboxed size."""

    mosaic: float = 0.7
    cutmix: float = 0.1
    flip: float = 0.5
    noise: float = 0.1
    zoom: tuple[float, float] = (0.65, 1.4)  # below 1 expands, above 1 crops
    mosaic_zoom: tuple[float, float] = (0.4, 1.0)
    stretch: float = 0.15
    brightness: float = 0.3
    contrast: float = 0.25
    saturation: float = 0.5
    hue_degrees: float = 12.0
    noise_levels: int = 16
    gamma: float = 0.0  # the exponent's logarithm
    refocus: float = 0.0
    wide: float = 0.0  # a batch is shaped like a camera's picture, not square
    cutouts: float = 0.0  # the mean number laid over a scene
    backdrop: float = 0.0  # a scene is only cutouts, on plain colours


@dataclass(frozen=True)
class Settings:
    data: str
    arch: str | None = None  # that of `weights`, or else sd
    width: float = 1.0
    weights: str | None = None
    operations: float | None = None  # first prune `weights` to this share of its multiply-adds
    size: int | None = None  # that of `weights`, or else 320
    epochs: int = 100
    batch_size: int = 16  # for each process
    learning_rate: float = 4e-3
    weight_decay: float = 0.05
    loss: str = "ciou"
    teacher: str | None = None
    start_size: int | None = None  # pictures grow from this to `size`
    seed: int = 0
    gains: tuple[float, float, float] = (5.0, 1.0, 1.5)  # box, objectness, classes
    teacher_gain: float = 8.0
    warmup_share: float = 0.03  # of all steps
    decay_share: float = 0.7  # the rate falls to zero over this last share of the steps
    plain_share: float = 0.15  # of epochs, at the end, without Mosaic and CutMix
    augmentation: Augmentation = field(default_factory=Augmentation)


# What `train --robust` changes.
ROBUST: dict[str, Any] = {
    "gains": (3.0, 2.0, 1.5),
    "teacher_gain": 16.0,
    "augmentation": Augmentation(mosaic=0.5, gamma=0.4, refocus=0.5, wide=0.7, cutouts=1.0, backdrop=0.05),
}
