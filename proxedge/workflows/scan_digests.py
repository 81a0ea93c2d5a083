"""The hashes by which a result knows its scan."""

import hashlib
import math

import numpy as np

from proxedge.files.replacing import digest_of
from proxedge.runtime.geometry import Acquisition
from proxedge.runtime.records import Record
from proxedge.runtime.scan import Scan
from proxedge.runtime.stack import Stack, spread

_HASHED_WHOLE = 2**24  # readings
_VIEWS, _ROWS = 8, 3
_CHUNK_VALUES = 2**24


def digests(scan: Scan, opened: Acquisition) -> Record:
    """Where a result may be made from only some of the detector's rows, a large scan is known by
    some whole views and rows, which are the same for every slab. All that is `used` then has a hash
    of its own. Reading for these checks the values, too.
    """
    data, rows = scan.data, opened.geometry.rows_used
    if rows is None or scan.corrected or math.prod(data.shape) <= _HASHED_WHOLE:
        return {"scan": digest_of(vars(scan))}
    sample = {
        "data": data.part(range(len(data)), spread(data.shape[1], _VIEWS)),
        "rows": data.part(spread(len(data), _ROWS)),
    }
    views = range(0, data.shape[1], opened.scan.notes.get("view_step", 1))
    part = {"rows": [rows.start, rows.stop], "views": len(views)}
    return {
        "scan": digest_of(vars(scan) | sample),
        "used": {"part": part, "digest": _digest(data.part(rows, views))},
    }


def _digest(stack: Stack) -> str:
    """By chunks of views, which takes one pass over a folder of radiographs."""
    digest, (rows, views, columns) = hashlib.sha256(), stack.shape
    step = max(_CHUNK_VALUES // (rows * columns), 1)
    for first in range(0, views, step):
        for row in stack.read(range(rows), range(views)[first : first + step]):
            digest.update(np.ascontiguousarray(row, np.float32).data)
    return digest.hexdigest()[:32]
