"""The wheel, away from the checkout, and the bundled models in it."""

import json
import os
import shutil
import subprocess
import sys
import zipfile

import numpy as np
import pytest
import skimage.data

from edge.model_file import BUNDLED
from evaluation.datasets import load_dataset
from evaluation.scoring import score_model
from export.weights import load_weights
from networks.checkpoint import BUNDLED_FOLDER
from tests.support.needs import ROOT
from training.predict import score_network

# Frames of the indoor clip, model-labelled by DETR. Six people come in turn, with their backs to the camera.
VISITS = np.s_[70:190, 230:440, 510:690, 750:870, 950:1190, 1250:1350]
EMPTY_ROOM = np.s_[:50, 460:490, 710:730, 890:920, 1210:1230, 1370:]


def test_the_wheel_runs_without_the_checkout_or_torch(tmp_path):
    source = shutil.copytree(ROOT, tmp_path / "source", ignore=shutil.ignore_patterns(".*", "build", "runs"))
    subprocess.run(
        [sys.executable, "-m", "pip", "wheel", "-q", "--no-deps", "-w", tmp_path, source], check=True
    )
    site = tmp_path / "site"
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(site)
    for pattern in ("edge/**/*.cu*", "edge/**/*.html", "edge/models/*", "networks/pretrained/*"):
        wanted = {path.relative_to(ROOT) for path in ROOT.glob(pattern)}
        assert wanted and wanted == {path.relative_to(site) for path in site.glob(pattern)}
    (site / "torch.py").write_text("raise ModuleNotFoundError(name='torch')")

    def yolov7sd(*arguments):
        command = [sys.executable, "-m", "yolov7sd", *arguments]
        environment = os.environ | {"PYTHONPATH": str(site)}
        return subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)

    done = yolov7sd("run", "--source", f"{skimage.data.data_dir}/astronaut.png", "--output", "-")
    assert json.loads(done.stdout)["detections"][0]["label"] == "person", done.stderr
    done = yolov7sd("export", "voc", "--out", "voc.onnx")
    assert done.returncode == 1 and "pip install '.[torch]'" in done.stderr


def test_bundled_files_are_small():
    sizes = [path.stat().st_size for folder in (BUNDLED, BUNDLED_FOLDER) for path in folder.iterdir()]
    assert len(sizes) == 4 and max(sizes) < 5e6


@pytest.mark.parametrize(("model", "data", "floor"), [("voc", "voc2007", 47), ("airplanes", "airplanes", 75)])
def test_bundled_models_keep_their_accuracy_in_both_forms(shared_data, model, data, floor):
    dataset = load_dataset(shared_data / data)
    exported = score_model(model, dataset.val, dataset.class_names, backend="onnxruntime").ap50
    assert exported >= floor
    assert score_network(load_weights(model), dataset.val, dataset.class_names).ap50 == pytest.approx(
        exported, abs=0.2
    )


def test_the_default_model_boxes_people_in_a_video(shared_data):
    video = shared_data / "videos/one-by-one-person-detection.mp4"
    command = [
        sys.executable,
        ROOT / "edge/run_camera.py",
        "--source",
        video,
        "--output",
        "-",
        "--classes",
        "person",
    ]
    frames = [json.loads(line) for line in subprocess.check_output(command).splitlines()]
    assert len(frames) == 1394
    found = np.array([len(frame["detections"]) for frame in frames])
    assert all((found[visit] > 0).mean() > 0.9 for visit in VISITS)
    assert np.concatenate([found[pause] for pause in EMPTY_ROOM]).mean() < 0.05
    left, top, right, bottom = frames[262]["detections"][0]["box"]  # a man at the table, head to foot
    assert 360 < left < 420 and 510 < right < 560 and top < 50 and bottom > 370
