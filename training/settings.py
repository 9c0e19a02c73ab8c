"""Everything that decides what a training run computes. Defaults live here and nowhere else."""

from dataclasses import dataclass, field

from training.augment import Augmentation


@dataclass(frozen=True)
class Settings:
    data: str
    arch: str = "sd"
    weights: str | None = None
    size: int = 320
    epochs: int = 100
    batch_size: int = 16  # for each process
    learning_rate: float = 4e-3
    weight_decay: float = 0.05
    loss: str = "ciou"
    teacher: str | None = None
    start_size: int | None = None  # pictures grow from this to `size`
    seed: int = 0
    gains: tuple[float, float, float] = (5.0, 1.0, 1.0)  # box, objectness, classes
    teacher_gain: float = 6.0
    warmup_share: float = 0.03  # of all steps
    decay_share: float = 0.7  # the rate falls to zero over this last share of the steps
    plain_share: float = 0.15  # of epochs, at the end, without Mosaic and CutMix
    augmentation: Augmentation = field(default_factory=Augmentation)
