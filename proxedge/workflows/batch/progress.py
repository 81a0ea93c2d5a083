"""Progress on standard error."""

from collections.abc import Iterable
from contextvars import ContextVar
from typing import Any, TypeVar

from tqdm import tqdm

T = TypeVar("T")
_FORMAT = "{l_bar}{bar}| {n:.0f}/{total_fmt}{unit}, {remaining} left"
WATCHED = ContextVar("watched", default=True)
"""Whether anyone is there to see a bar."""


def progress(
    items: Iterable[T] | None, label: str, unit: str, total: int | None = None, done: int = 0
) -> tqdm:
    """A bar with the time left. It stays silent for one item, and for work under a second."""
    quiet: dict[str, Any] = {"leave": False, "delay": 1, "mininterval": 1}
    quiet["disable"] = total == 1 or not WATCHED.get()
    return tqdm(items, label, total, unit=f" {unit}", initial=done, bar_format=_FORMAT, **quiet)
