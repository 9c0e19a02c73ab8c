"""The GPU benchmark's own logic, with torch on the CPU and our kernels on the stand-in. No time is judged."""

import pytest
import torch

from benchmarks import gpu_kernels
from edge.errors import UserError
from edge.nms import suppress
from tests.support.stand_ins import cpu_kernels, pretend_cuda  # noqa: F401

pytestmark = pytest.mark.usefixtures("pretend_cuda")


def batched_nms(boxes, scores, class_ids, iou):
    order = scores.argsort(descending=True, stable=True)
    return order[torch.from_numpy(suppress(boxes[order].numpy(), class_ids[order].numpy(), iou, len(order)))]


def test_both_sides_do_the_same_work_on_the_stated_number_of_candidates():
    rows = gpu_kernels.measure(100, 300, batched_nms, "cpu", rounds=1, calls=1)
    assert [(row.candidates, row.target) for row in rows] == [(100, 5), (100, 2)]
    assert len(gpu_kernels.table(rows).splitlines()) == 4


def test_a_rival_that_skips_suppression_is_not_timed():
    with pytest.raises(UserError, match="disagree"):
        gpu_kernels.measure(100, 300, lambda _, scores, *__: scores.argsort(), "cpu", rounds=1, calls=1)
