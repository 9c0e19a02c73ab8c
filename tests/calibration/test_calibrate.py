import numpy as np
import onnx
import pytest

import yolov7sd
from calibration.calibrate import calibrate
from calibration.settings import Settings
from edge.detector import Detector
from edge.errors import UserError
from edge.images import write_image
from edge.model_file import load_model
from evaluation.datasets import load_dataset
from evaluation.scoring import score_model
from tests.calibration.graphs import write_fragile_model
from tests.support.datasets import write
from tests.support.models import scene, write_model

SIDE = 64


def bright_block(seed):
    """One of the model's three colours, somewhere on dark noise."""
    random = np.random.default_rng(seed)
    bgr = random.integers(0, 60, (SIDE, SIDE, 3))
    left, top = random.integers(0, 40, 2)
    bgr[top : top + 24, left : left + 24] += np.roll([140, 140, 195], -seed)
    return bgr.astype(np.uint8)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return write_model(tmp_path_factory.mktemp("model") / "model.onnx")


@pytest.fixture(scope="module")
def dataset(tmp_path_factory, model):
    """Labelled with the float model's best boxes."""
    root = tmp_path_factory.mktemp("dataset")
    with Detector(model, max_det=3) as detector:
        for seed in range(40):
            split, bgr = "val" if seed % 2 else "train", bright_block(seed)
            write_image(root / "images" / split / f"{seed}.png", bgr)
            boxes, _, class_ids = detector.detect(bgr)
            rows = np.column_stack([boxes[:, :2] + boxes[:, 2:], 2 * (boxes[:, 2:] - boxes[:, :2])]) / (
                2 * SIDE
            )
            lines = [
                " ".join(map(str, [class_id, *row])) for class_id, row in zip(class_ids, rows, strict=True)
            ]
            write(root / "labels" / split / f"{seed}.txt", "\n".join(lines))
    write(root / "data.yaml", "train: images/train\nval: images/val\nnames: [red, green, blue]\n")
    return root


def command(*arguments):
    return yolov7sd.main(["calibrate", *map(str, arguments)])


@pytest.mark.parametrize("method", ["auto", "minmax", "entropy", "percentile"])
def test_the_command_writes_a_model_that_runs_at_any_size(model, dataset, tmp_path, capsys, method):
    out = tmp_path / "new folder" / "model.int8.onnx"
    assert (
        command(model, "--images", dataset / "images", "--out", out, "--method", method, "--max-loss", 20)
        == 0
    )
    printed = capsys.readouterr().out
    assert (
        "on 20 other pictures (estimated without labels)" in printed and "100.0% of multiply-adds" in printed
    )
    assert method == "auto" or f"ranges     {method}" in printed
    assert sorted(path.name for path in out.parent.iterdir()) == ["model.int8.cache", "model.int8.onnx"]
    assert load_model(out)[1] == load_model(model)[1]
    with Detector(out, size=(96, 64)) as detector:
        assert detector.precision == "int8" and len(detector.detect(scene()).boxes)


def test_the_loss_reported_is_the_one_that_eval_finds(model, dataset, tmp_path):
    report = calibrate(model, tmp_path / "int8.onnx", data=dataset, settings=Settings(max_loss=100))
    labelled = load_dataset(dataset)
    before, after = (
        score_model(path, labelled.val, labelled.class_names).ap50 for path in (model, report.model_path)
    )
    assert before > 50
    assert report.measurement[1:] == pytest.approx((before, after), abs=0.01)
    assert report.loss == pytest.approx(before - after, abs=0.02)


@pytest.mark.parametrize("labelled", [True, False])
def test_the_sensitive_layer_is_found_and_kept_in_float(dataset, tmp_path, labelled):
    fragile = write_fragile_model(tmp_path / "fragile.onnx")
    images = dataset if labelled else dataset / "images"
    report = calibrate(fragile, tmp_path / "int8.onnx", images, settings=Settings(max_loss=20, min_int8=60))
    assert report.float_layers == ("down8/node",) and "in float   down8/node\n" in report.summary()
    assert report.loss <= 20 and 0.6 <= report.int8_share < 1
    written = {node.name: node for node in onnx.load(report.model_path).graph.node}
    assert written["down8/node"].input == ["stem.act", "down8.weight"]
    assert "stem.act:" not in report.cache_path.read_text()


def test_missing_the_limit_fails_and_leaves_the_old_files(dataset, tmp_path, caplog):
    fragile = write_fragile_model(tmp_path / "fragile.onnx")
    out = write(tmp_path / "out" / "int8.onnx", "old")
    assert command(fragile, "--data", dataset, "--out", out, "--min-int8", 95) == 1
    assert "with 95% of multiply-adds in INT8, and the limit is 1. Nothing was written" in caplog.text
    assert [path.read_text() for path in out.parent.iterdir()] == ["old"]


def test_calibrating_the_int8_model_again_gives_the_same_ranges(model, dataset, tmp_path):
    settings = Settings(max_loss=100)
    first = calibrate(model, tmp_path / "first.onnx", dataset, settings=settings)
    second = calibrate(first.model_path, tmp_path / "second.onnx", dataset, settings=settings)
    assert second.cache_path.read_text() == first.cache_path.read_text()
    assert second.measurement == first.measurement


def test_pictures_without_objects_prove_nothing(model, tmp_path):
    for seed in range(10):
        write_image(tmp_path / f"{seed}.png", bright_block(seed) // 4)
    with pytest.raises(UserError, match="finds nothing in the 5 held-out pictures"):
        calibrate(model, tmp_path / "int8.onnx", tmp_path)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ([], "give --images"),
        (["--out", "model.engine"], "must name an .onnx file"),
        (["--out", "model.onnx"], "would overwrite the model itself: try model.int8.onnx"),
        (["--max-loss", "nan"], "--max-loss is from 0 to 100"),
        (["--min-int8", "0.85"], "write 85, not 0.85"),
        (["--percentile", "0.9999"], "--percentile is from 90 to 100"),
        (["--percentile", "99.9", "--method", "entropy"], "no meaning for --method entropy"),
        (["--count", "0"], "--count is from 4 to 5000"),
        (["--tensorrt", "11.0"], "TensorRT 11 reads no cache"),
    ],
)
def test_mistakes_are_refused_before_any_work(model, monkeypatch, caplog, options, message):
    monkeypatch.chdir(model.parent)
    assert command(model, "--out", "int8.onnx", *options) == 1
    assert message in caplog.text
    assert list(model.parent.iterdir()) == [model]
