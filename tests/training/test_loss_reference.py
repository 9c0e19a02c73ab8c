"""The loss, averaged as upstream YOLOv7 averages it, against values that upstream computed."""

import numpy as np
import pytest
import torch

from training.batches import Targets
from training.loss import DetectionLoss

SIDE = 128


@pytest.mark.parametrize(
    ("file", "items", "use_simota"),
    [("loss_tiny", "items_ota", True), ("loss_tiny", "items_plain", False), ("loss_w6", "items_aux", True)],
)
def test_each_term_matches_upstream(shared_data, file, items, use_simota):
    reference = np.load(shared_data / "upstream" / f"{file}.npz")
    raw = [torch.from_numpy(reference[name]) for name in sorted(reference) if name.startswith("raw")]
    labels, strides = torch.from_numpy(reference["targets"]), reference["strides"]
    loss = DetectionLoss(
        torch.from_numpy(reference["anchors_grid_units"] * strides[:, None, None]),
        strides.astype(int).tolist(),
        tuple(reference["gains"]),
        use_simota=use_simota,
        per_level=True,
    )
    terms = loss(
        [level.permute(0, 1, 4, 2, 3).flatten(1, 2) for level in raw],
        Targets(labels[:, 0].long(), labels[:, 1].long(), labels[:, 2:].float() * SIDE),
    )
    np.testing.assert_allclose(torch.stack(terms), reference[items][:3], rtol=1e-5)
