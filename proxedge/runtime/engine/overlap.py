"""Keeping a device busy, while threads prepare its next work and finish its last."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import chain, pairwise
from typing import TypeVar

Part = TypeVar("Part")
Task = TypeVar("Task")
Answer = TypeVar("Answer")
Result = TypeVar("Result")


def overlapped(
    groups: Iterable[Sequence[Part]],
    prepare: Callable[[Part], list[Task]],
    solve: Callable[[list[Task]], Sequence[Answer]],
    finish: Callable[[Task, Answer], Result],
    threads: int,
) -> Iterator[Result]:
    """Each task's result, in order. At most three groups are held at one time.

    The caller's own thread reads the groups and solves them: readers need not be thread-safe, and
    ONNX Runtime keeps a CUDA graph for the thread that captured it.
    """
    pool = ThreadPoolExecutor(threads)
    try:
        begun = (pool.map(prepare, group) for group in groups)
        finishing: Iterable[Result] = ()
        for parts, _ in pairwise(chain(begun, [[]])):  # to see the next group is to begin it
            tasks = [task for part in parts for task in part]
            answers = solve(tasks)
            earlier, finishing = finishing, pool.map(finish, tasks, answers)
            yield from earlier
        yield from finishing
    finally:
        pool.shutdown(cancel_futures=True)
