"""A progress bar that shows on a terminal and leaves nothing in a log."""

from collections.abc import Iterable
from typing import TypeVar

from tqdm import tqdm

Item = TypeVar("Item")


def progress(items: Iterable[Item], what: str, total: int | None = None) -> Iterable[Item]:
    return tqdm(items, what, total, leave=False, disable=None, delay=1, unit="")
