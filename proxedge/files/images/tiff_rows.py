"""Some rows of a TIFF's page, from only the strips or tiles that hold them."""

import numpy as np
import tifffile

from proxedge.files.blocks import runs
from proxedge.runtime.stack import Indices


def decoded_rows(page: tifffile.TiffPage, rows: Indices, pages_on: int = 0) -> np.ndarray:
    """`[rows, columns]` of a page with one sample, or of the plain one that is `pages_on` later."""
    handle, width = page.parent.filehandle, page.imagewidth
    values = np.empty((len(rows), width), page.dtype)
    if page.is_final:
        dtype = values.dtype.newbyteorder(page.parent.byteorder)
        for at, run in runs(list(rows)):
            start = pages_on * page.nbytes + run.start * width * dtype.itemsize
            handle.seek(page.dataoffsets[0] + start)
            values[at] = handle.read_array(dtype, values[at].size).reshape(-1, width)
        return values
    height, length = (page.tilelength, page.tilewidth) if page.is_tiled else (page.rowsperstrip, 0)
    across = -(-width // length) if length else 1
    bands, within = np.divmod(rows, height)
    for band in np.unique(bands).tolist():
        inside = bands == band
        for number in range(band * across, (band + 1) * across):
            handle.seek(page.dataoffsets[number])
            packed = handle.read(page.databytecounts[number])
            tables = {"jpegtables": page.jpegtables, "jpegheader": page.jpegheader}
            segment, (*_, left, _), _ = page.decode(packed, number, **tables)
            assert segment is not None
            part = segment[0, within[inside], : width - left, 0]
            values[inside, left : left + part.shape[1]] = part
    return values
