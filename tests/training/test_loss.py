import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from edge.decode import Decoder
from edge.letterbox import fit
from edge.model_info import ModelInfo
from networks.head import default_anchors
from training import boxes
from training.anchors import coverage, fit_anchors
from training.assignment import Grid, candidates, simota
from training.batches import Targets
from training.loss import DetectionLoss

STRIDES = (8, 16, 32)
ANCHORS = default_anchors(STRIDES)
WIDTH, HEIGHT = 160, 96
box = st.tuples(st.floats(1, WIDTH - 1), st.floats(1, HEIGHT - 1), st.floats(12, 90), st.floats(12, 90))


def random_maps(images=2, classes=2):
    generator = torch.Generator().manual_seed(0)
    return [
        torch.randn(images, 3 * (5 + classes), HEIGHT // s, WIDTH // s, generator=generator) for s in STRIDES
    ]


def targets(rows):
    """Rows of (image, class, cx, cy, w, h)."""
    table = torch.tensor(sorted(rows), dtype=torch.float32).view(-1, 6)
    return Targets(table[:, 0].long(), table[:, 1].long(), table[:, 2:])


@given(box, box)
def test_iou_and_ciou_keep_their_bounds(first, second):
    first, second = torch.tensor(first), torch.tensor(second)
    assert -1.5 <= boxes.complete_iou(first, second) <= boxes.iou(first, second) <= 1 + 1e-5
    assert boxes.iou(first, second) == pytest.approx(boxes.iou(second, first))
    assert boxes.complete_iou(first, first) == pytest.approx(1, abs=1e-4)


@given(st.lists(st.tuples(st.integers(0, 1), st.integers(0, 1), box), min_size=1, max_size=6))
def test_assigned_slots_lie_near_a_label_of_their_own_image(rows):
    labels, maps = targets([(image, class_id, *b) for image, class_id, b in rows]), random_maps()
    grid = Grid(maps, ANCHORS, STRIDES)
    pool = candidates(grid, labels)
    offsets = labels.boxes[pool.target, :2] / grid.strides[pool.level, None] - torch.stack(
        [pool.column, pool.row], 1
    )
    assert set(pool.target.tolist()) == set(range(len(rows)))
    assert ((offsets >= -0.5) & (offsets <= 1.5)).all()  # what decode can reach
    chosen = simota(grid, grid.flatten(maps), labels, pool)
    assert set(chosen.image.tolist()) == set(labels.images.tolist())
    assert torch.equal(labels.images[chosen.target], chosen.image)
    assert set(grid.index(chosen).tolist()) <= set(grid.index(pool).tolist())


def test_a_crowded_batch_is_assigned_the_same_in_parts(monkeypatch):
    rng = np.random.default_rng(0)
    labels = targets(
        [(image, n % 2, *rng.uniform(15, 80, 4)) for image in (0, 2, 3) for n in range(4 + image)]
    )
    maps = random_maps(images=4)
    grid = Grid(maps, ANCHORS, STRIDES)
    whole = simota(grid, grid.flatten(maps), labels, candidates(grid, labels))
    monkeypatch.setattr("training.assignment.MAX_PAIRS", 1)
    torch.testing.assert_close(simota(grid, grid.flatten(maps), labels, candidates(grid, labels)), whole)


@pytest.mark.parametrize("paper_form", [False, True])
def test_minimising_the_loss_makes_the_runtime_decode_the_label(paper_form):
    maps = [(level * 0.1).requires_grad_() for level in random_maps(images=1)]
    loss, optimizer = DetectionLoss(ANCHORS, STRIDES, paper_form=paper_form), torch.optim.Adam(maps, 0.1)
    for _ in range(150):
        optimizer.zero_grad()
        sum(loss(maps, targets([(0, 1, 121, 35, 50, 30)]))).backward()
        optimizer.step()
    decoder = Decoder(
        ModelInfo(("a", "b"), STRIDES, ANCHORS.tolist(), WIDTH, "test"), (WIDTH, HEIGHT), conf=0.5
    )
    found = decoder([level.detach().numpy() for level in maps], fit((WIDTH, HEIGHT), (WIDTH, HEIGHT)))
    assert found.class_ids.tolist() == [1]
    np.testing.assert_allclose(found.boxes, [[96, 20, 146, 50]], atol=1.5)


def test_a_batch_of_backgrounds_trains_objectness_alone():
    terms = DetectionLoss(ANCHORS, STRIDES)(random_maps(), targets([]))
    assert terms.box == terms.classes == 0 and 0 < terms.objectness < torch.inf


def test_anchors_land_on_the_clusters_smallest_first():
    centres = np.array([[8, 12], [40, 20], [30, 90], [200, 150]], float)
    sizes = np.repeat(centres, 50, 0) * np.random.default_rng(0).uniform(0.95, 1.05, (200, 2))
    anchors = fit_anchors(sizes, levels=2, per_level=2)
    np.testing.assert_allclose(anchors.view(4, 2), centres, rtol=0.03)
    assert coverage(anchors, sizes) == 1 and coverage(anchors, np.array([[900.0, 900]])) == 0


def test_one_box_is_enough_to_fit_anchors():
    np.testing.assert_allclose(fit_anchors(np.array([[30.0, 20]]), 3, 3).view(9, 2), [[30, 20]] * 9)
