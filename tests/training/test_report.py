from pathlib import Path

import numpy as np
import pytest

from edge.decode import Detections
from evaluation.datasets.samples import DIFFICULT, Label, make_sample
from training import charts
from training.report import confusion

A, B, C, D, E = ((x, 0, x + 0.1, 0.1) for x in (0, 0.2, 0.4, 0.6, 0.8))


def test_confusion_counts_hits_mix_ups_misses_and_false_alarms():
    sample = make_sample(Path("a.jpg"), [Label(A, 0), Label(B, 0), Label(C, 1), Label(D, 1, DIFFICULT)])
    found = Detections(
        np.float32([A, A, B, D, E]), np.float32([0.9, 0.8, 0.7, 0.6, 0.5]), np.int32([0, 0, 1, 1, 1])
    )
    assert confusion([found], [sample], 2).tolist() == [[1, 0, 1], [1, 0, 1], [0, 1, 0]]


def test_class_names_stay_text_in_charts(tmp_path):
    charts.plot_confusion(tmp_path / "c.png", np.eye(3, dtype=int), [r"$\nonsense$", "_hidden"], 0.5)
    assert (tmp_path / "c.png").stat().st_size > 5000


@pytest.mark.filterwarnings("error:Glyph")
def test_charts_find_a_font_for_other_scripts(tmp_path, monkeypatch):
    monkeypatch.setattr(charts, "_FALLBACK_FONTS", ["Not Installed", "STIXGeneral"])  # matplotlib ships it
    charts.plot_confusion(tmp_path / "c.png", np.eye(2, dtype=int), ["\N{HIRAGANA LETTER NO}"], 0.5)
    assert (tmp_path / "c.png").stat().st_size > 5000
