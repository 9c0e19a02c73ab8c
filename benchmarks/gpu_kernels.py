"""Time our CUDA kernels beside the same steps in torch and torchvision, on the same GPU.

    python -m benchmarks.gpu_kernels

Needs an NVIDIA GPU, PyCUDA, nvcc, and CUDA builds of torch and torchvision; not TensorRT. The frame and the
prediction maps start on the GPU. Times are wall-clock from launch until the work is done, since launching
is part of the cost. The exit status is 1 if a target is missed.
"""

import argparse
import importlib.util
import statistics
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass

import numpy as np
import torch
from torch.nn import functional

from edge.command import run_command
from edge.cuda import stack
from edge.cuda.graph import CudaGraph
from edge.cuda.standalone import open_kernels
from edge.decode import TOP_K, Decoder
from edge.errors import UserError
from edge.letterbox import Geometry, fit
from edge.model_info import PAD_VALUE
from edge.picture import BGR, Picture
from edge.synthetic import clouds, model_info

SOURCE_WH, NETWORK_WH, CLASSES = (1920, 1080), (640, 384), 80
CANDIDATES = (100, 1000, 4000)
CONF, IOU, MAX_DET = 0.25, 0.45, 300
WHOLE_TARGET, NMS_TARGET = 5.0, 2.0

# torchvision.ops.batched_nms: boxes, scores, class ids, IoU threshold -> indices, best first
BatchedNms = Callable[[torch.Tensor, torch.Tensor, torch.Tensor, float], torch.Tensor]


@dataclass
class Row:
    steps: str
    candidates: int
    ours: list[float]  # seconds a call, for each round
    rival: list[float]
    target: float | None

    @property
    def ratio(self) -> float:
        return statistics.median(self.rival) / statistics.median(self.ours)

    @property
    def missed(self) -> bool:
        return self.target is not None and self.ratio < self.target


class TorchSteps:
    """Letterbox, decode and NMS in careful torch: grids made once, objectness first."""

    def __init__(self, decoder: Decoder, geometry: Geometry, batched_nms: BatchedNms, device: str) -> None:
        self._decoder, self._geometry, self.batched_nms = decoder, geometry, batched_nms
        self._priors = torch.from_numpy(np.concatenate(decoder.priors)).to(device)
        mapping = [geometry.pad_xy * 2, geometry.scale_xy * 2, geometry.source_wh * 2]
        self._pad, self._scale, self._limit = torch.tensor(mapping, device=device)
        self._input = torch.full((1, 3, *decoder.network_wh[::-1]), PAD_VALUE / 255, device=device)

    def letterbox(self, bgr: torch.Tensor) -> torch.Tensor:
        planes = bgr.permute(2, 0, 1)[None].float()
        resized = functional.interpolate(planes, self._geometry.resized_wh[::-1], mode="bilinear")
        self._input[(..., *self._geometry.window)] = resized.flip(1) / 255
        return self._input

    def candidates(self, maps: Sequence[torch.Tensor]) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
        fields = self._decoder.fields
        rows = torch.cat(
            [m.view(-1, fields, m[0, 0].numel()).transpose(1, 2).reshape(-1, fields) for m in maps]
        )
        found = (rows[:, 4] > float(self._decoder.objectness_floor)).nonzero()[:, 0]
        rows, priors = rows[found].sigmoid(), self._priors[found]
        best, class_ids = rows[:, 5:].max(dim=1)
        scores = best * rows[:, 4]
        centre = (rows[:, :2] * 2 + priors[:, :2]) * priors[:, 4:]
        half = rows[:, 2:4].square() * 2 * priors[:, 2:4]
        passed = (scores > CONF).nonzero()[:, 0]
        return torch.cat([centre - half, centre + half], dim=1)[passed], scores[passed], class_ids[passed]

    def detect(self, bgr: torch.Tensor, maps: Sequence[torch.Tensor]) -> np.ndarray:
        """[n, 6] on the host: source corners, score, class."""
        self.letterbox(bgr)
        boxes, scores, class_ids = self.candidates(maps)
        kept = self.batched_nms(boxes, scores, class_ids, IOU)[: self._decoder.max_det]
        boxes = ((boxes[kept] - self._pad) * self._scale).clamp(min=0).minimum(self._limit)
        return torch.cat([boxes, scores[kept, None], class_ids[kept, None]], dim=1).cpu().numpy()


