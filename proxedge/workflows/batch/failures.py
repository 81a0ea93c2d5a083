"""Working through many files when some of them may be bad."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from proxedge.errors import DeviceError, ProxedgeError, WriteError

Item = TypeVar("Item")
T = TypeVar("T")


def for_each_file(inputs: Sequence[Item], work: Callable[[Item], T]) -> list[T]:
    """One bad file does not stop the rest: all are listed in one error at the end.

    A fault of the device or of the disk would spoil every file, and so stops the batch.
    """
    results, failures = [], []
    for path in inputs:
        try:
            results.append(refusing(work, path))
        except ProxedgeError as error:
            if isinstance(error, DeviceError | WriteError):
                raise
            message = str(error) if str(path) in str(error) else f"{path}: {error}"
            if len(inputs) == 1:
                raise type(error)(message) from error
            failures.append(message)
    if failures:
        heading = f"{len(failures)} of {len(inputs)} files failed, and {len(results)} were done."
        raise ProxedgeError("\n  ".join([heading, *failures]))
    return results


def refusing(work: Callable[[Item], T], item: Item) -> T:
    """Whatever a file makes a library raise, it is that file's failure alone."""
    try:
        return work(item)
    except MemoryError:
        raise ProxedgeError("There is not enough memory. Free some, or bin the data.") from None
    except (ProxedgeError, Warning):
        raise
    except Exception as error:
        raise ProxedgeError(
            f"It cannot be processed ({type(error).__name__}: {str(error)[:200]}). Check its "
            "values and the protocol. If both are sound, this is a fault of proxedge: please "
            "report it."
        ) from error
