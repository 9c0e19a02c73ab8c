"""Reads what `torch.save` wrote, without importing or calling anything that the file names.

`torch.load` either runs a file's pickled code or, with `weights_only`, refuses pickled modules, and an
upstream checkpoint is nothing else. Here every class and function in the file becomes an inert `Record`.
"""

import math
import pickle
import zipfile
from collections import OrderedDict
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any, ClassVar

import torch
from torch import Tensor

from networks.errors import NetworkError

ZIP_SIGNATURE = b"PK\x03\x04"
LEGACY_SIGNATURE = b"\x80\x02\x8a\x0a\x6c\xfc\x9c\x46"  # before torch 1.6, and on request since

_STORAGE_TYPES = {
    "HalfStorage": torch.float16,
    "BFloat16Storage": torch.bfloat16,
    "FloatStorage": torch.float32,
    "DoubleStorage": torch.float64,
    "LongStorage": torch.int64,
    "IntStorage": torch.int32,
    "ShortStorage": torch.int16,
    "CharStorage": torch.int8,
    "ByteStorage": torch.uint8,
    "BoolStorage": torch.bool,
}


class Record:
    """Stands in for an object of the class `origin`.`kind`, and keeps only its attributes."""

    origin: ClassVar[str]
    kind: ClassVar[str]
    state: Any = None

    def __init__(self, *arguments: object) -> None:
        pass

    def __setstate__(self, state: object) -> None:
        self.state = state

    def __setitem__(self, key: object, value: object) -> None:
        """Pickle fills subclasses of dict this way."""

    def append(self, value: object) -> None:
        """Pickle fills subclasses of list this way."""


def is_torch_file(start: bytes) -> bool:
    return start.startswith((ZIP_SIGNATURE, LEGACY_SIGNATURE))


def read_torch_file(path: Path) -> Any:
    """The saved object, made of plain containers, CPU tensors and `Record`s."""
    with path.open("rb") as file:
        is_zip = file.read(len(ZIP_SIGNATURE)) == ZIP_SIGNATURE
        file.seek(0)
        try:
            return _read_zip(file) if is_zip else _read_legacy(file, path.stat().st_size)
        except NetworkError:
            raise
        except Exception as error:  # a damaged pickle can raise anything
            raise NetworkError(f"it is damaged or was cut short ({error!s:.100}): copy it again") from error


def _read_zip(file: IO[bytes]) -> Any:
    with zipfile.ZipFile(file) as archive:
        names = archive.namelist()
        folder = names[0].partition("/")[0]
        if f"{folder}/constants.pkl" in names:
            raise NetworkError(
                "it is a TorchScript archive, not a checkpoint: use the .pt file that it was traced from"
            )
        if f"{folder}/data.pkl" not in names:
            raise NetworkError("it is a zip archive, not a checkpoint: unpack it first")

        def storage(key: str, dtype: torch.dtype, count: int) -> Tensor:
            content = bytearray(archive.read(f"{folder}/data/{key}"))
            return torch.frombuffer(content, dtype=dtype) if content else torch.empty(0, dtype=dtype)

        archive.read(f"{folder}/data.pkl")  # the checksum is only tested at a member's end
        with archive.open(f"{folder}/data.pkl") as pickled:
            return _InertUnpickler(pickled, storage).load()


def _read_legacy(file: IO[bytes], file_bytes: int) -> Any:
    """Five pickles: signature, version, system, the object, the storages' keys. Then the storages."""

    def storage(key: str, dtype: torch.dtype, count: int) -> Tensor:
        if count * dtype.itemsize > file_bytes:
            raise EOFError("a tensor is larger than the file")
        return torch.empty(count, dtype=dtype)

    pickles = [_InertUnpickler(file, storage) for _ in range(5)]
    *_, content, keys = [unpickler.load() for unpickler in pickles]
    storages = pickles[3].storages
    if sorted(keys) != sorted(storages):
        raise EOFError("some tensors are missing")
    for key in keys:
        memory = storages[key].view(torch.uint8).numpy()
        file.read(8)  # the element count again
        if file.readinto(memory) != len(memory):  # type: ignore[attr-defined]
            raise EOFError("it ends inside a tensor")
    return content


class _InertUnpickler(pickle.Unpickler):
    def __init__(self, file: IO[bytes], read_storage: Callable[[str, torch.dtype, int], Tensor]) -> None:
        super().__init__(file)
        self.read_storage = read_storage
        self.storages: dict[str, Tensor] = {}

    def find_class(self, module: str, name: str) -> Any:
        # Each callable is made afresh, because a pickle can set attributes on whatever it is given.
        if (module, name) == ("collections", "OrderedDict"):
            return lambda *items: OrderedDict(*items)
        if module == "torch._utils" and name in ("_rebuild_tensor", "_rebuild_tensor_v2"):
            return lambda storage, offset, size, stride, *_: _view(storage, offset, size, stride)
        if module == "torch._utils" and name in ("_rebuild_parameter", "_rebuild_parameter_with_state"):
            return lambda tensor, *_: tensor
        return type("Record", (Record,), {"origin": module, "kind": name})

    def persistent_load(self, identity: Any) -> Any:
        if identity[0] == "module":  # the legacy format adds each class's source text
            return identity[1]
        _, storage_type, key, _device, count = identity[:5]
        if storage_type.kind not in _STORAGE_TYPES:
            raise NetworkError(f"it holds a {storage_type.kind}, and only float weights are supported")
        if key not in self.storages:
            self.storages[key] = self.read_storage(key, _STORAGE_TYPES[storage_type.kind], count)
        return self.storages[key]


def _view(storage: Tensor, offset: int, size: tuple[int, ...], stride: tuple[int, ...]) -> Tensor | None:
    # A broadcast view can claim any size, and no weight is one.
    return storage.as_strided(size, stride, offset) if math.prod(size) <= len(storage) else None
