"""Small labelled datasets, written in each format."""

import json

import numpy as np

from edge.images import write_image

NAMES = ["red", "green"]
COLOURS = [(0, 0, 230), (0, 200, 0)]
WIDTH, HEIGHT = 80, 64


def shapes(seed):
    """A picture with one coloured block on noise, and its [(class, left, top, right, bottom)] in pixels."""
    rng = np.random.RandomState(seed)
    picture = rng.randint(90, 140, (HEIGHT, WIDTH, 3)).astype(np.uint8)
    width, height = rng.randint(20, 40, 2).tolist()
    left, top = int(rng.randint(WIDTH - width)), int(rng.randint(HEIGHT - height))
    picture[top : top + height, left : left + width] = COLOURS[seed % 2]
    return picture, [(seed % 2, left, top, left + width, top + height)]


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text.encode("utf-8"))
    return path


def yolo_text(objects):
    row = "{} {:.6f} {:.6f} {:.6f} {:.6f}\n"
    return "".join(
        row.format(c, (x1 + x2) / 2 / WIDTH, (y1 + y2) / 2 / HEIGHT, (x2 - x1) / WIDTH, (y2 - y1) / HEIGHT)
        for c, x1, y1, x2, y2 in objects
    )


def voc_text(objects, size_wh=(WIDTH, HEIGHT), difficult=0):
    element = (
        "<object><name>{}</name><difficult>{}</difficult><bndbox><xmin>{}</xmin><ymin>{}</ymin>"
        "<xmax>{}</xmax><ymax>{}</ymax></bndbox></object>"
    )
    size = "<size><width>{}</width><height>{}</height></size>".format(*size_wh)
    body = "".join(element.format(NAMES[c], difficult, *corners) for c, *corners in objects)
    return "<annotation>{}{}</annotation>".format(size, body)


def coco_text(objects_by_file):
    files = list(objects_by_file)
    boxes = [(image, box) for image, file in enumerate(files) for box in objects_by_file[file]]
    return json.dumps(
        {
            "images": [
                {"id": n, "file_name": file, "width": WIDTH, "height": HEIGHT} for n, file in enumerate(files)
            ],
            "categories": [{"id": 3 + 4 * index, "name": name} for index, name in enumerate(NAMES)],
            "annotations": [
                {"id": n, "image_id": image, "category_id": 3 + 4 * c, "bbox": [x1, y1, x2 - x1, y2 - y1]}
                for n, (image, (c, x1, y1, x2, y2)) in enumerate(boxes)
            ],
        }
    )


def write_yolo(root, train=4, val=2):
    """The usual images/ and labels/ tree with a data.yaml. Picture N.png is `shapes(N)`."""
    for seed in range(train + val):
        split = "train" if seed < train else "val"
        picture, objects = shapes(seed)
        write_image(root / "images" / split / "{}.png".format(seed), picture)
        write(root / "labels" / split / "{}.txt".format(seed), yolo_text(objects))
    return write(root / "data.yaml", "train: images/train\nval: images/val\nnames: [red, green]\n")
