from types import SimpleNamespace

import pytest

from calibration.accuracy import Measurement
from calibration.calibrate import _spare_layers, calibrate
from calibration.settings import Settings
from edge.errors import UserError
from evaluation.datasets import load_dataset
from evaluation.scoring import score_model


def layers_spared(losses, labelled):
    """`losses` is by the number of layers in float; asking for any other number fails."""

    def measure(count):
        return Measurement(9, 50, 50 - losses[count]) if labelled else Measurement(losses[count])

    layers, _ = _spare_layers(len, lambda: list("abcde"), SimpleNamespace(measure=measure), Settings())
    return "".join(layers)


@pytest.mark.parametrize(
    ("losses", "labelled", "spared"),
    [
        ({0: 0.9}, True, ""),
        ({0: 3, 1: 1.02, 2: 0.99}, True, "ab"),
        ({0: 0.2}, False, ""),
        ({0: 0.9, 1: 0.2}, False, "a"),
        ({0: 3, 1: 2, 2: 0.82, 4: 0.8, 5: 0.81}, False, "ab"),
    ],
)
def test_no_more_layers_stay_in_float_than_help(losses, labelled, spared):
    assert layers_spared(losses, labelled) == spared


def test_the_failure_gives_the_best_attempt():
    with pytest.raises(UserError, match=r"loses 1\.10 points of AP50 at best"):
        layers_spared({0: 3, 1: 2, 2: 1.5, 4: 1.1, 5: 1.2}, labelled=False)


def test_the_bundled_airplanes_model_keeps_its_accuracy(shared_data, tmp_path):
    report = calibrate("airplanes", tmp_path / "int8.onnx", data=shared_data / "airplanes")
    dataset = load_dataset(shared_data / "airplanes")
    fp16 = score_model("airplanes", dataset.val, dataset.class_names, precision="fp16").ap50
    assert report.held_out_pictures == len(dataset.val)
    assert report.loss <= 1.0 and report.int8_share >= 0.85
    assert report.measurement.float_ap50 - fp16 <= 0.2
