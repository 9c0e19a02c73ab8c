"""Where a run computes: the device, its fast number format, and its place among torchrun's processes."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import NamedTuple

import torch
from torch import distributed

from edge.errors import UserError

# The others wait while the first process validates, which on a large set outlasts NCCL's ten minutes.
PATIENCE = timedelta(hours=3)


class Hardware(NamedTuple):
    device: torch.device
    dtype: torch.dtype  # for convolutions; weights and the loss stay float32
    rank: int
    processes: int

    @property
    def leads(self) -> bool:
        """Only one process writes files and reports."""
        return self.rank == 0

    @property
    def loader_workers(self) -> int:
        # On a CPU every core is better spent on the network.
        return 0 if self.device.type == "cpu" else min(8, (os.cpu_count() or 1) // torch.cuda.device_count())

    def autocast(self) -> torch.autocast:
        return torch.autocast(self.device.type, self.dtype, enabled=self.dtype != torch.float32)

    def __str__(self) -> str:
        name = torch.cuda.get_device_name(self.device) if self.device.type == "cuda" else "the CPU"
        processes = f", {self.processes} processes" if self.processes > 1 else ""
        return f"{name} ({str(self.dtype).removeprefix('torch.')}{processes})"


def local_device() -> torch.device:
    if not torch.cuda.is_available():
        return torch.device("cpu")
    index, count = int(os.environ.get("LOCAL_RANK", 0)), torch.cuda.device_count()
    if index >= count:
        raise UserError(f"there are more processes than GPUs: give torchrun --nproc-per-node {count}")
    return torch.device("cuda", index)


def local_processes() -> int:
    """How many of torchrun's processes share this machine."""
    return int(os.environ.get("LOCAL_WORLD_SIZE", 1))


@contextmanager
def claim_hardware() -> Iterator[Hardware]:
    device = local_device()
    if device.type == "cuda":
        torch.cuda.set_device(device)
        dtype = torch.bfloat16 if torch.cuda.is_bf16_supported(including_emulation=False) else torch.float16
    else:
        dtype = torch.bfloat16 if torch.cpu.get_capabilities().get("avx512_bf16") else torch.float32
    if not distributed.is_torchelastic_launched():
        yield Hardware(device, dtype, 0, 1)
        return
    distributed.init_process_group("nccl" if device.type == "cuda" else "gloo", timeout=PATIENCE)
    try:
        yield Hardware(device, dtype, distributed.get_rank(), distributed.get_world_size())
    finally:
        distributed.destroy_process_group()
