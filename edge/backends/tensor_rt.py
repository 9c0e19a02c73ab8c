"""The TensorRT backend. A frame is one upload, one CUDA graph launch and one wait."""

import logging
from contextlib import ExitStack, closing, suppress
from time import perf_counter
from typing import Callable, Dict, Optional, Tuple

import numpy as np

from edge.backends.interface import Backend, Lane, StageSeconds
from edge.cuda.device import Device, open_device
from edge.cuda.errors import GpuError
from edge.cuda.graph import CudaGraph
from edge.cuda.stages import Stages
from edge.cuda.workspace import Workspace
from edge.decode import Decoder, Detections
from edge.engines.runtime import Engine, Execution
from edge.model_info import INPUT_NAME
from edge.picture import BGR, Picture

log = logging.getLogger("yolov7sd")


class TensorRtBackend(Backend):
    """Takes over `engine`, and closes it."""

    name = "tensorrt"

    def __init__(self, engine: Engine, precision: str, decoder: Decoder, parallel: bool) -> None:
        self._device = open_device()
        self.device, self.precision = self._device.gpu.name, precision
        with self._device.active(), ExitStack() as resources:
            resources.callback(engine.close)
            # With two lanes, the CPU copies the next frame while the GPU works on this one.
            self.lanes = [
                _Lane(self._device, engine, decoder, resources) for _ in range(2 if parallel else 1)
            ]
            self._resources = resources.pop_all()

    def close(self) -> None:
        with self._device.active():
            self._resources.close()


class _Lane(Lane):
    def __init__(self, device: Device, engine: Engine, decoder: Decoder, resources: ExitStack) -> None:
        self._device = device
        self._workspace = resources.enter_context(closing(Workspace(device)))
        execution = resources.enter_context(closing(Execution(engine, self._workspace)))
        names = [INPUT_NAME, *decoder.info.output_names]
        if sorted(names) != sorted(execution.buffers):
            raise GpuError("the engine's tensors are {}, expected {}".format(list(execution.buffers), names))
        network_input, *maps = (execution.buffers[name] for name in names)
        self._stages = resources.enter_context(closing(Stages(self._workspace, decoder, network_input, maps)))
        self._steps: Dict[str, Callable[[], None]] = {
            "letterbox": self._stages.letterbox,
            "network": execution.enqueue,
            "decode": self._stages.decode,
            "nms": self._stages.nms,
            "download": self._stages.download,
        }
        # TensorRT finishes setting itself up on its first run, with calls that a capture forbids.
        self._stages.frame.stage(Picture(BGR, (np.zeros((1, 1, 3), np.uint8),)))
        self._stages.frame.upload()
        self._enqueue_steps()
        self._workspace.stream.synchronize()

        self._graphs = resources.enter_context(ExitStack())
        self._launch = self._captured(self._enqueue_steps)
        self._launch_network: Optional[Callable[[], None]] = None
        resources.callback(self._workspace.drain)  # runs first: an interrupted frame may still be in flight

    def detect(self, picture: Picture) -> Tuple[Detections, StageSeconds]:
        start = perf_counter()
        with self._device.active():
            self._stages.frame.stage(picture)
            self._stages.frame.upload()
            sent = perf_counter()
            self._launch()
            found = self._stages.wait()
        return found, {"upload": sent - start, "gpu": perf_counter() - sent}

    def profile(self, picture: Picture) -> StageSeconds:
        with self._device.active():
            start = perf_counter()
            self._stages.frame.stage(picture)
            copied = perf_counter() - start
            steps = dict(self._steps, network=self._network())
            return {"copy": copied, **self._workspace.time({"upload": self._stages.frame.upload, **steps})}

    def time_network(self) -> float:
        with self._device.active():
            return self._workspace.time({"network": self._network()})["network"]

    def _network(self) -> Callable[[], None]:
        """The network as a graph of its own. Launched layer by layer, its time would be the CPU's."""
        if self._launch_network is None:
            self._launch_network = self._captured(self._steps["network"])
        return self._launch_network

    def _enqueue_steps(self) -> None:
        for step in self._steps.values():
            step()

    def _captured(self, enqueue: Callable[[], None]) -> Callable[[], None]:
        try:
            graph = CudaGraph(self._workspace.stream, enqueue)
        except (GpuError, self._device.driver.Error) as error:
            log.warning(
                "Launching kernels one by one, which is slower, since CUDA graph capture failed: %s", error
            )
            with suppress(GpuError):
                enqueue()  # the CUDA runtime may report the capture's error once more, to its next caller
            self._workspace.stream.synchronize()
            return enqueue
        self._graphs.callback(graph.close)
        return graph.launch
