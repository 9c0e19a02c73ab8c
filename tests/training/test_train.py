import csv
import json
import shutil
import subprocess
import sys
from unittest.mock import Mock

import pytest
import safetensors.torch
import torch

from evaluation.datasets import load_dataset
from export.weights import load_weights
from tests.support.datasets import write, write_yolo
from tests.support.needs import ROOT
from training.augment import SceneMaker
from training.learner import Learner
from training.pictures import MEMORY_SHARE, Pictures
from training.run_folder import RunFolder
from training.settings import ROBUST
from yolov7sd import main

QUICK = ["--size", "64", "--batch-size", "8"]


def train(data, out, *options):
    return main(["train", "--data", str(data), "--out", str(out), *QUICK, *map(str, options)])


def ap50(model, data, json_file, *options):
    assert main(["eval", str(model), "--data", str(data), "--json", str(json_file), *options]) == 0
    return json.loads(json_file.read_text())["ap50"]


@pytest.fixture(scope="module")
def run(blocks, tmp_path_factory):
    out = tmp_path_factory.mktemp("run")
    assert train(blocks, out, "--epochs", 40, "--learning-rate", 0.01) == 0
    return out


def test_it_learns_and_the_export_scores_the_same(run, blocks, tmp_path):
    checkpoint = ap50(run / "best.safetensors", blocks, tmp_path / "a.json")
    assert main(["export", str(run / "best.safetensors"), "--out", str(tmp_path / "m.onnx")]) == 0
    assert checkpoint > 50
    assert ap50(tmp_path / "m.onnx", blocks, tmp_path / "b.json") == pytest.approx(checkpoint, abs=0.2)
    assert json.loads((run / "scores.json").read_text())["ap50"] == pytest.approx(checkpoint)


def test_a_run_leaves_its_report(run):
    with (run / "metrics.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert [row["epoch"] for row in rows] == [str(epoch) for epoch in range(1, 41)]
    assert float(rows[-1]["box"]) < float(rows[0]["box"])
    for name in ("history.png", "precision_recall.png", "confusion.png", "predictions.jpg"):
        assert (run / name).stat().st_size > 5000
    assert RunFolder(run).read_settings().learning_rate == 0.01


def test_a_run_never_overwrites_another(run, blocks, caplog):
    before = (run / "best.safetensors").read_bytes()
    assert train(blocks, run, "--epochs", 1) == 1
    assert "already holds a run" in caplog.text
    assert train(blocks, run, "--epochs", 1, "--resume") == 1
    assert "epochs was 40, not 1" in caplog.text
    with RunFolder(run).claim(RunFolder(run).read_settings(), resume=True):
        assert train(blocks, run, "--resume") == 1
    assert "training in" in caplog.text
    assert (run / "best.safetensors").read_bytes() == before


def test_resume_is_exact(blocks, tmp_path, monkeypatch):
    assert train(blocks, tmp_path / "whole", "--epochs", 3) == 0
    learn = Learner.learn

    def stop_in_the_second_epoch(self, batch, step):
        if step == 6:
            raise KeyboardInterrupt
        return learn(self, batch, step)

    with monkeypatch.context() as patch:
        patch.setattr(Learner, "learn", stop_in_the_second_epoch)
        assert train(blocks, tmp_path / "stopped", "--epochs", 3) == 130
    assert main(["train", "--resume", "--out", str(tmp_path / "stopped")]) == 0
    whole, resumed = (
        safetensors.torch.load_file(tmp_path / name / "last.safetensors") for name in ("whole", "stopped")
    )
    del whole["extra/history/seconds"], resumed["extra/history/seconds"]
    torch.testing.assert_close(resumed, whole, rtol=0, atol=0, equal_nan=True)


def test_fine_tuning_keeps_the_size_and_takes_new_classes(run, blocks, tmp_path):
    data = shutil.copytree(blocks.parent, tmp_path / "set")
    write(data / "data.yaml", "train: images/train\nval: images/val\nnames: [red, green, blue]")
    options = [
        "--weights",
        run / "best.safetensors",
        "--epochs",
        1,
        "--learning-rate",
        1e-5,
        "--loss",
        "paper",
    ]
    assert main(["train", "--data", str(data), "--out", str(tmp_path / "out"), *map(str, options)]) == 0
    tuned = load_weights(tmp_path / "out/best.safetensors")
    assert (tuned.class_names, tuned.trained_size) == (["red", "green", "blue"], 64)
    assert json.loads((tmp_path / "out/scores.json").read_text())["ap50"] > 40


def test_a_damaged_val_picture_stops_the_run_before_it_starts(tmp_path, caplog):
    data = write_yolo(tmp_path)
    write(tmp_path / "images/val/5.png", "not a picture")
    assert train(data, tmp_path / "out") == 1
    assert "5.png" in caplog.text
    assert not (tmp_path / "out/last.safetensors").exists()


def test_a_runs_scores_protect_it_once_its_weights_are_moved(blocks, tmp_path, caplog):
    write(tmp_path / "scores.json", "{}")
    assert train(blocks, tmp_path) == 1
    assert "already holds a run" in caplog.text


def test_a_batch_too_small_or_too_large_is_explained(blocks, tmp_path, caplog, monkeypatch):
    assert train(blocks, tmp_path, "--size", 20, "--batch-size", 1) == 1
    assert "raise --size or --batch-size" in caplog.text
    monkeypatch.setattr(Learner, "learn", Mock(side_effect=torch.OutOfMemoryError))
    assert train(blocks, tmp_path) == 1
    assert "lower --batch-size" in caplog.text


def test_the_processes_of_a_machine_share_one_memory_budget(blocks, monkeypatch):
    samples = load_dataset(blocks).train
    free = 16.5 * samples[0].read().nbytes / MEMORY_SHARE
    monkeypatch.setattr("psutil.virtual_memory", lambda: Mock(available=free))
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "8")
    pictures = Pictures(samples, 64)
    assert sum(pictures[index] is pictures[index] for index in range(len(samples))) == 2


