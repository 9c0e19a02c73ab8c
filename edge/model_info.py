"""The metadata that travels inside a model file."""

import json
from typing import NamedTuple, Tuple

from edge.errors import UserError

FORMAT_VERSION = 1
METADATA_KEY = "yolov7sd"
INPUT_NAME = "images"
PAD_VALUE = 114
BOX_FIELDS = 5  # x, y, w, h, objectness; the class logits follow

# Format 1 has one rule. It is written out for other programs that read the file.
LETTERBOX_RULE = {"fit": "bilinear, centred", "pad_value": PAD_VALUE, "channels": "RGB", "divisor": 255}


class ModelInfo(NamedTuple):
    """How to feed a network and read its output.

    The input `images` is float [1, 3, height, width]. Each level, finest first, has one output of raw
    logits, [1, anchors * (5 + classes), height / stride, width / stride]; channel a * (5 + classes) + k
    is field k of anchor a. With one class, the score is the objectness alone.
    """

    class_names: Tuple[str, ...]
    strides: Tuple[int, ...]
    anchors: Tuple[Tuple[Tuple[float, float], ...], ...]  # [level][anchor] = (w, h) in input pixels
    trained_size: int  # the longer side, in pixels
    architecture: str

    @property
    def output_names(self) -> Tuple[str, ...]:
        return tuple("stride{}".format(stride) for stride in self.strides)

    def to_json(self) -> str:
        return json.dumps(dict(self._asdict(), format_version=FORMAT_VERSION, letterbox=LETTERBOX_RULE))

    @classmethod
    def from_json(cls, text: str) -> "ModelInfo":
        try:
            fields = json.loads(text)
            if fields["format_version"] > FORMAT_VERSION:
                raise UserError(
                    "the model has format version {}, and this release reads up to {}: "
                    "update yolov7sd".format(fields["format_version"], FORMAT_VERSION)
                )
            return cls(
                class_names=tuple(str(name) for name in fields["class_names"]),
                strides=tuple(int(stride) for stride in fields["strides"]),
                anchors=tuple(tuple((float(w), float(h)) for w, h in level) for level in fields["anchors"]),
                trained_size=int(fields["trained_size"]),
                architecture=str(fields["architecture"]),
            )
        except (KeyError, TypeError, ValueError) as error:
            message = "the model's metadata is damaged ({!r}): export it again".format(error)
            raise UserError(message) from error
