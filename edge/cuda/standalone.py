"""Our kernels with no engine between them, for checking and timing. This needs no TensorRT."""

from contextlib import ExitStack, closing, contextmanager
from typing import Any, Iterator, Sequence

import numpy as np

from edge.cuda.device import open_device
from edge.cuda.stages import Stages
from edge.cuda.workspace import Workspace
from edge.decode import Decoder, Detections
from edge.picture import Picture


class Kernels:
    """The production stages around plain buffers of `dtype`, where an engine's tensors would be."""

    def __init__(self, workspace: Workspace, decoder: Decoder, dtype: Any) -> None:
        self.workspace = workspace
        self._input = workspace.allocate((1, 3, *decoder.network_wh[::-1]), dtype)
        self._maps = [workspace.allocate(shape, dtype) for shape in decoder.map_shapes]
        self.stages = Stages(workspace, decoder, self._input, self._maps)

    def letterbox(self, picture: Picture) -> np.ndarray:
        """The network's input, [1, 3, H, W]."""
        self.stages.frame.stage(picture)
        self.stages.frame.upload()
        self.stages.letterbox()
        return self.workspace.read(self._input)

    def decode(self, maps: Sequence[np.ndarray]) -> Detections:
        """Detections in the pixels of the picture last given to `letterbox`."""
        for buffer, logits in zip(self._maps, maps):
            self.workspace.write(buffer, logits)
        self.stages.decode()
        self.stages.nms()
        self.stages.download()
        return self.stages.wait()


@contextmanager
def open_kernels(decoder: Decoder, dtype: Any = np.float32) -> Iterator[Kernels]:
    device = open_device()
    with device.active(), ExitStack() as resources:
        kernels = Kernels(resources.enter_context(closing(Workspace(device))), decoder, dtype)
        resources.callback(kernels.stages.close)
        yield kernels
