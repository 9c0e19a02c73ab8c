"""The plots of a run and of a comparison."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.font_manager import fontManager

from edge.files import atomic_path
from evaluation.scoring import RECALLS

MAX_LABELLED = 25  # more classes than this cannot be told apart in a legend
_FALLBACK_FONTS = ("Noto Sans CJK JP", "WenQuanYi Micro Hei", "Droid Sans Fallback", "Arial Unicode MS")


@contextmanager
def chart(path: Path, size_inches: tuple[float, float] = (8, 5.5)) -> Iterator[Figure]:
    # Class names come in any script, and a `$` in one is not mathematics.
    fonts = ["DejaVu Sans", *(name for name in _FALLBACK_FONTS if name in fontManager.get_font_names())]
    with matplotlib.rc_context(
        {"font.family": fonts, "text.parse_math": False, "axes.grid": True, "grid.alpha": 0.3}
    ):
        figure = Figure(size_inches, dpi=110, layout="constrained")
        yield figure
        with atomic_path(path) as scratch:
            figure.savefig(scratch)


def plot_history(path: Path, history: Sequence[Mapping[str, float]], loss_terms: Sequence[str]) -> None:
    def draw(axes: Axes, columns: Sequence[str], title: str) -> None:
        for column in columns:
            points = np.array([(row["epoch"], row[column]) for row in history if row[column] >= 0])
            if points[:, 1].any():
                axes.plot(*points.T, marker=".", label=column)
        axes.set(xlabel="epoch", title=title, ylim=(0, None))
        if axes.lines:
            axes.legend()

    with chart(path, (10, 4)) as figure:
        draw(figure.add_subplot(1, 2, 1), loss_terms, "training loss")
        draw(figure.add_subplot(1, 2, 2), ["ap50", "ap50_95"], "val accuracy")


def plot_precision_recall(
    path: Path, curves: Mapping[str, np.ndarray], mean: np.ndarray | None = None
) -> None:
    """Each curve is precision at RECALLS."""
    with chart(path) as figure:
        axes = figure.add_subplot(xlabel="recall", ylabel="precision at IoU 0.5", xlim=(0, 1), ylim=(0, 1.02))
        axes.set_prop_cycle(color=matplotlib.color_sequences["tab20" if len(curves) > 10 else "tab10"])
        lines = {name: axes.plot(RECALLS, curve, linewidth=1.2)[0] for name, curve in curves.items()}
        legend = [(line, f"{name} {100 * curves[name].mean():.1f}") for name, line in lines.items()]
        if len(legend) > MAX_LABELLED:
            legend = []
        if mean is not None and len(curves) > 1:
            legend.append((axes.plot(RECALLS, mean, "k", linewidth=3)[0], f"all {100 * mean.mean():.1f}"))
        figure.legend(*zip(*legend, strict=True), loc="outside right upper", title="AP50", fontsize="small")


def plot_confusion(path: Path, counts: np.ndarray, class_names: Sequence[str], confidence: float) -> None:
    """`counts` is [predicted, labelled], with background last."""
    names = [*class_names, "background"]
    with chart(path, (9, 8) if len(names) > 6 else (5.5, 4.5)) as figure:
        axes = figure.add_subplot(
            xlabel="labelled", ylabel="predicted", title=f"at confidence {confidence:.2f}"
        )
        shares = counts / np.maximum(counts.sum(0), 1)
        figure.colorbar(axes.imshow(shares, cmap="Blues", vmin=0, vmax=1), label="share of the column")
        axes.grid(False)
        if len(names) <= MAX_LABELLED:
            axes.set_xticks(range(len(names)), names, rotation=60, ha="right", rotation_mode="anchor")
            axes.set_yticks(range(len(names)), names)
            for row, column in np.argwhere(counts):
                colour = "white" if shares[row, column] > 0.5 else "black"
                axes.text(
                    column, row, str(counts[row, column]), ha="center", va="center", size=8, color=colour
                )


def plot_accuracy_against_speed(path: Path, points: Mapping[str, tuple[float, float]], device: str) -> None:
    """Each point is (FPS, AP50)."""
    with chart(path) as figure:
        axes = figure.add_subplot(xlabel=f"frames per second on {device}", ylabel="AP50")
        for name, (fps, ap50) in points.items():
            axes.plot(fps, ap50, "o", markersize=9, label=name)
        axes.set_xlim(0, None)
        figure.legend(loc="outside right upper")
