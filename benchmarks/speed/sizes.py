"""The bytes that an install takes: `python -m benchmarks.speed.sizes REQUIREMENT...`.

Byte code is left out on both sides. So is all that belongs to CUDA, which leaves PyPI's torch
about 100 MB smaller than a CPU build.
"""

import re
import sys
from collections.abc import Iterable
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

_CUDA_PACKAGE = re.compile(r"nvidia-|cuda-|triton$")
_LEFT_OUT = re.compile(r"\.pyc$|(cuda|nvrtc|nvshmem|nvjpeg|nccl)[^/]*\.(so|dll)", re.IGNORECASE)


def installed_bytes(requirements: Iterable[str]) -> int:
    """Of these distributions and all that they need, in this environment."""
    waiting, seen, files = [Requirement(text) for text in requirements], set(), set()
    while waiting:
        wanted = waiting.pop()
        name, extras = canonicalize_name(wanted.name), frozenset({"", *wanted.extras})
        if (name, extras) in seen or _CUDA_PACKAGE.match(name):
            continue
        seen.add((name, extras))
        found = metadata.distribution(name)
        files |= {Path(x.locate()) for x in found.files or () if not _LEFT_OUT.search(str(x))}
        for need in map(Requirement, found.requires or ()):
            if not need.marker or any(need.marker.evaluate({"extra": x}) for x in extras):
                waiting.append(need)
    return sum(path.stat().st_size for path in files if path.is_file())


if __name__ == "__main__":
    print(installed_bytes(sys.argv[1:]))
