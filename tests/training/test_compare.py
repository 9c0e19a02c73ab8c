import json

from calibration.settings import Settings
from yolov7sd import main


def test_compare_fills_the_table_and_resumes(blocks, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("training.compare.SECONDS_PER_ROUND", 0.01)
    # After one epoch AP is noise, which could pass for a loss to INT8.
    monkeypatch.setattr("calibration.calibrate.Settings", lambda: Settings(method="minmax", max_loss=100))
    options = [
        "--data",
        blocks,
        "--out",
        tmp_path,
        "--epochs",
        1,
        "--size",
        64,
        "--width",
        0.5,
        "--subset",
        "3*",
    ]
    assert main(["compare", *map(str, options)]) == 0
    rows = json.loads((tmp_path / "table.json").read_text())
    assert list(rows) == [
        "yolov7-tiny",
        "plain ShuffleNetV2",
        "yolov7-tiny, FP16",
        "yolov7-tiny, INT8",
        "yolov7-tiny, pruned",
        "YOLOv7-SD",
        "YOLOv7-SD, FP16",
        "YOLOv7-SD, INT8",
        "yolov7, untrained",
    ]
    assert rows["yolov7-tiny, pruned"]["gflops"] <= 0.3 * rows["yolov7-tiny"]["gflops"]
    assert rows["plain ShuffleNetV2"]["parameters"] < rows["YOLOv7-SD"]["parameters"]
    assert [title for title, row in rows.items() if row["scores"] is None] == ["yolov7, untrained"]
    assert capsys.readouterr().out == (tmp_path / "table.md").read_text()
    assert all(
        (tmp_path / name).stat().st_size > 5000 for name in ("precision_recall.png", "accuracy_speed.png")
    )

    monkeypatch.setattr("training.learner.Learner.learn", None)  # nothing may be trained again
    assert main(["compare", *map(str, options)]) == 0
    again = json.loads((tmp_path / "table.json").read_text())
    assert [row["scores"] for row in again.values()] == [row["scores"] for row in rows.values()]


def test_compare_refuses_torchrun(blocks, tmp_path, caplog, monkeypatch):
    monkeypatch.setenv("TORCHELASTIC_RUN_ID", "any")
    assert main(["compare", "--data", str(blocks), "--out", str(tmp_path)]) == 1
    assert "without torchrun" in caplog.text
