"""The one way in for weights that a user names."""

from pathlib import Path

from edge.errors import UserError
from networks.checkpoint import BUNDLED_FOLDER, load_checkpoint
from networks.errors import NetworkError
from networks.network import Network


def load_weights(name_or_path: str | Path) -> Network:
    """A checkpoint file or a bundled model's name, as an FP32 network in eval mode."""
    bundled = {path.stem: path for path in BUNDLED_FOLDER.glob("*.safetensors")}
    path = Path(name_or_path)
    if not path.is_file():
        if str(name_or_path) not in bundled:
            raise UserError(f"{path} is neither a file nor a bundled model ({', '.join(sorted(bundled))})")
        path = bundled[str(name_or_path)]
    try:
        return load_checkpoint(path)
    except NetworkError as error:
        raise UserError(str(error)) from error
