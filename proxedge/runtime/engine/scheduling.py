"""Two ways to take groups of work through the same three stages: prepare, solve and finish."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from functools import cache
from itertools import chain, pairwise
from typing import TypeVar

import scipy.fft
from threadpoolctl import ThreadpoolController

from proxedge.calib.threads import in_order

Part = TypeVar("Part")
Task = TypeVar("Task")
Answer = TypeVar("Answer")
Result = TypeVar("Result")


@cache
def _blas() -> ThreadpoolController:
    """Its own threads would compete with those that take whole slices."""
    return ThreadpoolController().select(user_api="blas")


def on_threads(work: Callable[[Task], Result], items: Sequence[Task], threads: int) -> list[Result]:
    """One item alone stays in this thread, and keeps its workers."""
    threads = min(threads, len(items))
    with _blas().limit(limits=1) if threads > 1 else nullcontext():
        return list(in_order(work, items, threads))


def in_stages(
    groups: Iterable[Sequence[Part]],
    prepare: Callable[[Part], list[Task]],
    solve: Callable[[list[Task]], Sequence[Answer]],
    finish: Callable[[Task, Answer], Result],
    threads: int,
) -> Iterator[Result]:
    """Each task's result, in order. One group is held at a time, and each stage has all threads."""
    for group in groups:
        with scipy.fft.set_workers(threads):
            tasks = [task for part in on_threads(prepare, group, threads) for task in part]
            answered = list(zip(tasks, solve(tasks), strict=True))
            results = on_threads(lambda pair: finish(*pair), answered, threads)
        del group, tasks, answered
        yield from results


def overlapped(
    groups: Iterable[Sequence[Part]],
    prepare: Callable[[Part], list[Task]],
    solve: Callable[[list[Task]], Sequence[Answer]],
    finish: Callable[[Task, Answer], Result],
    threads: int,
) -> Iterator[Result]:
    """As `in_stages`, but a device solves one group while threads prepare the next and finish the
    last. At most three groups are held at one time.

    The caller's own thread reads the groups and solves them: readers need not be thread-safe, and
    ONNX Runtime keeps a CUDA graph for the thread that captured it.
    """
    pool = ThreadPoolExecutor(threads)
    limit = _blas().limit(limits=1)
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
        limit.restore_original_limits()
