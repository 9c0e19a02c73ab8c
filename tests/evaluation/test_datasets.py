import json
import logging
import shutil
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from edge.errors import UserError
from edge.images import write_image
from evaluation.datasets import load_dataset, yolo
from evaluation.datasets.samples import CROWD, DIFFICULT, Findings
from tests.support.datasets import (
    HEIGHT,
    NAMES,
    WIDTH,
    coco_text,
    shapes,
    voc_text,
    write,
    write_yolo,
    yolo_text,
)

SPLITS = {"train": range(4), "val": range(4, 6)}


def fill(root, image, label=None, text=yolo_text, val="val"):
    """Write the six standard pictures at the pattern `image`, and their labels at `label`."""
    for split, seeds in SPLITS.items():
        for seed in seeds:
            picture, objects = shapes(seed)
            where = {"split": val if split == "val" else split, "n": seed}
            write_image(root / image.format(**where), picture)
            if label:
                write(root / label.format(**where), text(objects))


def coco_split(split, name="{}.png"):
    return coco_text({name.format(seed): shapes(seed)[1] for seed in SPLITS[split]})


def assert_standard(dataset):
    for split, seeds in SPLITS.items():
        samples = getattr(dataset, split)
        assert len(samples) == len(seeds)
        for sample, seed in zip(samples, seeds, strict=True):
            ((class_id, *corners),) = shapes(seed)[1]
            assert sample.path.stem.endswith(str(seed))
            assert [dataset.class_names[index] for index in sample.class_ids] == [NAMES[class_id]]
            np.testing.assert_allclose(sample.boxes * ([WIDTH, HEIGHT] * 2), [corners], atol=1e-3)


def roboflow(root):
    fill(root, "{split}/images/{n}.png", "{split}/labels/{n}.txt", val="valid")
    fields = (
        "train: ../train/images\nval: ../valid/images\ntest: ../test/images\nnc: 2\nnames: ['red', 'green']"
    )
    write(root / "data.yaml", fields + "\nroboflow:\n  version: 1\n")
    return root


def upstream_lists(root):
    fill(root / "set", "images/{split}2017/{n}.png", "labels/{split}2017/{n}.txt")
    for split, seeds in SPLITS.items():
        write(root / "set" / f"{split}2017.txt", "".join(f"./images/{split}2017/{n}.png\n" for n in seeds))
    return write(
        root / "set/set.yaml", "train: ./set/train2017.txt\nval: ./set/val2017.txt\nnames: [red, green]"
    )


def numbered_names_and_path(root):
    fill(root / "sets/blocks", "images/{split}/{n}.png", "labels/{split}/{n}.txt")
    fields = (
        "path: ../sets/blocks\ntrain: [images/train]\nval: images\\val\ntest:\nnames:\n  0: red\n  1: green\n"
    )
    return write(root / "configs/blocks.yml", fields)


def written_on_another_machine(root):
    write_yolo(root)
    fields = "train: C:\\Users\\me\\set\\images\\train\nval: /content/set/images/val\nnames: [red, green]"
    return write(root / "data.yaml", fields)


def label_img(root):
    fill(root, "{split}/größe 飞机 {n}.PNG", "{split}/größe 飞机 {n}.TXT")
    for split in SPLITS:
        write(root / split / "classes.txt", "red\ngreen\n")
    return root


def saved_on_windows(root):
    def text(objects):
        return "\ufeff\r\n" + yolo_text(objects).replace(" ", "\t").replace("\n", " \r\n\r\n")

    fill(root, "images/{split}/{n}.png", "labels/{split}/{n}.txt", text)
    write(root / "classes.txt", "\ufeffred \r\ngreen\r\n\r\n")
    write(root / "images/train/._0.png", "a resource fork")
    return root


def polygons(root):
    def text(objects):
        ((c, x1, y1, x2, y2),) = objects
        points = np.array([[x1, y1], [x2, y1 + 3], [x1 + 5, y2]]) / [WIDTH, HEIGHT]
        return " ".join(map(str, [c, *points.ravel()]))

    write_yolo(root)
    fill(root, "images/{split}/{n}.png", "labels/{split}/{n}.txt", text)
    return root


def voc_devkit(root):
    fill(root, "JPEGImages/{n}.png", "Annotations/{n}.xml", voc_text)
    for split, seeds in SPLITS.items():
        write(root / f"ImageSets/Main/{split}.txt", "\r\n".join(map(str, seeds)))
    return root


