"""The hashes by which a result knows its scan."""

import hashlib
import math

import numpy as np

from proxedge.files.replacing import digest_of
from proxedge.runtime.records import Record
from proxedge.runtime.scan import Scan
from proxedge.runtime.stack import Stack, spread

_HASHED_WHOLE = 2**24  # readings
_VIEWS, _ROWS = 8, 3


def digests(scan: Scan, rows: range | None) -> Record:
    """`rows` are those of the detector that the result is made from, if it may take only some.

    Then a large scan is known by some whole views and some whole rows, which are the same for
    every slab. All that is `used` has a hash of its own. Reading for these checks the values, too.
    """
    data = scan.data
    if rows is None or scan.corrected or math.prod(data.shape) <= _HASHED_WHOLE:
        return {"scan": digest_of(vars(scan))}
    sample = {
        "data": data.part(range(len(data)), spread(data.shape[1], _VIEWS)),
        "rows": data.part(spread(len(data), _ROWS)),
    }
    return {
        "scan": digest_of(vars(scan) | sample),
        "used": {"rows": [rows.start, rows.stop], "digest": _digest(data.part(rows))},
    }


def _digest(stack: Stack) -> str:
    digest = hashlib.sha256()
    for row in stack:
        digest.update(np.ascontiguousarray(row, np.float32))
    return digest.hexdigest()[:32]
