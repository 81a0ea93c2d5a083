"""Progress on standard error."""

from collections.abc import Iterable
from typing import TypeVar

from tqdm import tqdm

T = TypeVar("T")


def progress(
    items: Iterable[T] | None, label: str, unit: str, total: int | None = None, done: int = 0
) -> tqdm:
    """A bar with the time left. It stays silent for work that takes under a second."""
    return tqdm(
        items, label, total, leave=False, unit=f" {unit}", initial=done, delay=1, mininterval=1
    )
