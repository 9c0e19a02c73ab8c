import numpy as np
import torch

import yolov7sd
from edge.backends.onnx_runtime import open_session
from edge.model_file import load_model
from export.decoded import decode_level
from export.exporter import export_network
from tests.networks.helpers import picture


def export(*arguments):
    return yolov7sd.main(["export", *map(str, arguments)])


def assert_rows_match(model_path, image, wanted):
    """The file's decoded outputs are upstream's [1, N, 5 + classes] within 0.1 px and 1e-4."""
    model, info = load_model(model_path)
    levels = zip(
        open_session(model).run(None, {"images": image}), info.strides, np.array(info.anchors), strict=True
    )
    rows = np.concatenate([np.concatenate(decode_level(*level)) for level in levels])
    np.testing.assert_allclose(rows[:, :4], wanted[0, :, :4], rtol=0, atol=0.1)
    np.testing.assert_allclose(rows[:, 4:], wanted[0, :, 4:], rtol=0, atol=1e-4)


@torch.no_grad()
def assert_exports_as(network, upstream_model, folder):
    wanted = upstream_model(picture()).numpy()
    assert wanted[..., 4].std() > 0.05
    export_network(network, folder / "converted.onnx")
    assert_rows_match(folder / "converted.onnx", picture().numpy(), wanted)