def voc_beside_with_no_size(root):
    fill(root, "{split}/{n}.png", "{split}/{n}.xml", lambda objects: voc_text(objects, (0, 0)), val="test")
    return root


def coco_2017(root):
    fill(root, "{split}2017/{n}.png")
    for split in SPLITS:
        write(root / f"annotations/instances_{split}2017.json", "\ufeff" + coco_split(split))
        write(root / f"annotations/person_keypoints_{split}2017.json", coco_split(split))
    return root


def roboflow_coco(root):
    fill(root, "{split}/{n}.png", val="valid")
    for split, folder in (("train", "train"), ("val", "valid")):
        document = json.loads(coco_split(split))
        for category in document["categories"]:
            category["supercategory"] = "blocks"
        document["categories"].insert(0, {"id": 0, "name": "blocks", "supercategory": "none"})
        write(root / folder / "_annotations.coco.json", json.dumps(document))
    return root


def coco_named_in_yaml(root):
    fill(root, "pictures/{n}.png")
    write(root / "a.json", coco_split("train", "pictures\\{}.png"))
    write(root / "b.json", coco_split("val"))
    return write(root / "data.yaml", "train: a.json\nval: b.json\n")


def path_is_the_folder_above(root):
    write_yolo(root)
    fields = "path: ..\ntrain: images/train\nval: images/val\nnames: [red, green]"
    return write(root / "configs/data.yaml", fields)


def written_on_colab(root):
    fill(root, "{split}/images/{n}.png", "{split}/labels/{n}.txt", val="valid")
    return write(
        root / "data.yaml", "train: /content/set/train\nval: /content/set/valid\nnames: [red, green]"
    )


def cvat_lists(root):
    fill(root, "obj_data/{n}.png", "obj_data/{n}.txt")
    for split, name in (("train", "train"), ("val", "Validation")):
        write(root / f"{name}.txt", "".join(f"data/obj_data/{n}.png\n" for n in SPLITS[split]))
    write(root / "obj.names", "red\ngreen")
    return root


def cvat_yaml(root):
    fields = "Train: train.txt\nValidation: Validation.txt\npath: .\nnames: {0: red, 1: green}"
    return write(cvat_lists(root) / "data.yaml", fields)


def cvat_voc(root):
    fill(root, "JPEGImages/clip/{n}.png", "Annotations/clip/{n}.xml", voc_text)
    for split, name in (("train", "Train"), ("val", "Validation")):
        write(root / f"ImageSets/Main/{name}.txt", "".join(f"clip/{n}\n" for n in SPLITS[split]))
    return root


def label_img_with_a_growing_list_and_both_formats(root):
    fill(root, "{split}/{n}.png", "{split}/{n}.txt")
    write(root / "train/classes.txt", "red\ngreen")
    write(root / "val/classes.txt", "red")
    (root / "val/5.txt").unlink()
    write(root / "val/5.xml", voc_text(shapes(5)[1]))
    return root


def above_voc_devkit_with_masks(root):
    year = voc_devkit(root / "VOCdevkit/VOC2007")
    fill(year, "SegmentationClass/{n}.png")
    write(year / "ImageSets/Main/test.txt", "not-downloaded")
    return root


def voc_after_a_blank_line(root):
    start = '\ufeff\r\n<?xml version="1.0"?>'
    fill(root, "{split}/{n}.png", "{split}/{n}.xml", lambda objects: start + voc_text(objects))
    return root


def coco_of_frames_without_sizes(root):
    fill(root, "images/{split}/img1/{n}.png")
    for split in SPLITS:
        document = json.loads(coco_split(split, split + "/img1/{}.png"))
        for entry in document["images"]:
            entry["width"] = entry["height"] = None
            write(root / "images/other/img1" / Path(entry["file_name"]).name, "a namesake")
        write(root / f"{split}.json", json.dumps(document))
    write(root / ".vscode/settings.json", "// not JSON")
    return root


