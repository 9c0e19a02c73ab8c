"""The choices that calibration leaves to the user. Light enough for `--help` to import."""

from dataclasses import dataclass

from edge.errors import UserError

METHODS = ("auto", "minmax", "entropy", "percentile")


@dataclass(frozen=True)
class Settings:
    method: str = "auto"
    percentile: float | None = None  # None tries 99.99 and 99.999
    count: int = 100  # pictures for the ranges
    max_loss: float = 1.0  # points of AP50
    min_int8: float = 85.0  # percent of multiply-adds
    tensorrt: str = "8.5.2"  # the version that the cache is marked for; this one is JetPack 5.1's

    def __post_init__(self) -> None:
        if self.method not in METHODS:
            raise UserError(f"the method is one of {', '.join(METHODS)}, not {self.method!r}")
        if self.percentile is not None and self.method not in ("auto", "percentile"):
            raise UserError(f"--percentile has no meaning for --method {self.method}")
        limits = {
            "--percentile": (self.percentile, 90, 100),
            "--count": (self.count, 4, 5000),
            "--max-loss": (self.max_loss, 0, 100),
            "--min-int8": (self.min_int8, 0, 100),
        }
        for option, (value, lowest, highest) in limits.items():
            if value is not None and not lowest <= value <= highest:
                raise UserError(f"{option} is from {lowest} to {highest}, not {value:g}")
        if 0 < self.min_int8 < 1:
            raise UserError(
                f"--min-int8 is a percentage: write {100 * self.min_int8:g}, not {self.min_int8:g}"
            )