@pytest.fixture
def teacher(tmp_path):
    from transformers import Dinov2Config, Dinov2Model

    config = Dinov2Config(hidden_size=96, num_hidden_layers=1, num_attention_heads=2, patch_size=14)
    model = Dinov2Model(config)
    # Make its features tell a patch's mean colour, not its place or its noise.
    model.embeddings.position_embeddings.detach().zero_()
    weight = model.embeddings.patch_embeddings.projection.weight.detach()
    weight.copy_(weight.mean((2, 3), keepdim=True))
    model.save_pretrained(tmp_path / "teacher")
    return tmp_path / "teacher"


def test_a_teacher_is_learned_from_and_leaves_no_trace(blocks, teacher, tmp_path):
    options = ["--teacher", teacher, "--epochs", 4, "--size", 96, "--start-size", 64]
    assert train(blocks, tmp_path / "out", *options, "--learning-rate", 0.03) == 0
    _, _, history = RunFolder(tmp_path / "out").load_last()
    assert history[-1]["teacher"] < 0.95 * history[0]["teacher"]
    assert (history[0]["size"], history[-1]["size"]) == (64, 96)
    assert not any("guide" in node.name for node in load_weights(tmp_path / "out/best.safetensors").nodes)


def test_a_robust_run_pastes_cutouts_and_resumes_with_its_recipe(blocks, teacher, tmp_path, monkeypatch):
    pasted, paste = [], SceneMaker._paste_cutout
    monkeypatch.setattr(SceneMaker, "_paste_cutout", lambda *given: pasted.append(1) or paste(*given))
    options = ["--teacher", teacher, "--epochs", 1, "--size", 96]
    assert train(blocks, tmp_path / "out", *options, "--robust") == 0
    assert len(pasted) > 10
    assert RunFolder(tmp_path / "out").read_settings().augmentation == ROBUST["augmentation"]
    for again in (["--resume"], ["--resume", "--robust"]):
        assert train(blocks, tmp_path / "out", *options, *again) == 0


def test_robust_says_what_it_lacks(blocks, teacher, tmp_path, monkeypatch, caplog):
    assert train(blocks, tmp_path / "out", "--robust") == 1
    assert "add --teacher" in caplog.text and not (tmp_path / "out").exists()
    monkeypatch.setattr("training.cutouts.MIN_SIDES", (1, 1))
    assert train(blocks, tmp_path / "out", "--robust", "--teacher", teacher, "--size", 64) == 1
    assert "leave out --robust" in caplog.text


def test_two_processes_share_the_work_under_torchrun(blocks, tmp_path):
    launcher = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
    command = ["train", "--data", blocks, "--out", tmp_path, "--epochs", 2, *QUICK]
    done = subprocess.run(
        [*launcher, "--nproc-per-node=2", ROOT / "yolov7sd.py", *map(str, command)],
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert done.returncode == 0, done.stderr
    assert done.stderr.count("2 processes") == 1
    _, state, _ = RunFolder(tmp_path).load_last()
    assert state["optimizer1/0/step"] == 2 * 32 / (2 * 8)