@pytest.mark.parametrize(
    "layout",
    [
        write_yolo,
        roboflow,
        upstream_lists,
        numbered_names_and_path,
        written_on_another_machine,
        label_img,
        saved_on_windows,
        polygons,
        voc_devkit,
        voc_beside_with_no_size,
        coco_2017,
        roboflow_coco,
        coco_named_in_yaml,
        path_is_the_folder_above,
        written_on_colab,
        cvat_lists,
        cvat_yaml,
        cvat_voc,
        label_img_with_a_growing_list_and_both_formats,
        above_voc_devkit_with_masks,
        voc_after_a_blank_line,
        coco_of_frames_without_sizes,
    ],
)
def test_every_layout_gives_the_same_labels(tmp_path, layout):
    dataset = load_dataset(layout(tmp_path / "train" / "my set"))
    assert sorted(dataset.class_names) == sorted(NAMES)
    assert_standard(dataset)


def test_coco_needs_only_the_pictures_that_were_downloaded(tmp_path):
    shutil.rmtree(coco_2017(tmp_path) / "train2017")
    assert [len(sample.boxes) for sample in load_dataset(tmp_path).val] == [1, 1]
    (tmp_path / "val2017/4.png").unlink()
    with pytest.raises(UserError, match=r"4\.png is not in the dataset"):
        load_dataset(tmp_path)


def test_unlabelled_test_pictures_do_not_stand_in_for_val(tmp_path):
    fill(tmp_path, "{split}/{n}.png", "{split}/{n}.xml", voc_text, val="test")
    for label in tmp_path.glob("test/*.xml"):
        label.unlink()
    dataset = load_dataset(tmp_path)
    assert dataset.val
    assert [sample.path.parent.name for sample in dataset.train + dataset.val] == ["train"] * 4


def test_a_picture_called_test_is_not_a_split(tmp_path):
    for name in ("a", "test"):
        write(tmp_path / f"{name}.jpg", "")
        write(tmp_path / f"{name}.txt", yolo_text(shapes(0)[1]))
    write(tmp_path / "classes.txt", "red")
    dataset = load_dataset(tmp_path)
    assert [len(sample.boxes) for sample in dataset.train + dataset.val] == [1, 1]


def test_pictures_outside_the_splits_are_counted(tmp_path, caplog):
    write(label_img(tmp_path) / "more/6.png", "")
    with caplog.at_level(logging.INFO, "yolov7sd"):
        assert_standard(load_dataset(tmp_path))
    assert "neither train nor val, left out: 1" in caplog.text


def test_names_that_yaml_would_convert_stay_text(tmp_path):
    write_yolo(tmp_path)
    write(tmp_path / "data.yaml", "train: images/train\nval: images/val\nnames: [no, 07]")
    assert load_dataset(tmp_path).class_names == ["no", "07"]


def test_a_made_split_survives_moving_and_growing(tmp_path):
    def val_names(root, count):
        for seed in range(count):
            write(root / f"{seed}.jpg", "")
            write(root / f"{seed}.txt", yolo_text(shapes(seed)[1]))
        write(root / "classes.txt", "red\ngreen")
        dataset = load_dataset(root)
        assert len({sample.path for sample in dataset.train + dataset.val}) == count
        assert len(dataset.train) + len(dataset.val) == count
        return {int(sample.path.stem) for sample in dataset.val}

    small, large = val_names(tmp_path / "a", 100), val_names(tmp_path / "b", 200)
    assert 10 <= len(small) <= 30
    assert small == {seed for seed in large if seed < 100}


@pytest.mark.parametrize("train", ["images", "images/val"])
def test_val_pictures_are_never_trained_on(tmp_path, train):
    write_yolo(tmp_path, train=4, val=8)
    dataset = load_dataset(
        write(tmp_path / "data.yaml", f"train: {train}\nval: images/val\nnames: [red, green]")
    )
    assert dataset.train and dataset.val
    assert {sample.path for sample in dataset.train}.isdisjoint(sample.path for sample in dataset.val)


