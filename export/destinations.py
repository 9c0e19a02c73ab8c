"""Where an export goes. Choosing a name never costs the user a file."""

from pathlib import Path

import onnx
from google.protobuf.message import DecodeError

from edge.errors import UserError
from edge.model_info import METADATA_KEY
from networks.checkpoint import BUNDLED_FOLDER


def model_destination(source: Path, out: Path | None, decoded: bool) -> Path:
    """`out`, or a name beside `source` that is free or holds one of our earlier exports."""
    if out is not None:
        out = out.expanduser()
        if out.is_dir() or out.suffix.lower() != ".onnx":
            raise UserError(f"--out must name an .onnx file, such as model.onnx, not {out}")
        refuse_overwriting(source, out)
        return out
    folder = Path() if source.parent == BUNDLED_FOLDER else source.parent
    # Upstream's own export of best.pt is best.onnx.
    for ending in [".decoded.onnx"] if decoded else [".onnx", ".sd.onnx"]:
        out = folder / (source.stem + ending)
        if not out.exists() or (not out.samefile(source) and _is_ours(out)):
            return out
    raise UserError(f"{out} is in the way: say where to write with --out")


def refuse_overwriting(source: Path, destination: Path) -> None:
    if destination.exists() and destination.samefile(source):
        raise UserError(f"writing {destination} would overwrite the source: give --out another name")


def _is_ours(path: Path) -> bool:
    try:
        metadata = onnx.load(path, format="protobuf", load_external_data=False).metadata_props
    except (DecodeError, OSError):
        return False
    return any(entry.key == METADATA_KEY for entry in metadata)