def crowd(decoder: Decoder, candidates: int) -> list[np.ndarray]:
    """Maps with exactly this many candidates, in runs of five neighbours that propose the same object."""
    random = np.random.default_rng(candidates)
    counts = [len(priors) for priors in decoder.priors]
    rows = random.normal(0, 0.3, (sum(counts), decoder.fields)).astype(np.float32)
    rows[:, 4:] -= 8
    for start in random.choice(len(rows) // 5, candidates // 5, replace=False) * 5:
        run = rows[start : start + 5]
        run[:, 2:4] += 1.5
        run[:, [4, 5 + int(random.integers(CLASSES))]] += 9 + 2 * random.random()
    levels = zip(np.split(rows, np.cumsum(counts)[:-1]), decoder.map_shapes, strict=True)
    return [
        np.ascontiguousarray(level.reshape(-1, *shape[2:], decoder.fields).transpose(0, 3, 1, 2)).reshape(
            shape
        )
        for level, shape in levels
    ]


def alternate(
    ours: Callable[[], object], rival: Callable[[], object], rounds: int, calls: int
) -> list[list[float]]:
    """Seconds a call for each side and round, after one round of warm-up."""
    seconds: list[list[float]] = [[], []]
    for _ in range(rounds + 1):
        for side, function in zip(seconds, (ours, rival), strict=True):
            start = time.perf_counter()
            for _ in range(calls):
                function()
            side.append((time.perf_counter() - start) / calls)
    return [side[1:] for side in seconds]


def measure(
    candidates: int, max_det: int, batched_nms: BatchedNms, device: str, rounds: int, calls: int
) -> list[Row]:
    """The whole and NMS alone, having checked that both sides find the same boxes."""
    decoder = Decoder(model_info([str(index) for index in range(CLASSES)]), NETWORK_WH, CONF, IOU, max_det)
    bgr, maps = clouds(*SOURCE_WH), crowd(decoder, candidates)
    steps = TorchSteps(decoder, fit(SOURCE_WH, NETWORK_WH), batched_nms, device)
    frame, *tensors = (torch.from_numpy(array).to(device) for array in (bgr, *maps))
    proposals = steps.candidates(tensors)

    with open_kernels(decoder) as kernels:
        stages, stream = kernels.stages, kernels.workspace.stream
        pixel_error = np.abs(
            kernels.letterbox(Picture(BGR, (bgr,))) - steps.letterbox(frame).cpu().numpy()
        ).max()
        _check_agreement(pixel_error, kernels.decode(maps).boxes, steps.detect(frame, tensors)[:, :4])

        def enqueue() -> None:
            for step in (stages.letterbox, stages.decode, stages.nms, stages.download):
                step()

        def our_whole() -> None:
            graph.launch()
            stages.wait()

        def our_nms() -> None:
            stages.nms()
            stream.synchronize()

        def rival_nms() -> None:
            batched_nms(*proposals, IOU)
            if device == "cuda":
                torch.cuda.synchronize()

        with closing(CudaGraph(stream, enqueue)) as graph:
            whole = alternate(our_whole, lambda: steps.detect(frame, tensors), rounds, calls)
        nms = alternate(our_nms, rival_nms, rounds, calls)
    count = len(proposals[0])
    if max_det == TOP_K:
        return [Row("NMS alone, keeping every survivor", count, nms[0], nms[1], None)]
    return [
        Row("letterbox, decode and NMS", count, whole[0], whole[1], WHOLE_TARGET),
        Row(f"NMS alone, keeping {max_det}", count, nms[0], nms[1], NMS_TARGET),
    ]


def _check_agreement(pixel_error: float, ours: np.ndarray, theirs: np.ndarray) -> None:
    # torch's float32 sigmoid may swap two scores, or tip an IoU that lies on the threshold.
    matched = (np.abs(ours[:, None] - theirs).max(axis=2).min(axis=1) < 0.05).sum()
    if pixel_error > 1.01 / 255 or matched < 0.99 * max(len(ours), len(theirs)):
        raise UserError(
            f"the two sides disagree, so their times cannot be compared: {matched} of {len(ours)} and "
            f"{len(theirs)} boxes match, and pixels differ by {pixel_error * 255:.1f} levels"
        )


def table(rows: Sequence[Row]) -> str:
    def spread(seconds: list[float]) -> str:
        return f"{statistics.median(seconds) * 1e6:.0f} ({min(seconds) * 1e6:.0f}-{max(seconds) * 1e6:.0f})"

    lines = ["| Steps | Candidates | Ours, us | torch, us | Ratio | Target |", "|---|---|---|---|---|---|"]
    for row in sorted(rows, key=lambda row: row.steps):
        verdict = "" if row.target is None else f"{row.target:g}x, {'missed' if row.missed else 'met'}"
        cells = [row.steps, row.candidates, spread(row.ours), spread(row.rival), f"{row.ratio:.1f}x", verdict]
        lines.append("| " + " | ".join(map(str, cells)) + " |")
    return "\n".join(lines)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--rounds", type=int, default=7, help="alternating rounds (default: %(default)s)")
    parser.add_argument("--calls", type=int, default=100, help="calls in a round (default: %(default)s)")


def run(args: argparse.Namespace) -> int:
    found = stack.probe()
    for problem in found.problems:
        if problem.part != stack.TENSORRT:
            raise UserError(f"nothing was measured: {problem.cause}. Cure: {problem.cure}")
    if not torch.cuda.is_available() or importlib.util.find_spec("torchvision") is None:
        raise UserError("nothing was measured: install CUDA builds of torch and torchvision")
    import torchvision

    with torch.inference_mode():
        rows = [
            row
            for max_det in (MAX_DET, TOP_K)
            for candidates in CANDIDATES
            for row in measure(
                candidates, max_det, torchvision.ops.batched_nms, "cuda", args.rounds, args.calls
            )
        ]
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}, torchvision {torchvision.__version__}")
    print(
        "{}x{} BGR to {}x{}, {} classes; median (range) of the rounds\n".format(
            *SOURCE_WH, *NETWORK_WH, CLASSES
        )
    )
    print(table(rows))
    return int(any(row.missed for row in rows))


if __name__ == "__main__":
    sys.exit(run_command(sys.modules[__name__], "python -m benchmarks.gpu_kernels"))