def test_small_flaws_are_mended_and_counted(tmp_path, caplog):
    write_yolo(tmp_path)
    write(tmp_path / "labels/train/0.txt", "0 0.9 0.5 0.24 0.2\n1 0.5 0.5 0 0.2\n")
    (tmp_path / "labels/train/1.txt").unlink()
    with caplog.at_level(logging.INFO, "yolov7sd"):
        dataset = load_dataset(tmp_path)
    np.testing.assert_allclose(dataset.train[0].boxes, [[0.78, 0.4, 1, 0.6]], atol=1e-6)
    assert len(dataset.train[1].boxes) == 0
    for count in ("clipped to the picture: 1", "no size dropped: 1", "taken as backgrounds: 1"):
        assert count in caplog.text


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("0 40 32 20 20", "look like pixels"),
        ("2 0.5 0.5 0.2 0.2", "classes count from 0"),
        ("-1 0.5 0.5 0.2 0.2", "not one of 0 to 1"),
        ("0 0,5 0,5 0,2 0,2", "decimal points"),
        ("red 0.5 0.5 0.2 0.2", "expected numbers"),
        ("0 0.5 0.5 0.2 0.2 0.9", "confidence"),
        ("0 0.5 0.5 nan 0.2", "outside"),
        ("0 0.5 0.5 0.1 0.1 nan 0.2 0.3 0.3", "outside"),
        ("0 0.5 0.5 -0.2 0.2", "negative"),
        ("0 0.7 0.7 0.95 0.95", "corners"),
    ],
)
def test_a_mistake_is_reported_with_file_line_and_cause(tmp_path, row, cause):
    write_yolo(tmp_path)
    write(tmp_path / "labels/val/4.txt", f"0 0.5 0.5 0.2 0.2\n\n{row}\n")
    with pytest.raises(UserError, match=rf"4\.txt:3: .*{cause}"):
        load_dataset(tmp_path)


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ("train: images/trian\nnames: [red, green]", "images/trian"),
        ("train: ~nobody-here/pictures\nnames: [red, green]", "nobody-here"),
        ("train: images/train\nnc: 3\nnames: [red, green]", "`nc` is 3"),
        ("train: images/train\nnames: red, green", "must be a list"),
        ("train: images/train\nnames: {1: red, 2: green}", "numbered from 0"),
        ("train: images/train\nnames: [red, red]", "name of its own"),
        ("train: images/train", "no class names"),
        ("names: [red, green]", "needs `train:`"),
        ("train: images/train\nkpt_shape: [4, 2]\nnames: [red, green]", "keypoints"),
        ("train: [images", "not valid YAML"),
    ],
)
def test_a_faulty_yaml_names_its_fault(tmp_path, fields, cause):
    write_yolo(tmp_path)
    with pytest.raises(UserError, match=cause):
        load_dataset(write(tmp_path / "data.yaml", fields))


@pytest.mark.parametrize("missing", ["labels", "labels/val"])
def test_missing_labels_are_not_taken_for_backgrounds(tmp_path, missing):
    write_yolo(tmp_path)
    shutil.rmtree(tmp_path / missing)
    with pytest.raises(UserError, match="no labels found"):
        load_dataset(tmp_path)


def test_difficult_and_crowd_boxes_are_marked(tmp_path):
    write(voc_devkit(tmp_path / "voc") / "Annotations/4.xml", voc_text(shapes(4)[1], difficult=1))
    assert load_dataset(tmp_path / "voc").val[0].kinds.tolist() == [DIFFICULT]
    document = json.loads(coco_split("val"))
    document["annotations"][0]["iscrowd"] = 1
    write(coco_2017(tmp_path / "coco") / "annotations/instances_val2017.json", json.dumps(document))
    assert load_dataset(tmp_path / "coco").val[0].kinds.tolist() == [CROWD]


def test_labels_made_without_the_exif_rotation_are_refused(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.new("RGB", (WIDTH, HEIGHT)).save(voc_devkit(tmp_path) / "JPEGImages/4.png", exif=exif)
    with pytest.raises(UserError, match="EXIF"):
        load_dataset(tmp_path).val[0].read()


@given(
    st.lists(
        st.lists(st.floats(-0.5, 2.5) | st.sampled_from([0, 1, "nan", "inf", "x"]), max_size=9), max_size=4
    )
)
def test_any_rows_give_sound_boxes_or_problems(tmp_path_factory, rows):
    path = write(
        tmp_path_factory.getbasetemp() / "rows.txt", "\n".join(" ".join(map(str, [0, *row])) for row in rows)
    )
    findings = Findings()
    boxes = yolo.read_sample(path, path, 2, findings).boxes
    assert len(boxes) + len(findings.problems) + findings.mended["boxes of no size dropped"] == len(rows)
    assert ((boxes >= 0) & (boxes <= 1)).all() and (boxes[:, 2:] >= boxes[:, :2]).all()


@pytest.mark.parametrize(("name", "counts"), [("airplanes", (1, 1200, 313)), ("voc2007", (20, 5011, 991))])
def test_the_real_datasets_load(shared_data, name, counts):
    assert tuple(map(len, load_dataset(shared_data / name))) == counts
