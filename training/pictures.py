"""The training pictures: checked once, and kept decoded as far as memory allows."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np
import psutil
from tqdm import tqdm

from edge.errors import UserError
from evaluation.datasets import Sample
from evaluation.datasets.samples import Findings
from training.hardware import local_processes

MEMORY_SHARE = 0.25  # of what is free, for all of a machine's processes together
HEADROOM = 1.25  # pictures are kept this much larger than the training size, for zooming in


class Pictures:
    """Indexing gives uint8 BGR [height, width, 3]. The same pixels come back, kept or not."""

    def __init__(self, samples: Sequence[Sample], size: int, keep: bool = True) -> None:
        self.samples = samples
        self.longest_side = round(size * HEADROOM)
        self.sizes_wh = np.zeros((len(samples), 2), np.float32)
        self._kept: dict[int, np.ndarray] = {}
        budget = psutil.virtual_memory().available * MEMORY_SHARE * keep / local_processes()
        findings = Findings()
        with ThreadPoolExecutor(psutil.cpu_count()) as pool:
            results = pool.map(self._read_or_explain, range(len(samples)))
            progress = tqdm(results, "checking pictures", len(samples), leave=False, disable=None)
            for index, picture in enumerate(progress):
                if isinstance(picture, str):
                    findings.problems.append(picture)
                    continue
                self.sizes_wh[index] = picture.shape[1::-1]
                budget -= picture.nbytes
                if budget > 0:
                    self._kept[index] = picture
        findings.raise_problems()

    def __len__(self) -> int:
        return len(self.samples)

    def __getitem__(self, index: int) -> np.ndarray:
        if index in self._kept:
            return self._kept[index]
        bgr = self.samples[index].read()
        height, width = bgr.shape[:2]
        shrink = self.longest_side / max(height, width)
        if shrink >= 1:
            return bgr
        size_wh = max(1, round(width * shrink)), max(1, round(height * shrink))
        return cv2.resize(bgr, size_wh, interpolation=cv2.INTER_AREA)

    def _read_or_explain(self, index: int) -> np.ndarray | str:
        try:
            return self[index]
        except UserError as error:
            return str(error)
